"""The records of the model file, field by field. docs/model-file.md says what each one means.

Files and pickles outlive the code, so a stored name never changes, nor does its meaning:

- To rename an attribute, map the stored name to it in `renamed`.
- To add a field, raise `archive.VERSION`. Older records take the default of its class, or else what
  a function in `migrations` works out.
- To add a core model, write its record and list it in `CORE`.

Each record imports its class on first use, so that reading one model loads no other's libraries.
"""

from dataclasses import dataclass, field, fields
from typing import Any

from zerogap.fitted import Fitted, NamedColumns
from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Field,
    Labels,
    Maybe,
    Numbers,
    OneOf,
    Parameters,
    Real,
    Rows,
    Scalar,
    Setting,
    Several,
    record,
)

TEXT, WHOLE, FLAG, REAL = Scalar(str), Scalar(int), Scalar(bool), Real()
FLOATS, INDICES = Numbers(("float64",)), Numbers(("int64",))
ANY_FLOATS = Numbers(("float64",), finite=False)
SETTING = Setting()  # The classes of settings check their own values.


def _each(kind: Field, names: str) -> dict[str, Field]:
    return dict.fromkeys(names.split(), kind)


_CERTIFICATE: dict[str, Field] = {"status": TEXT, "tol": REAL, "reason": TEXT}

# Support vector machines.


@record(
    "svm_certificate",
    _CERTIFICATE
    | _each(REAL, "primal dual gap kkt_violation")
    | {"criterion": TEXT, "convex": FLAG, "n_centers": Maybe(WHOLE), "name": TEXT},
    checks.certificate,
)
def SUBPROBLEM_CERTIFICATE() -> type:
    from zerogap.certificate import SvmCertificate

    return SvmCertificate


SVM_CERTIFICATE = SUBPROBLEM_CERTIFICATE.extended(parts=Several(SUBPROBLEM_CERTIFICATE))


@record(
    "svm_settings",
    _each(
        SETTING,
        "formulation C nu epsilon class_weight kernel gamma degree coef0 probability break_ties "
        "shrinking cache_size loss penalty fit_intercept intercept_scaling tol max_iter max_time "
        "random_state n_jobs n_centers",
    ),
    only_pickled=("device",),
)
def SVM_SETTINGS() -> type:
    from zerogap.svm.settings import SvmSettings

    return SvmSettings


@record("kernel", {"name": TEXT, "gamma": REAL, "degree": WHOLE, "coef0": REAL})
def KERNEL() -> type:
    from zerogap.kernels.functions import Kernel

    return Kernel


@record("calibration", _each(FLOATS, "slope offset"))
def CALIBRATION() -> type:
    from zerogap.svm.calibration import Calibration

    return Calibration


_SVM: dict[str, Field] = {
    "settings": SVM_SETTINGS,
    "n_features": WHOLE,
    "intercept": FLOATS,
    "classes": Maybe(Labels()),
    "class_weights": Maybe(FLOATS),
    "certificate": Maybe(SVM_CERTIFICATE),
    "margins": Maybe(ANY_FLOATS),
    "iterations": Maybe(INDICES),
    "solver": TEXT,
}


@record(
    "kernel_svm",
    {
        **_SVM,
        "kernel": KERNEL,
        "support": INDICES,
        "support_vectors": Rows(),
        "n_support": INDICES,
        "dual_coef": FLOATS,
        "planes": Maybe(FLOATS),
        "calibration": Maybe(CALIBRATION),
        "widths": Maybe(FLOATS),
    },
    checks.kernel_svm,
)
def KERNEL_SVM() -> type:
    from zerogap.svm.models import KernelModel

    return KernelModel


@record("witness", {"width": REAL, "rows": INDICES, "multipliers": FLOATS}, checks.witness)
def WITNESS() -> type:
    from zerogap.svm.models import Witness

    return Witness


@record("linear_svm", {**_SVM, "planes": FLOATS, "witnesses": Several(WITNESS)}, checks.linear_svm)
def LINEAR_SVM() -> type:
    from zerogap.svm.models import LinearModel

    return LinearModel


# Kernel ridge regression.


@record(
    "kernel_ridge_certificate",
    {**_CERTIFICATE, "residual": REAL, "convex": FLAG, "n_centers": Maybe(WHOLE)},
    checks.certificate,
)
def KERNEL_RIDGE_CERTIFICATE() -> type:
    from zerogap.certificate import KernelRidgeCertificate

    return KernelRidgeCertificate


