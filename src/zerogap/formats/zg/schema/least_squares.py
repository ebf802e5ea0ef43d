"""The records of least squares, and of its standard errors."""

from dataclasses import fields
from typing import Any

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


@record(
    "least_squares_certificate",
    {
        **CERTIFICATE_FIELDS,
        "gradient_norm": REAL,
        "rank": Maybe(WHOLE),
        "condition_number": Maybe(REAL),
    },
    checks.certificate,
)
def LEAST_SQUARES_CERTIFICATE() -> type:
    from zerogap.certificate import LeastSquaresCertificate

    return LeastSquaresCertificate


@record(
    "least_squares_settings",
    each(SETTING, "alpha fit_intercept positive solver learning_rate max_iter tol n_jobs"),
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
        **each(REAL, "nobs log_weights blur"),
    },
    renamed={"blur": "relative_error"},
)
def FACTOR() -> type:
    from zerogap.least_squares.factor import Factor

    return Factor


@record("trace", each(ANY_FLOATS, "thetas losses gradient_norms"))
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


@record("plane", each(ANY_FLOATS, "shift theta whitener"), renamed={"whitener": "inverse_root"})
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
    return {part.name: getattr(inference, part.name) for part in fields(inference)}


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
        **each(TEXT, "target cov_type"),
        **each(FLAG, "has_constant use_t"),
        **each(REAL, "nobs log_weights ess"),
        **each(ANY_FLOATS, "meat unmeasured bse vif null"),
    },
    checks.inference,
    renamed={"plane": "centred", "unmeasured": "degenerate"},
    migrations={1: _inference_from_version_1},
)
def INFERENCE() -> type:
    from zerogap.inference.result import Inference

    return Inference
