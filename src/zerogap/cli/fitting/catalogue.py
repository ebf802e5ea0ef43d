"""The models by name, and which parameters each takes."""

import re
from dataclasses import dataclass
from typing import Any

from zerogap.cli.fitting.options import Request
from zerogap.errors import InputError

_ANY = "tol max_iter n_jobs device"
_SQUARES = f"{_ANY} fit_intercept positive solver learning_rate"
_SVM = f"{_ANY} max_time random_state"
_KERNEL = f"{_SVM} kernel gamma degree coef0 shrinking cache_size"
_VOTES = "class_weight probability break_ties"
_PLANE = f"{_SVM} C loss fit_intercept intercept_scaling"
_KERNELS_WITH = {
    "gamma": ("rbf", "poly", "sigmoid", "laplacian"),
    "degree": ("poly",),
    "coef0": ("poly", "sigmoid"),
}


@dataclass(frozen=True)
class Model:
    name: str
    title: str
    parameters: str

    def takes(self, option: str) -> bool:
        others = "standardise warm_start verbose" if self.is_svm else "formula standardise"
        if self.name == "least-squares":
            others = "formula cov_type cluster maxlags"
        return option in f"{self.parameters} {others}".split()

    @property
    def is_svm(self) -> bool:
        return "max_time" in self.parameters

    @property
    def classifies(self) -> bool:
        return self.name.endswith("svc")

    @property
    def streams(self) -> bool:
        return "kernel" not in self.parameters


MODELS = {
    model.name: model
    for model in (
        Model("least-squares", "least squares", _SQUARES),
        Model("ridge", "ridge regression", f"{_SQUARES} alpha"),
        Model(
            "ridge-cv",
            "ridge regression, with the best alpha",
            "fit_intercept alphas n_jobs device",
        ),
        Model("svc", "a support vector classifier", f"{_KERNEL} {_VOTES} C"),
        Model("nu-svc", "a nu support vector classifier", f"{_KERNEL} {_VOTES} nu"),
        Model("svr", "support vector regression", f"{_KERNEL} C epsilon"),
        Model("nu-svr", "nu support vector regression", f"{_KERNEL} C nu"),
        Model("one-class", "a one-class SVM", f"{_KERNEL} nu"),
        Model("linear-svc", "a linear SVM classifier", f"{_PLANE} penalty class_weight"),
        Model("linear-svr", "linear support vector regression", f"{_PLANE} epsilon"),
    )
}
# Without case and hyphens, so that the estimators' names work too.
_SPELLINGS = {name.replace("-", ""): name for name in MODELS} | {
    "ols": "least-squares",
    "linear": "least-squares",
    "linearregression": "least-squares",
    "oneclasssvm": "one-class",
}


def model_named(name: str) -> Model | None:
    """None stands for "auto"."""
    key = re.sub("[-_ ]", "", name.lower())
    if key != "auto" and key not in _SPELLINGS:
        raise InputError(f"There is no model {name!r}. Choose from auto, {', '.join(MODELS)}.")
    return MODELS.get(_SPELLINGS.get(key, ""))


def flag(parameter: str) -> str:
    return f"--{parameter.replace('_', '-')}"


def chosen_parameters(model: Model, request: Request) -> dict[str, Any]:
    """Those that were given. Any option that would have no effect on this model is refused."""
    groups = (request.parameters, request.columns, request.errors, request.running)
    given = {name: value for group in groups for name, value in vars(group).items()}
    given |= {"verbose": given["verbose"] or None, "standardise": given["standardise"] or None}
    for name in [name for name, value in given.items() if value is not None]:
        takers = [other.name for other in MODELS.values() if other.takes(name)]
        if takers and model.name not in takers:
            raise InputError(
                f"{flag(name)} does not apply to {model.name}, only to --model {', '.join(takers)}."
            )
        if name in _KERNELS_WITH and (given["kernel"] or "rbf") not in _KERNELS_WITH[name]:
            raise InputError(f"{flag(name)} is only for --kernel {', '.join(_KERNELS_WITH[name])}.")
    return {name: value for name, value in vars(request.parameters).items() if value is not None}
