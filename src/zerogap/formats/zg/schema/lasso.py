"""The records of the lasso and the elastic net."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Maybe,
    record,
)
from zerogap.formats.zg.schema.common import (
    ANY_FLOATS,
    CERTIFICATE_FIELDS,
    FLOATS,
    INDICES,
    REAL,
    SETTING,
    TEXT,
    each,
)


@record(
    "elastic_net_certificate",
    CERTIFICATE_FIELDS | each(REAL, "primal dual gap"),
    checks.certificate,
)
def ELASTIC_NET_CERTIFICATE() -> type:
    from zerogap.certificate import ElasticNetCertificate

    return ElasticNetCertificate


@record("alpha_search", each(SETTING, "alphas eps l1_ratios rule spread"))
def ALPHA_SEARCH() -> type:
    from zerogap.lasso.settings import AlphaSearch

    return AlphaSearch


@record(
    "elastic_net_settings",
    each(SETTING, "alpha l1_ratio penalty_factor fit_intercept positive tol max_iter n_jobs")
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
        **each(FLOATS, "coef intercept"),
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
