"""Version 2 of the model file, field by field. docs/model-file.md says what each one means.

Files outlive the code, so a name or a meaning here never changes. A new field needs a new version,
and for older files either a default in its class or its record's `migration`.
"""

from zerogap.io.model_file import consistency
from zerogap.io.model_file.fields import (
    Field,
    Labels,
    Maybe,
    Numbers,
    OneOf,
    Parameters,
    Real,
    Record,
    Rows,
    Scalar,
    Setting,
    Several,
)

TEXT, WHOLE, FLAG, REAL = Scalar(str), Scalar(int), Scalar(bool), Real()
FLOATS, INDICES = Numbers(("float64",)), Numbers(("int64",))
ANY_FLOATS = Numbers(("float64",), finite=False)


def _settings(names: str) -> dict[str, Field]:
    """The classes of settings check their own values."""
    return dict.fromkeys(names.split(), Setting())


_CERTIFICATE: dict[str, Field] = {"status": TEXT, "tol": REAL, "reason": TEXT}

# Support vector machines.

_SVM_PART_CERTIFICATE = Record(
    "svm_certificate",
    "certificate:SvmCertificate",
    _CERTIFICATE
    | dict.fromkeys(("primal", "dual", "gap", "kkt_violation"), REAL)
    | {"criterion": TEXT, "convex": FLAG, "name": TEXT},
    consistency.certificate,
)
_SVM_CERTIFICATE = _SVM_PART_CERTIFICATE.extended(parts=Several(_SVM_PART_CERTIFICATE))
_SVM_SETTINGS = Record(
    "svm_settings",
    "svm.settings:SvmSettings",
    _settings(
        "formulation C nu epsilon class_weight kernel gamma degree coef0 probability break_ties "
        "shrinking cache_size loss penalty fit_intercept intercept_scaling tol max_iter max_time "
        "random_state n_jobs"
    ),
)
_SVM: dict[str, Field] = {
    "settings": _SVM_SETTINGS,
    "n_features": WHOLE,
    "intercept": FLOATS,
    "classes": Maybe(Labels()),
    "class_weights": Maybe(FLOATS),
    "certificate": Maybe(_SVM_CERTIFICATE),
    "margins": Maybe(ANY_FLOATS),
    "iterations": Maybe(INDICES),
}
_KERNEL = Record(
    "kernel",
    "svm.kernels.functions:Kernel",
    {"name": TEXT, "gamma": REAL, "degree": WHOLE, "coef0": REAL},
)
_CALIBRATION = Record(
    "calibration", "svm.probability:Calibration", {"slope": FLOATS, "offset": FLOATS}
)
KERNEL_SVM = Record(
    "kernel_svm",
    "svm.models:KernelModel",
    _SVM
    | {
        "kernel": _KERNEL,
        "support": INDICES,
        "support_vectors": Rows(),
        "n_support": INDICES,
        "dual_coef": FLOATS,
        "planes": Maybe(FLOATS),
        "calibration": Maybe(_CALIBRATION),
    },
    consistency.kernel_svm,
)
_WITNESS = Record(
    "witness",
    "svm.models:Witness",
    {"width": REAL, "rows": INDICES, "multipliers": FLOATS},
    consistency.witness,
)
LINEAR_SVM = Record(
    "linear_svm",
    "svm.models:LinearModel",
    _SVM | {"planes": FLOATS, "witnesses": Several(_WITNESS)},
    consistency.linear_svm,
)

# Least squares.

_LEAST_SQUARES_CERTIFICATE = Record(
    "least_squares_certificate",
    "certificate:LeastSquaresCertificate",
    _CERTIFICATE | {"gradient_norm": REAL, "rank": Maybe(WHOLE), "condition_number": Maybe(REAL)},
    consistency.certificate,
)
_LEAST_SQUARES_SETTINGS = Record(
    "least_squares_settings",
    "least_squares.settings:LeastSquaresSettings",
    _settings("alpha fit_intercept positive solver learning_rate max_iter tol n_jobs"),
)
_FACTOR = Record(
    "factor",
    "least_squares.factor:Factor",
    {
        "matrix": ANY_FLOATS,
        "is_root": FLAG,
        "shift": FLOATS,
        "n_features": WHOLE,
        "one_target": FLAG,
        "n_rows": WHOLE,
        "nobs": REAL,
        "log_weights": REAL,
        "blur": REAL,
    },
)
_TRACE = Record(
    "trace",
    "least_squares.objective:Trace",
    dict.fromkeys(("thetas", "losses", "gradient_norms"), ANY_FLOATS),
)
LEAST_SQUARES = Record(
    "least_squares",
    "least_squares.model:LeastSquaresModel",
    {
        "settings": _LEAST_SQUARES_SETTINGS,
        "coef": FLOATS,
        "intercept": FLOATS,
        "certificate": _LEAST_SQUARES_CERTIFICATE,
        "solver": TEXT,
        "residual_squares": ANY_FLOATS,
        "unidentified": INDICES,
        "factor": Maybe(_FACTOR),
        "singular_values": Maybe(ANY_FLOATS),
        "traces": Several(_TRACE),
        "iterations": WHOLE,
    },
    consistency.least_squares,
)

