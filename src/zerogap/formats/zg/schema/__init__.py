"""The records of the model file, field by field. docs/model-file.md says what each one means.

Files and pickles outlive the code, so a stored name never changes, nor does its meaning:

- To rename an attribute, map the stored name to it in `renamed`.
- To add a field, raise `archive.VERSION`. Older records take the default of its class, or else what
  a function in `migrations` works out.
- To add a core model, write its record and list it in `core.CORE`.

Each record imports its class on first use, so that reading one model loads no other's libraries.
"""

from dataclasses import dataclass, field
from typing import Any

from zerogap.fitted import Fitted, NamedColumns
from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import Maybe, OneOf, Parameters, Several, record
from zerogap.formats.zg.schema.common import FLAG, FLOATS, INDICES, REAL, TEXT
from zerogap.formats.zg.schema.core import CERTIFICATE as CERTIFICATE
from zerogap.formats.zg.schema.core import CORE as CORE
from zerogap.formats.zg.schema.formulas import OLS, QUANTILE_FORMULA
from zerogap.formats.zg.schema.tables import PANEL_TABLE, REGRESSION_TABLE, TABLE


@dataclass(frozen=True, kw_only=True, eq=False)
class SavedEstimator:
    """An estimator's parts, which the command line can use without importing scikit-learn."""

    class_name: str
    parameters: dict[str, Any]
    feature_names: tuple[str, ...] | None
    model_: Any
    attributes: dict[str, Any] = field(default_factory=dict)  # Those that the model cannot give.

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, NamedColumns(self.feature_names))


@record(
    "estimator",
    {
        "class_name": TEXT,
        "parameters": Parameters(),
        "feature_names": Maybe(Several(TEXT)),
        "attributes": Parameters(),
        "model_": CORE,
    },
    checks.estimator,
)
def ESTIMATOR() -> type:
    return SavedEstimator


@record(
    "indexed",
    {
        "features": INDICES,
        "labels": Maybe(INDICES),
        "laplace_scale": Maybe(REAL),
        "density_marks": Maybe(FLOATS),
        "logistic": FLAG,
        "model_": CORE,
    },
    checks.libsvm,
)
def INDEXED() -> type:
    from zerogap.formats.libsvm.model import LibsvmModel

    return LibsvmModel


MODEL = OneOf(
    *CORE.records.values(),
    QUANTILE_FORMULA,
    ESTIMATOR,
    TABLE,
    REGRESSION_TABLE,
    OLS,
    PANEL_TABLE,
    INDEXED,
)
