"""The records of kernel ridge regression."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Maybe,
    Rows,
    record,
)
from zerogap.formats.zg.schema.common import (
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
from zerogap.formats.zg.schema.svm import KERNEL


@record(
    "kernel_ridge_certificate",
    {**CERTIFICATE_FIELDS, "residual": REAL, "convex": FLAG, "n_centers": Maybe(WHOLE)},
    checks.certificate,
)
def KERNEL_RIDGE_CERTIFICATE() -> type:
    from zerogap.certificate import KernelRidgeCertificate

    return KernelRidgeCertificate


@record(
    "kernel_ridge_settings",
    each(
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
        **each(FLOATS, "dual_coef intercept"),
        "certificate": Maybe(KERNEL_RIDGE_CERTIFICATE),
        "solver": TEXT,
        **each(WHOLE, "n_features iterations"),
    },
    checks.kernel_ridge,
)
def KERNEL_RIDGE() -> type:
    from zerogap.kernel_ridge.model import KernelRidgeModel

    return KernelRidgeModel
