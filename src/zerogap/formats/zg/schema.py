"""Whether a stored model's parts fit together. Compiled code trusts these shapes and indices.

Version 2 of the model file, field by field. docs/model-file.md says what each one means.

Files outlive the code, so a name or a meaning here never changes. A new field needs a new version,
and for older files either a default in its class or its record's `migration`.
"""

from typing import Any, get_args

import numpy as np

from zerogap.certificate import Status
from zerogap.formats.zg.fields import (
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
    require,
)

MOST_FEATURES = 2**31 - 1


def _require_shapes(owner: Any, **shapes: tuple[int, ...]) -> None:
    for name, shape in shapes.items():
        if (array := getattr(owner, name)) is not None:
            require(array.shape == shape, f"{name} has the shape {array.shape} and not {shape}")


def _rises(values: Any) -> bool:
    return bool(values.ndim == 1 and (values[1:] > values[:-1]).all())


def certificate(proof: Any) -> None:
    require(proof.status in get_args(Status), f"{proof.status!r} is not a status")


def _machine(model: Any, n_problems: int) -> None:
    require(0 < model.n_features <= MOST_FEATURES, "the number of features is out of range")
    require(model.settings.classifies == (model.classes is not None), "the classes are misplaced")
    each = (n_problems,)
    _require_shapes(model, intercept=each, margins=each, iterations=each)
    _require_shapes(model, planes=(n_problems, model.n_features))
    if model.classes is not None:
        require(_rises(model.classes), "the classes are not in order")
        _require_shapes(model, class_weights=model.classes.shape)


def linear_svm(model: Any) -> None:
    n_classes = 0 if model.classes is None else len(model.classes)
    _machine(model, n_classes if n_classes > 2 else 1)
    require(len(model.witnesses) in (0, len(model.planes)), "the witnesses are misplaced")


def witness(stored: Any) -> None:
    require(_rises(stored.rows) and (stored.rows >= 0).all(), "a witness's rows are not in order")
    _require_shapes(stored, multipliers=stored.rows.shape)


def kernel_svm(model: Any) -> None:
    n_groups = 1 if model.classes is None else len(model.classes)
    n_problems, n_vectors = max(n_groups * (n_groups - 1) // 2, 1), sum(model.n_support.tolist())
    _machine(model, n_problems)
    width = 0 if model.kernel.name == "precomputed" else model.n_features
    _require_shapes(
        model,
        n_support=(n_groups,),
        support=(n_vectors,),
        support_vectors=(n_vectors, width),
        dual_coef=(max(n_groups - 1, 1), n_vectors),
    )
    require((model.n_support >= 0).all(), "a count of support vectors is negative")
    require(width or (model.support < model.n_features).all(), "a support vector has no column")
    require(model.kernel.name == model.settings.kernel, "the kernel is not that of the settings")
    require(0 <= model.kernel.degree <= MOST_FEATURES, "the degree is out of range")
    if model.calibration is not None:
        _require_shapes(model.calibration, slope=(n_problems,), offset=(n_problems,))


def least_squares(model: Any) -> None:
    require(model.coef.ndim in (1, 2) and model.coef.size, "the coefficients are misshapen")
    targets, width = model.coef.shape[:-1], model.n_features
    require(np.shape(model.intercept) in ((), targets), "the intercept is misshapen")
    require(np.isin(model.unidentified, range(width + 1)).all(), "no such coefficient is there")
    if (factor := model.factor) is not None:
        columns = 1 + width + (targets[0] if targets else 1)
        _require_width(model, factor.n_features)
        rows = min(len(factor.matrix), columns) if factor.is_root else columns
        _require_shapes(factor, matrix=(rows, columns), shift=(columns - 1,))


def inference(stored: Any) -> None:
    columns, rank = 1 + stored.model.n_features, len(stored.meat)
    named = (columns - (not stored.model.settings.fit_intercept),)
    require((len(stored.names),) == named and stored.model.coef.ndim == 1, "a name is misplaced")
    _require_shapes(stored.plane, shift=(columns,), theta=(columns,), whitener=(columns, rank))
    _require_shapes(stored, meat=(rank, rank), bse=named, vif=named)
    _require_shapes(stored, null=(columns, stored.null.shape[-1]))
    _require_shapes(stored, unmeasured=(rank, stored.unmeasured.shape[-1]))


def column(stored: Any) -> None:
    require(stored.kind in ("number", "date", "category"), f"{stored.kind!r} is not a kind")
    require(bool(stored.levels) == (stored.kind == "category"), "a column's levels are misplaced")
    require(np.isfinite(stored.centre) and 0 < stored.scale < np.inf, "a scale is out of range")


def design(stored: Any) -> None:
    products = [product for term in stored.terms for product in term]
    factors = {label: reduced for product in products for label, reduced in product}
    kinds = {(type(label), type(reduced)) for product in products for label, reduced in product}
    require(all(products) and all(stored.terms) and kinds <= {(str, bool)}, "a term is misshapen")
    require(isinstance(stored.levels, dict) and isinstance(stored.state, dict), "it lacks a state")
    require(isinstance(stored.dates, dict), "it lacks its dates")
    for zone in stored.dates.values():  # pandas would open the file that follows "dateutil/".
        require(isinstance(zone, str) and "dateutil/" not in zone, "a time zone is misspelt")
    for label, levels in stored.levels.items():
        require(label in factors and len(set(levels)) == len(levels) > 0, "a level is misplaced")


def _require_width(core: Any, width: int) -> None:
    require(width == core.n_features, f"it names {width} features, but has {core.n_features}")


def table(model: Any) -> None:
    _require_width(model.model_, len(model.encoding.feature_names))
    require(len(model.feature_kinds) == len(model.encoding.columns), "a column is there twice")
    require(not np.isnan([float(text) for text in model.spellings]).any(), "a class is misspelt")


def estimator(saved: Any) -> None:
    if saved.feature_names is not None:
        _require_width(saved.model_, len(saved.feature_names))


def libsvm(model: Any) -> None:
    require(_rises(model.features), "the features are not in order")
    _require_width(model.model_, len(model.features))
    if model.labels is not None:
        require(np.array_equal(np.sort(model.labels), model.classes_), "the labels are misplaced")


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
    certificate,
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
    "solver": TEXT,
}
_KERNEL = Record(
    "kernel",
    "kernels.functions:Kernel",
    {"name": TEXT, "gamma": REAL, "degree": WHOLE, "coef0": REAL},
)
_CALIBRATION = Record(
    "calibration", "svm.calibration:Calibration", {"slope": FLOATS, "offset": FLOATS}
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
    kernel_svm,
)
_WITNESS = Record(
    "witness",
    "svm.models:Witness",
    {"width": REAL, "rows": INDICES, "multipliers": FLOATS},
    witness,
)
LINEAR_SVM = Record(
    "linear_svm",
    "svm.models:LinearModel",
    _SVM | {"planes": FLOATS, "witnesses": Several(_WITNESS)},
    linear_svm,
)

