"""The records of quantile regression, and of its standard errors."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Maybe,
    Several,
    record,
)
from zerogap.formats.zg.schema.common import (
    ANY_FLOATS,
    CERTIFICATE_FIELDS,
    FLAG,
    FLOATS,
    INDICES,
    REAL,
    SETTING,
    TEXT,
    WHOLE,
    each,
)
from zerogap.formats.zg.schema.least_squares import CENTRED_FIT, F_TEST


@record(
    "quantile_certificate",
    CERTIFICATE_FIELDS | each(REAL, "primal dual gap infeasibility"),
    checks.certificate,
)
def QUANTILE_CERTIFICATE() -> type:
    from zerogap.certificate import QuantileCertificate

    return QuantileCertificate


@record(
    "quantile_settings", each(SETTING, "quantile alpha fit_intercept tol max_iter max_time n_jobs")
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
        **each(WHOLE, "n_dropped n_crossed"),
        **each(TEXT, "target cov_type"),
        **each(FLAG, "has_constant use_t"),
        **each(REAL, "nobs loss null_loss"),
        **each(ANY_FLOATS, "meat degenerate bse null column_sizes"),
    },
    checks.quantile_inference,
)
def QUANTILE_INFERENCE() -> type:
    from zerogap.inference.quantile_errors import QuantileInference

    return QuantileInference