@record(
    "kernel_ridge_settings",
    _each(
        SETTING,
        "alpha kernel gamma degree coef0 fit_intercept n_centers tol max_iter random_state n_jobs",
    ),
)
def KERNEL_RIDGE_SETTINGS() -> type:
    from zerogap.kernel_ridge.model import KernelRidgeSettings

    return KernelRidgeSettings


@record(
    "kernel_ridge",
    {
        "settings": KERNEL_RIDGE_SETTINGS,
        "kernel": KERNEL,
        "support": INDICES,
        "vectors": Rows(),
        **_each(FLOATS, "dual_coef intercept"),
        "certificate": Maybe(KERNEL_RIDGE_CERTIFICATE),
        "solver": TEXT,
        **_each(WHOLE, "n_features iterations"),
    },
    checks.kernel_ridge,
)
def KERNEL_RIDGE() -> type:
    from zerogap.kernel_ridge.model import KernelRidgeModel

    return KernelRidgeModel


# Least squares.


@record(
    "least_squares_certificate",
    {**_CERTIFICATE, "gradient_norm": REAL, "rank": Maybe(WHOLE), "condition_number": Maybe(REAL)},
    checks.certificate,
)
def LEAST_SQUARES_CERTIFICATE() -> type:
    from zerogap.certificate import LeastSquaresCertificate

    return LeastSquaresCertificate


@record(
    "least_squares_settings",
    _each(SETTING, "alpha fit_intercept positive solver learning_rate max_iter tol n_jobs"),
    only_pickled=("device",),
)
def LEAST_SQUARES_SETTINGS() -> type:
    from zerogap.least_squares.settings import LeastSquaresSettings

    return LeastSquaresSettings


@record(
    "factor",
    {
        "matrix": ANY_FLOATS,
        "is_root": FLAG,
        "shift": FLOATS,
        "n_features": WHOLE,
        "one_target": FLAG,
        "n_rows": WHOLE,
        **_each(REAL, "nobs log_weights blur"),
    },
    renamed={"blur": "relative_error"},
)
def FACTOR() -> type:
    from zerogap.least_squares.factor import Factor

    return Factor


@record("trace", _each(ANY_FLOATS, "thetas losses gradient_norms"))
def TRACE() -> type:
    from zerogap.least_squares.objective import Trace

    return Trace


@record(
    "least_squares",
    {
        "settings": LEAST_SQUARES_SETTINGS,
        "coef": FLOATS,
        "intercept": FLOATS,
        "certificate": LEAST_SQUARES_CERTIFICATE,
        "solver": TEXT,
        "residual_squares": ANY_FLOATS,
        "unidentified": INDICES,
        "factor": Maybe(FACTOR),
        "singular_values": Maybe(ANY_FLOATS),
        "traces": Several(TRACE),
        "iterations": WHOLE,
    },
    checks.least_squares,
)
def LEAST_SQUARES() -> type:
    from zerogap.least_squares.model import LeastSquaresModel

    return LeastSquaresModel


@record("plane", _each(ANY_FLOATS, "shift theta whitener"), renamed={"whitener": "inverse_root"})
def CENTRED_FIT() -> type:
    from zerogap.inference.influence import CentredFit

    return CentredFit


@record("f_test", {"fvalue": REAL, "df_num": WHOLE, "df_denom": REAL})
def F_TEST() -> type:
    from zerogap.inference.hypotheses import FTest

    return FTest


def _inference_from_version_1(attributes: dict[str, Any]) -> dict[str, Any]:
    from zerogap.inference.result import from_version_1

    inference = from_version_1(**attributes)
    return {each.name: getattr(inference, each.name) for each in fields(inference)}


@record(
    "inference",
    {
        "model": LEAST_SQUARES,
        "names": Several(TEXT),
        "plane": CENTRED_FIT,
        "overall": F_TEST,
        "n_dropped": WHOLE,
        "n_clusters": Several(WHOLE),
        "cluster_names": Several(TEXT),
        "df_params": Maybe(ANY_FLOATS),
        "maxlags": Maybe(WHOLE),
        **_each(TEXT, "target cov_type"),
        **_each(FLAG, "has_constant use_t"),
        **_each(REAL, "nobs log_weights ess"),
        **_each(ANY_FLOATS, "meat unmeasured bse vif null"),
    },
    checks.inference,
    renamed={"plane": "centred", "unmeasured": "degenerate"},
    migrations={1: _inference_from_version_1},
)
def INFERENCE() -> type:
    from zerogap.inference.result import Inference

    return Inference


# The lasso and the elastic net.


@record(
    "elastic_net_certificate", _CERTIFICATE | _each(REAL, "primal dual gap"), checks.certificate
)
def ELASTIC_NET_CERTIFICATE() -> type:
    from zerogap.certificate import ElasticNetCertificate

    return ElasticNetCertificate