_PLANE = Record(
    "plane",
    "least_squares.inference.rows:Plane",
    dict.fromkeys(("shift", "theta", "whitener"), ANY_FLOATS),
)
_F_TEST = Record(
    "f_test",
    "least_squares.inference.hypotheses:FTest",
    {"fvalue": REAL, "df_num": WHOLE, "df_denom": REAL},
)
INFERENCE = Record(
    "inference",
    "least_squares.inference.result:Inference",
    {
        "model": LEAST_SQUARES,
        "names": Several(TEXT),
        "plane": _PLANE,
        "overall": _F_TEST,
        "n_dropped": WHOLE,
        "n_clusters": Several(WHOLE),
        "maxlags": Maybe(WHOLE),
        **dict.fromkeys(("target", "cov_type"), TEXT),
        **dict.fromkeys(("has_constant", "use_t"), FLAG),
        **dict.fromkeys(("nobs", "log_weights", "ess"), REAL),
        **dict.fromkeys(("meat", "unmeasured", "bse", "vif", "null"), ANY_FLOATS),
    },
    consistency.inference,
    migration=("unmeasured", "from_version_1"),
)

# What wraps a core model.

_CORE = OneOf(KERNEL_SVM, LINEAR_SVM, LEAST_SQUARES)
ESTIMATOR = Record(
    "estimator",
    "io.model_file:SavedEstimator",
    {
        "class_name": TEXT,
        "parameters": Parameters(),
        "feature_names": Maybe(Several(TEXT)),
        "attributes": Parameters(),
        "model_": _CORE,
    },
    consistency.estimator,
)
_COLUMN = Record(
    "column",
    "io.tables.encoding:Column",
    {
        "name": TEXT,
        "kind": TEXT,
        "levels": Several(TEXT),
        "baseline": FLAG,
        "keep_case": FLAG,
        "centre": REAL,
        "scale": REAL,
    },
    consistency.column,
)
_ENCODING = Record("encoding", "io.tables.encoding:Encoding", {"columns": Several(_COLUMN)})
_DESIGN = Record(
    "design",
    "least_squares.formula.design:Design",
    {
        "formula": TEXT,
        "response": TEXT,
        "has_intercept": FLAG,
        "term_widths": Several(WHOLE),
        **_settings("terms levels state dates"),
        **dict.fromkeys(("columns", "response_columns", "feature_names"), Several(TEXT)),
    },
    consistency.design,
)
_FORMULA = Record(
    "formula",
    "io.tables.formula:FormulaEncoding",
    {"columns": Several(_COLUMN), "responses": Several(_COLUMN), "design": _DESIGN},
)
_RECIPE: dict[str, Field] = {
    "encoding": OneOf(_ENCODING, _FORMULA),
    "target": Maybe(_COLUMN),
    "spellings": Several(TEXT),
    "weights": Maybe(TEXT),
    "freq_weights": Maybe(TEXT),
    "clusters": Several(TEXT),
    "missing": Several(TEXT),
}
TABLE = Record(
    "table", "io.tables.model:TableModel", _RECIPE | {"model_": _CORE}, consistency.table
)
REGRESSION_TABLE = Record(
    "regression_table",
    "io.tables.model:TableRegression",
    _RECIPE | {"inference": INFERENCE},
    consistency.table,
)
OLS = Record(
    "ols",
    "least_squares.formula.ols:OlsResult",
    {"design": _DESIGN, "inference": INFERENCE, "weights_column": Maybe(TEXT)},
)
INDEXED = Record(
    "indexed",
    "io.libsvm.model:LibsvmModel",
    {
        "features": INDICES,
        "labels": Maybe(INDICES),
        "laplace_scale": Maybe(REAL),
        "density_marks": Maybe(FLOATS),
        "logistic": FLAG,
        "model_": _CORE,
    },
    consistency.libsvm,
)

MODEL = OneOf(*_CORE.records.values(), ESTIMATOR, TABLE, REGRESSION_TABLE, OLS, INDEXED)