# Least squares.

_LEAST_SQUARES_CERTIFICATE = Record(
    "least_squares_certificate",
    "certificate:LeastSquaresCertificate",
    _CERTIFICATE | {"gradient_norm": REAL, "rank": Maybe(WHOLE), "condition_number": Maybe(REAL)},
    certificate,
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
    least_squares,
)

_PLANE = Record(
    "plane",
    "inference.influence:Plane",
    dict.fromkeys(("shift", "theta", "whitener"), ANY_FLOATS),
)
_F_TEST = Record(
    "f_test",
    "inference.hypotheses:FTest",
    {"fvalue": REAL, "df_num": WHOLE, "df_denom": REAL},
)
INFERENCE = Record(
    "inference",
    "inference.result:Inference",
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
    inference,
    migration=("unmeasured", "from_version_1"),
)

# What wraps a core model.

_CORE = OneOf(KERNEL_SVM, LINEAR_SVM, LEAST_SQUARES)
ESTIMATOR = Record(
    "estimator",
    "formats.zg:SavedEstimator",
    {
        "class_name": TEXT,
        "parameters": Parameters(),
        "feature_names": Maybe(Several(TEXT)),
        "attributes": Parameters(),
        "model_": _CORE,
    },
    estimator,
)
_COLUMN = Record(
    "column",
    "tables.encoding:Column",
    {
        "name": TEXT,
        "kind": TEXT,
        "levels": Several(TEXT),
        "baseline": FLAG,
        "keep_case": FLAG,
        "centre": REAL,
        "scale": REAL,
    },
    column,
)
_ENCODING = Record("encoding", "tables.encoding:Encoding", {"columns": Several(_COLUMN)})
_DESIGN = Record(
    "design",
    "formula.design:Design",
    {
        "formula": TEXT,
        "response": TEXT,
        "has_intercept": FLAG,
        "term_widths": Several(WHOLE),
        **_settings("terms levels state dates"),
        **dict.fromkeys(("columns", "response_columns", "feature_names"), Several(TEXT)),
    },
    design,
)
_FORMULA = Record(
    "formula",
    "tables.formula:FormulaEncoding",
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
TABLE = Record("table", "tables.model:TableModel", _RECIPE | {"model_": _CORE}, table)
REGRESSION_TABLE = Record(
    "regression_table",
    "tables.model:TableRegression",
    _RECIPE | {"inference": INFERENCE},
    table,
)
OLS = Record(
    "ols",
    "inference.ols:OlsResult",
    {"design": _DESIGN, "inference": INFERENCE, "weights_column": Maybe(TEXT)},
)
INDEXED = Record(
    "indexed",
    "formats.libsvm.model:LibsvmModel",
    {
        "features": INDICES,
        "labels": Maybe(INDICES),
        "laplace_scale": Maybe(REAL),
        "density_marks": Maybe(FLOATS),
        "logistic": FLAG,
        "model_": _CORE,
    },
    libsvm,
)

MODEL = OneOf(*_CORE.records.values(), ESTIMATOR, TABLE, REGRESSION_TABLE, OLS, INDEXED)