@record("alpha_search", _each(SETTING, "alphas eps l1_ratios rule spread"))
def ALPHA_SEARCH() -> type:
    from zerogap.lasso.settings import AlphaSearch

    return AlphaSearch


@record(
    "elastic_net_settings",
    _each(SETTING, "alpha l1_ratio penalty_factor fit_intercept positive tol max_iter n_jobs")
    | {"search": Maybe(ALPHA_SEARCH)},
)
def ELASTIC_NET_SETTINGS() -> type:
    from zerogap.lasso.settings import ElasticNetSettings

    return ElasticNetSettings


@record("validation_curve", {"alphas": FLOATS, "errors": ANY_FLOATS})
def VALIDATION_CURVE() -> type:
    from zerogap.lasso.model import ValidationCurve

    return ValidationCurve


@record(
    "elastic_net",
    {
        "settings": ELASTIC_NET_SETTINGS,
        **_each(FLOATS, "coef intercept"),
        "certificate": Maybe(ELASTIC_NET_CERTIFICATE),
        "solver": TEXT,
        "gaps": ANY_FLOATS,
        "iterations": INDICES,
        "curve": Maybe(VALIDATION_CURVE),
    },
    checks.elastic_net,
)
def ELASTIC_NET() -> type:
    from zerogap.lasso.model import ElasticNetModel

    return ElasticNetModel


# Quantile regression.


@record(
    "quantile_certificate",
    _CERTIFICATE | _each(REAL, "primal dual gap infeasibility"),
    checks.certificate,
)
def QUANTILE_CERTIFICATE() -> type:
    from zerogap.certificate import QuantileCertificate

    return QuantileCertificate


@record(
    "quantile_settings", _each(SETTING, "quantile alpha fit_intercept tol max_iter max_time n_jobs")
)
def QUANTILE_SETTINGS() -> type:
    from zerogap.quantiles.model import QuantileSettings

    return QuantileSettings


@record(
    "quantile",
    {
        "settings": QUANTILE_SETTINGS,
        "coef": FLOATS,
        "intercept": REAL,
        "certificate": Maybe(QUANTILE_CERTIFICATE),
        "solver": TEXT,
        "iterations": WHOLE,
    },
    checks.quantile,
)
def QUANTILE() -> type:
    from zerogap.quantiles.model import QuantileModel

    return QuantileModel


@record(
    "quantile_inference",
    {
        "model": QUANTILE,
        "names": Several(TEXT),
        "centred": CENTRED_FIT,
        "overall": F_TEST,
        "unidentified": INDICES,
        **_each(WHOLE, "n_dropped n_crossed"),
        **_each(TEXT, "target cov_type"),
        **_each(FLAG, "has_constant use_t"),
        **_each(REAL, "nobs loss null_loss"),
        **_each(ANY_FLOATS, "meat degenerate bse null column_sizes"),
    },
    checks.quantile_inference,
)
def QUANTILE_INFERENCE() -> type:
    from zerogap.inference.quantile_errors import QuantileInference

    return QuantileInference


CORE = OneOf(QUANTILE, KERNEL_SVM, KERNEL_RIDGE, LINEAR_SVM, LEAST_SQUARES, ELASTIC_NET)
CERTIFICATE = OneOf(
    QUANTILE_CERTIFICATE,
    SVM_CERTIFICATE,
    KERNEL_RIDGE_CERTIFICATE,
    LEAST_SQUARES_CERTIFICATE,
    ELASTIC_NET_CERTIFICATE,
)

# What wraps a core model.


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
    "vocabulary", {"terms": Several(TEXT), "idf": FLOATS, "terms_per_row": WHOLE}, checks.vocabulary
)
def VOCABULARY() -> type:
    from zerogap.tables.text import Vocabulary

    return Vocabulary


@record(
    "column",
    {
        **_each(TEXT, "name kind"),
        "levels": Several(TEXT),
        **_each(FLAG, "baseline keep_case flagged clipped"),
        **_each(REAL, "centre scale fill low high"),
        "vocabulary": Maybe(VOCABULARY),
    },
    checks.column,
)
def COLUMN() -> type:
    from zerogap.tables.encoding import Column

    return Column


@record("encoding", {"columns": Several(COLUMN), "imputes": FLAG})
def ENCODING() -> type:
    from zerogap.tables.encoding import Encoding

    return Encoding


