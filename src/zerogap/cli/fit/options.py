"""The options of `zerogap fit`, and which models each applies to.

Each field is an option, and the text below it is its help. A parameter in `registry.MODELS` needs
only a field in `Parameters`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Group, Parameter

from zerogap.cli.options import Words
from zerogap.errors import InputError
from zerogap.kernels.specs import KERNEL_NAMES, parameters_of
from zerogap.registry import MODELS, QUANTILE, ModelSpec
from zerogap.tables.options import ReadOptions

if TYPE_CHECKING:
    KernelName = str
else:
    KernelName = Literal[KERNEL_NAMES]

_DEFAULT_KERNEL = "rbf"
# Without case, hyphens and underscores, so that the estimators' names work too.
_SPELLINGS = {
    name.replace("_", "").lower(): spec
    for spec in MODELS.values()
    for name in (spec.kind, spec.estimator)
} | dict.fromkeys(("ols", "linear"), MODELS["least_squares"])


@Parameter(name="*", group=Group("Columns", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class Columns:
    target: Annotated[str | None, Parameter(alias="-t")] = None
    "The column to predict."

    features: Words = None
    "The columns to predict from, with commas or spaces between. By default, all the others."

    exclude: Words = None
    "Columns to leave out."

    categorical: Words = None
    "Columns whose values are levels, even if they look like numbers or dates."

    text: Words = None
    "Columns of free text, even if their texts are too short to be recognised as such."

    impute: Annotated[bool | None, Parameter(negative="--drop-missing")] = None
    "Fill in and flag missing values, or drop their rows. By default, only least squares drops."

    formula: str | None = None
    "The target and the features: 'y ~ a + log(b) + C(c)', or 'y ~ x | effects | d ~ instrument'."

    weights: str | None = None
    "The column of weights: precisions for least squares, and repeats for an SVM."

    freq_weights: str | None = None
    "The column that says how many times each row was observed."

    standardise: Annotated[
        bool | None,
        Parameter(alias="--standardize", negative=("--no-standardise", "--no-standardize")),
    ] = None
    "Give numbers and dates mean 0 and deviation 1. By default, for SVMs, kernels and lassos."

    keep_case: Annotated[bool, Parameter(show_default=False)] = False
    "Take levels that differ only in letter case or a final full stop as different."


@Parameter(name="*", group=Group("The model's parameters, named as in scikit-learn", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class Parameters:
    C: Annotated[float | None, Parameter(name=("--C", "--cost"), alias=("-C", "-c"))] = None
    "An SVM's penalty for a row on the wrong side of its margin; inf allows no such row."

    kernel: KernelName | None = None
    "The kernel of a kernel SVM or of kernel-ridge; rbf by default."

    n_centers: Annotated[int | None, Parameter(alias="--n-centres")] = None
    "Fit svc, svr or kernel-ridge over this many of the rows, in linear time. By default, exactly."

    gamma: float | Literal["scale", "auto"] | None = None
    "The kernel's scale."

    degree: int | None = None
    "The degree of the poly kernel."

    coef0: float | None = None
    "The constant of the poly and sigmoid kernels."

    nu: float | None = None
    "For nu-svc, nu-svr and one-class, a bound on the share of rows outside the margin."

    epsilon: float | None = None
    "The error that costs nothing. By default a tenth of the target's deviation; 0 for linear-svr."

    class_weight: Annotated[tuple[str, ...] | None, Parameter(allow_leading_hyphen=True)] = None
    "balanced, or LABEL=WEIGHT. Repeat it for several classes."

    probability: Annotated[bool | None, Parameter(negative="--no-probability")] = None
    "Calibrate svc or nu-svc, so that predict can give probabilities."

    break_ties: Annotated[bool | None, Parameter(negative="--no-break-ties")] = None
    "Settle a tied vote by the scores, and not by the order of the classes."

    loss: str | None = None
    "squared_hinge or hinge for linear-svc; (squared_)epsilon_insensitive for linear-svr."

    penalty: Literal["l2", "l1"] | None = None
    "The penalty of linear-svc."

    fit_intercept: Annotated[
        bool | None, Parameter(negative=("--no-intercept", "--no-fit-intercept"))
    ] = None
    "Whether a linear model has an intercept. kernel-ridge has none by default."

    intercept_scaling: float | None = None
    "Penalise a linear SVM's intercept, as the weight of a constant feature of this value."

    alpha: float | None = None
    "The penalty of a lasso, an elastic net or ridge. It makes quantile a quantile-lasso."

    alphas: Annotated[tuple[float, ...] | None, Parameter(consume_multiple=True)] = None
    "The penalties that ridge-cv, lasso-cv or elastic-net-cv chooses from."

    l1_ratio: Annotated[float | None, Parameter(name="--l1-ratio")] = None
    "The share of an elastic net's penalty that is L1."

    eps: float | None = None
    "Without --alphas, the least alpha that lasso-cv or elastic-net-cv tries, over the greatest."

    rule: Literal["min", "1se"] | None = None
    "Whether they take the least held-out error, or the largest alpha within a standard error."

    penalty_factor: Annotated[tuple[float, ...] | None, Parameter(consume_multiple=True)] = None
    "What multiplies a lasso's or elastic net's penalty: in order, one for each number and level."

    quantile: Annotated[float | None, Parameter(alias="-q")] = None
    "The share of the targets that a quantile regression stays above. By default, 0.5."

    positive: bool | None = None
    "Keep the coefficients of least squares, ridge or a lasso from being negative."

    solver: Literal["auto", "normal", "qr", "svd", "gd", "newton", "cg"] | None = None
    "The method for least squares or ridge."

    learning_rate: float | None = None
    "The step of --solver gd, in place of an exact line search."

    tol: float | None = None
    "What the certificate must reach."

    max_iter: int | None = None
    "Stop after so many iterations."

    max_time: float | None = None
    "Stop an SVM or a quantile regression after so many seconds."

    shrinking: Annotated[bool | None, Parameter(negative="--no-shrinking")] = None
    "Let a kernel SVM set aside the rows that have settled."

    cache_size: float | None = None
    "Megabytes for kernel values."

    random_state: int | None = None
    "The seed of an SVM's folds and sweeps."

    n_jobs: int | None = None
    "The number of threads. By default, one for each core."

    device: str | None = None
    "Where the heavy products run."

    @property
    def is_direct(self) -> bool:
        """Whether the solver factors the rows, and so needs no more than a batch at once."""
        return self.solver not in ("gd", "newton", "cg")


@Parameter(name="*", group=Group("Cross-validation", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class Tuning:
    tune: Annotated[bool, Parameter(show_default=False)] = False
    "Choose C, nu, gamma or alpha by cross-validation. One that you give stays fixed."

    cv: int | None = None
    "Score the settings on held-out rows, in this many folds. For --tune, 5 by default."

    scoring: str | None = None
    "accuracy, balanced_accuracy, roc_auc, f1, f1_macro, precision, recall; rmse, mae, pinball, r2."

    def __post_init__(self) -> None:
        if self.scoring is not None and not self.is_asked:
            raise InputError("--scoring goes with --tune or --cv. --test gives every score.")

    @property
    def is_asked(self) -> bool:
        return self.tune or self.cv is not None

    @property
    def option(self) -> str:
        return "--tune" if self.tune else "--cv"


@Parameter(name="*", group=Group("Running", sort_key=5))
@dataclass(frozen=True, kw_only=True)
class Running:
    warm_start: Path | None = None
    "The file of an SVM, a lasso or an elastic net fitted to the same rows, to start from."

    verbose: Annotated[bool, Parameter(show_default=False)] = False
    "Report an SVM's progress even if standard error is not a terminal."

    memory: float | None = None
    "Megabytes of rows to hold. Past them, most linear models and --n-centers stream."

    scheduler: str | None = None
    "The address of a Dask scheduler, whose workers then hold the rows and do the work."


@Parameter(name="*", group=Group("Standard errors", sort_key=4))
@dataclass(frozen=True, kw_only=True)
class Errors:
    cov_type: str | None = None
    (
        "nonrobust, HC0 to HC3 or HAC (Newey-West); with --cluster, cluster, CR2 or CR3; with "
        "--time, NW (Newey-West within units) or DK (Driscoll-Kraay). A quantile: nid, ker or iid."
    )

    cluster: Words = None
    "The columns whose values group the rows, in any number of ways."

    maxlags: int | None = None
    "The lags of --cov-type HAC, NW or DK."


@Parameter(name="*", group=Group("Time and tests, for a least-squares --formula", sort_key=4.5))
@dataclass(frozen=True, kw_only=True)
class Afterwards:
    time: str | None = None
    "The column of times, for lag() in the formula, for --cov-type NW or DK, and for --diagnostics."

    unit: str | None = None
    "In a panel, the column that says whose row it is."

    diagnostics: Annotated[bool, Parameter(show_default=False)] = False
    "Test the errors' variance, independence and normality, and the model's form."

    slopes: Annotated[bool, Parameter(show_default=False)] = False
    "Give each variable's average slope, and each category's contrasts."

    nested: str | None = None
    "Test this smaller formula against the fit, on the same rows."

    bootstrap: int | None = None
    "Test each coefficient by the wild cluster bootstrap, with so many replications."

    draws: Literal["rademacher", "webb"] | None = None
    "The weights of --bootstrap, if not rademacher."

    seed: int | None = None
    "The seed of --bootstrap, if not 0."

    @property
    def has_tests(self) -> bool:
        return self.diagnostics or self.slopes or (self.nested, self.bootstrap) != (None, None)

    def check(self, formula: str | None) -> None:
        for name, value in vars(self).items():
            if value is not None and value is not False and formula is None:
                raise InputError(f"{flag(name)} needs a --formula, such as 'y ~ a + b'.")
            if name in ("draws", "seed") and value is not None and self.bootstrap is None:
                raise InputError(f"{flag(name)} goes with --bootstrap.")


@dataclass(frozen=True)
class Request:
    """All that the user asked of one fit."""

    spec: ModelSpec | None  # None leaves the choice of model to the target.
    columns: Columns
    parameters: Parameters
    errors: Errors
    running: Running
    reading: ReadOptions
    tuning: Tuning


def model_named(name: str) -> ModelSpec | None:
    """None stands for "auto"."""
    key = re.sub("[-_ ]", "", name.lower())
    if key != "auto" and key not in _SPELLINGS:
        raise InputError(f"There is no model {name!r}. Choose from auto, {model_names()}.")
    return _SPELLINGS.get(key)


def model_names(specs: Iterable[ModelSpec] = MODELS.values()) -> str:
    return ", ".join(spec.name for spec in specs)


def flag(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def given_options(*groups: object) -> list[str]:
    """Of these groups of options, those that differ from their defaults."""
    return [
        name
        for group in groups
        for name, default in vars(type(group)()).items()
        if getattr(group, name) != default
    ]


def chosen_parameters(spec: ModelSpec, request: Request) -> dict[str, Any]:
    """Those that were given. Any option that would have no effect on this model is refused."""
    groups = (request.parameters, request.columns, request.errors, request.running)
    given = {name: value for group in groups for name, value in vars(group).items()}
    given |= {"verbose": given["verbose"] or None, "standardise": given["standardise"] or None}
    for name in [name for name, value in given.items() if value is not None]:
        takers = [other for other in MODELS.values() if name in _options_of(other)]
        if takers and spec not in takers:
            raise InputError(
                f"{flag(name)} does not apply to {spec.name}, "
                f"only to --model {model_names(takers)}."
            )
        kernels = [kernel for kernel in KERNEL_NAMES if name in parameters_of(kernel)]
        if kernels and (given["kernel"] or _DEFAULT_KERNEL) not in kernels:
            raise InputError(f"{flag(name)} is only for --kernel {', '.join(kernels)}.")
    return {name: value for name, value in vars(request.parameters).items() if value is not None}


def _options_of(spec: ModelSpec) -> set[str]:
    """Of the options that only some models take, this one's."""
    options = set(spec.parameters)
    if not spec.standard_errors:
        options.add("standardise")
    else:
        options.update(["cov_type"] if spec.module == QUANTILE else vars(Errors()))
    if spec.formulas:
        options.add("formula")
    return options
