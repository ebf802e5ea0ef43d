"""The five programs' flags and defaults, and their shared way of parsing them and of failing."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from zerogap.errors import InputError
from zerogap.text import printable


class VerbatimError(InputError):
    """A failure whose message is printed just as it is, as scripts know it from the originals."""


class _UsageError(Exception):
    """A command line that is answered with the usage."""


class Flag(NamedTuple):
    name: str  # Its attribute among the options.
    meaning: str
    kind: Callable[[str], Any] = float
    default: Any = None
    n_values: int = 1


def whole(word: str) -> int:
    if not float(word).is_integer():
        raise ValueError(word)
    return int(float(word))


QUIET = Flag("quiet", "print nothing but results", default=False, n_values=0)
FOLDS = Flag("folds", "cross-validate with this many folds, and write no model", whole)
WEIGHT = Flag("weight", "multiply C by this for the class that follows the w: -w1 5, -w-1 2")


@dataclass(frozen=True)
class Program:
    """Calling it with the words of a command line runs it, and gives the exit code."""

    name: str
    files: str  # As the usage shows them, with an optional one in brackets.
    flags: Mapping[str, Flag]
    function: str  # "module:name" in this package; not imported until the words are found good.

    def __call__(self, words: list[str]) -> int:
        try:
            options, files = self._parse(words)
        except _UsageError as error:
            wants_help = words[:1] == ["--help"]
            if str(error) and not wants_help:
                warn(str(error))
            print(self._usage())
            return 0 if wants_help else 1
        module, name = self.function.split(":")
        try:
            getattr(import_module(f"{__package__}.{module}"), name)(options, *files)
        except InputError as error:
            is_known = isinstance(error, VerbatimError) or str(error).startswith(
                "Wrong input format"
            )
            warn(str(error) if is_known else f"ERROR: {error}")
            return 1
        return 0

    def _parse(self, words: list[str]) -> tuple[SimpleNamespace, list[str]]:
        options = SimpleNamespace(**{flag.name: flag.default for flag in self.flags.values()})
        options.weights = {}
        while words and words[0].startswith("-"):
            option, flag = words[0], self.flags.get(words[0][1:2])
            if flag is None:
                raise _UsageError(f"Unknown option: {option}")
            _store(options, option, flag, words[1 : 1 + flag.n_values])
            words = words[1 + flag.n_values :]
        n_files = len(self.files.split())
        if len(words) > n_files or any(word.startswith("-") for word in words):
            raise _UsageError(f"Options come first, and then {self.files}; got: {' '.join(words)}")
        if len(words) < n_files - self.files.count("["):
            raise _UsageError
        return options, words

    def _usage(self) -> str:
        lines = [f"Usage: {self.name} [options] {self.files}", "options:"]
        for letter, flag in self.flags.items():
            shown = flag.n_values and flag.default is not None
            default = f" (default {flag.default:g})" if shown else ""
            words = " ".join([f"-{letter}", *[flag.name] * flag.n_values])
            lines.append(f"{words} : {flag.meaning}{default}")
        return "\n".join(lines)


def _store(options: SimpleNamespace, option: str, flag: Flag, words: list[str]) -> None:
    if len(words) < flag.n_values:
        raise _UsageError(f"{option} needs {flag.n_values} value(s)")
    try:
        values = [flag.kind(word) for word in words] or [True]
        if flag is WEIGHT:
            label = whole(option[2:])
            options.weights[label] = options.weights.get(label, 1.0) * values[0]
    except ValueError:
        raise _UsageError(f"Cannot read the number in {' '.join([option, *words])}") from None
    if flag is FOLDS and values[0] < 2:
        raise _UsageError("n-fold cross validation: n must >= 2")
    setattr(options, flag.name, values if flag.n_values > 1 else values[0])


def warn(message: str) -> None:
    print(printable(message, keep="\n"), file=sys.stderr)


def require(holds: object, fault: str) -> None:
    if not holds:
        raise InputError(fault)


def opened(path: str, role: str = "input file") -> BinaryIO:
    try:
        return Path(path).open("rb")
    except OSError as error:
        raise VerbatimError(f"can't open {role} {path}: {error.strerror}") from None


_TRAINING_FILES = "training_set_file [model_file]"
_PREDICTION_FILES = "test_file model_file output_file"
_TUBE = "the width of the tube within which regression errors are free"
_PREDICTION_FLAGS = {
    "b": Flag("probability", "1 writes probabilities too", whole, 0),
    "q": QUIET,
}

svm_train = Program(
    "svm-train",
    _TRAINING_FILES,
    {
        "s": Flag("svm_type", "0 C-SVC, 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR", whole, 0),
        "t": Flag("kernel", "0 linear, 1 polynomial, 2 RBF, 3 sigmoid, 4 precomputed", whole, 2),
        "d": Flag("degree", "of the polynomial kernel (gamma*u'v + coef0)^degree", whole, 3),
        "g": Flag("gamma", "the kernel's scale; 0 means 1/(largest index)", default=0.0),
        "r": Flag("coef0", "the polynomial and sigmoid kernels' constant", default=0.0),
        "c": Flag("cost", "C, for C-SVC, epsilon-SVR and nu-SVR", default=1.0),
        "n": Flag("nu", "for nu-SVC, one-class and nu-SVR", default=0.5),
        "p": Flag("epsilon", _TUBE, default=0.1),
        "m": Flag("cache", "megabytes for kernel values (default: a share of the free memory)"),
        "e": Flag("tolerance", "the KKT violation at which to stop", default=0.001),
        "h": Flag("shrinking", "0 turns shrinking off", whole, 1),
        "b": Flag("probability", "1 trains for probabilities too", whole, 0),
        "w": WEIGHT,
        "v": FOLDS,
        "q": QUIET,
    },
    "train_svm:train",
)

liblinear_train = Program(
    "liblinear-train",
    _TRAINING_FILES,
    {
        "s": Flag(
            "solver",
            "classification: 1 (default) or 2 squared hinge, 3 hinge, 5 squared hinge with an L1 "
            "penalty;\n\tregression: 11 or 12 squared loss, 13 absolute loss",
            whole,
        ),
        "c": Flag("cost", "C (default 1); with -C, the smallest to try"),
        "p": Flag("epsilon", f"{_TUBE} (default 0.1); with -C, the largest to try"),
        "n": Flag("nu", "for solver 21 alone, which is refused"),
        "e": Flag("tolerance", "the relative duality gap at which to stop, if below the default"),
        "B": Flag("bias", "if not negative, add a feature of this constant value", default=-1.0),
        "R": Flag("free_bias", "with -B 1, do not penalise the bias", default=False, n_values=0),
        "w": WEIGHT,
        "v": FOLDS,
        "C": Flag("search", "cross-validate to find C (and p)", default=False, n_values=0),
        "q": QUIET,
    },
    "train_liblinear:train",
)

svm_predict = Program("svm-predict", _PREDICTION_FILES, _PREDICTION_FLAGS, "predict:predict")
liblinear_predict = Program(
    "liblinear-predict", _PREDICTION_FILES, _PREDICTION_FLAGS, "predict:predict"
)

svm_scale = Program(
    "svm-scale",
    "data_filename",
    {
        "l": Flag("lower", "the features' lower limit", default=-1.0),
        "u": Flag("upper", "the features' upper limit", default=1.0),
        "y": Flag("y_limit", "scale the labels too, to this lower and upper limit", n_values=2),
        "s": Flag("save_file", "save the ranges", str),
        "r": Flag("restore_file", "use saved ranges and their limits", str),
    },
    "scale:scale",
)