@record(
    "design",
    {
        **_each(TEXT, "formula response"),
        "has_intercept": FLAG,
        "term_widths": Several(WHOLE),
        **_each(SETTING, "terms levels state dates"),
        **_each(Several(TEXT), "columns response_columns feature_names"),
    },
    checks.design,
)
def DESIGN() -> type:
    from zerogap.formula.design import Design

    return Design


@record("formula", {**_each(Several(COLUMN), "columns responses"), "design": DESIGN})
def FORMULA() -> type:
    from zerogap.tables.formula import FormulaEncoding

    return FormulaEncoding


@record(
    "conventions",
    {
        **_each(Maybe(TEXT), "encoding decimal"),
        **_each(SETTING, "date_orders last_years units layouts"),
    },
    checks.conventions,
)
def CONVENTIONS() -> type:
    from zerogap.tables.options import Conventions

    return Conventions


_RECIPE: dict[str, Field] = {
    "encoding": OneOf(FORMULA, ENCODING),
    "target": Maybe(COLUMN),
    "spellings": Several(TEXT),
    "conventions": Maybe(CONVENTIONS),
    **_each(Maybe(TEXT), "weights freq_weights"),
    **_each(Several(TEXT), "clusters missing"),
}


@record("table", {**_RECIPE, "model_": CORE}, checks.table)
def TABLE() -> type:
    from zerogap.tables.model import TableModel

    return TableModel


@record(
    "regression_table", {**_RECIPE, "inference": OneOf(INFERENCE, QUANTILE_INFERENCE)}, checks.table
)
def REGRESSION_TABLE() -> type:
    from zerogap.tables.model import TableRegression

    return TableRegression


@record("chi_squared_test", {"statistic": REAL, "df": WHOLE})
def CHI_SQUARED_TEST() -> type:
    from zerogap.inference.instruments import ChiSquaredTest

    return ChiSquaredTest


@record(
    "instrument_tests",
    {
        **_each(Several(TEXT), "endogenous instruments"),
        **_each(Several(F_TEST), "first_stage_f first_stage_wald"),
        "cragg_donald": REAL,
        "wu_hausman": F_TEST,
        "sargan": Maybe(CHI_SQUARED_TEST),
    },
    checks.instrument_tests,
)
def INSTRUMENT_TESTS() -> type:
    from zerogap.inference.instruments import InstrumentTests

    return InstrumentTests


@record(
    "within_inference",
    {
        **INFERENCE.fields,
        **_each(Several(TEXT), "effect_names absorbed_columns collinear_columns"),
        "effect_sizes": Several(WHOLE),
        **_each(WHOLE, "df_absorbed n_singletons"),
        **_each(REAL, "total_squares within_squares level_norm"),
        "instrument_tests": Maybe(INSTRUMENT_TESTS),
    },
    checks.inference,
    renamed=INFERENCE.renamed,
)
def WITHIN_INFERENCE() -> type:
    from zerogap.inference.within import WithinInference

    return WithinInference


@record(
    "effect",
    {"variables": Several(TEXT), "labels": Several(Labels()), "levels": INDICES},
    checks.effect,
)
def EFFECT() -> type:
    from zerogap.formula.panel import Effect

    return Effect


@record(
    "panel",
    {
        "formula": TEXT,
        "columns": INDICES,
        "effects": Several(EFFECT),
        **_each(FLOATS, "values null"),
        "instruments": Maybe(DESIGN),
        "freq_weights": Maybe(TEXT),
        "clusters": Several(TEXT),
    },
)
def PANEL() -> type:
    from zerogap.inference.panel import Panel

    return Panel


@record(
    "ols",
    {
        "design": DESIGN,
        "inference": OneOf(INFERENCE, WITHIN_INFERENCE),
        "weights_column": Maybe(TEXT),
        "panel": Maybe(PANEL),
    },
    checks.ols,
)
def FIRST_STAGE() -> type:
    from zerogap.inference.ols import OlsResult

    return OlsResult


OLS = FIRST_STAGE.extended(stages=Several(FIRST_STAGE))


@record(
    "frame_reader",
    {
        "columns": Several(COLUMN),
        **_each(Several(TEXT), "keys whole_keys missing"),
        "conventions": Maybe(CONVENTIONS),
    },
)
def FRAME_READER() -> type:
    from zerogap.tables.panel import FrameReader

    return FrameReader


@record("panel_table", {"reader": FRAME_READER, "result": OLS})
def PANEL_TABLE() -> type:
    from zerogap.tables.panel import TablePanel

    return TablePanel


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


@record("quantile_formula", {"design": DESIGN, "inference": QUANTILE_INFERENCE})
def QUANTILE_FORMULA() -> type:
    from zerogap.inference.quantile import QuantileResult

    return QuantileResult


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
