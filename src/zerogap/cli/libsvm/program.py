"""What the five programs share: their way of taking flags, and of failing."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from zerogap.errors import InputError
from zerogap.text import printable


class Refusal(InputError):
    """A failure whose message is printed just as it is, as scripts know it from the originals."""


class _Misuse(Exception):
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
        except _Misuse as misuse:
            is_wish = words[:1] == ["--help"]
            if str(misuse) and not is_wish:
                warn(str(misuse))
            print(self._usage())
            return 0 if is_wish else 1
        module, name = self.function.split(":")
        try:
            getattr(import_module(f"{__package__}.{module}"), name)(options, *files)
        except InputError as error:
            is_known = isinstance(error, Refusal) or str(error).startswith("Wrong input format")
            warn(str(error) if is_known else f"ERROR: {error}")
            return 1
        return 0

    def _parse(self, words: list[str]) -> tuple[SimpleNamespace, list[str]]:
        options = SimpleNamespace(**{flag.name: flag.default for flag in self.flags.values()})
        options.weights = {}
        while words and words[0].startswith("-"):
            option, flag = words[0], self.flags.get(words[0][1:2])
            if flag is None:
                raise _Misuse(f"Unknown option: {option}")
            _store(options, option, flag, words[1 : 1 + flag.n_values])
            words = words[1 + flag.n_values :]
        n_files = len(self.files.split())
        if len(words) > n_files or any(word.startswith("-") for word in words):
            raise _Misuse(f"Options come first, and then {self.files}; got: {' '.join(words)}")
        if len(words) < n_files - self.files.count("["):
            raise _Misuse
        return options, words

    def _usage(self) -> str:
        lines = [f"Usage: {self.name} [options] {self.files}", "options:"]
        for letter, flag in self.flags.items():
            shown = flag.n_values and flag.default is not None
            default = f" (default {flag.default:g})" if shown else ""
            lines.append(f"-{letter}{f' {flag.name}' * flag.n_values} : {flag.meaning}{default}")
        return "\n".join(lines)


def _store(options: SimpleNamespace, option: str, flag: Flag, words: list[str]) -> None:
    if len(words) < flag.n_values:
        raise _Misuse(f"{option} needs {flag.n_values} value(s)")
    try:
        values = [flag.kind(word) for word in words] or [True]
        if flag is WEIGHT:
            label = whole(option[2:])
            options.weights[label] = options.weights.get(label, 1.0) * values[0]
    except ValueError:
        raise _Misuse(f"Cannot read the number in {' '.join([option, *words])}") from None
    if flag is FOLDS and values[0] < 2:
        raise _Misuse("n-fold cross validation: n must >= 2")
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
        raise Refusal(f"can't open {role} {path}: {error.strerror}") from None
