"""Pickles of zerogap 0.1.0 name each class by its module. This finds those that have moved."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

# By the module that a pickle names: each class, and its "module:name" today.
MOVED = {
    "io.libsvm.model": {"LibsvmModel": "formats.libsvm.model:LibsvmModel"},
    "io.tables.encoding": {
        "Column": "tables.encoding:Column",
        "Encoding": "tables.encoding:Encoding",
    },
    "io.tables.formula": {"FormulaEncoding": "tables.formula:FormulaEncoding"},
    "io.tables.model": {
        "TableModel": "tables.model:TableModel",
        "TableRegression": "tables.model:TableRegression",
    },
    "least_squares.formula.design": {"Design": "formula.design:Design"},
    "least_squares.formula.ols": {
        "OlsResult": "inference.ols:OlsResult",
        "Prediction": "inference.ols:Prediction",
    },
    "least_squares.inference.hypotheses": {
        "FTest": "inference.hypotheses:FTest",
        "TTest": "inference.hypotheses:TTest",
    },
    "least_squares.inference.result": {"Inference": "inference.result:Inference"},
    "least_squares.inference.rows": {"Plane": "inference.influence:CentredFit"},
    "least_squares.inference.summary": {"Summary": "inference.summary:Summary"},
    "matrix.dataset": {"Block": "data.dataset:Block"},
    "svm.kernels.functions": {"Kernel": "kernels.functions:Kernel"},
    "svm.probability": {"Calibration": "svm.calibration:Calibration"},
}


class MovedModules:
    """An importer of those modules and their parents. Python asks it only if it finds no file."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not any(f"zerogap.{module}.".startswith(f"{name}.") for module in MOVED):
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_class, module.__name__)


def _moved_class(module: str, name: str) -> object:
    home = MOVED.get(module.removeprefix("zerogap."), {}).get(name)
    if home is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    module, name = home.split(":")
    return getattr(import_module(f"zerogap.{module}"), name)
