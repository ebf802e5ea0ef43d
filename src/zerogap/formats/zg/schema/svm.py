"""The records of support vector machines."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Field,
    Labels,
    Maybe,
    Rows,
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
    "svm_certificate",
    CERTIFICATE_FIELDS
    | each(REAL, "primal dual gap kkt_violation")
    | {"criterion": TEXT, "convex": FLAG, "n_centers": Maybe(WHOLE), "name": TEXT},
    checks.certificate,
)
def SUBPROBLEM_CERTIFICATE() -> type:
    from zerogap.certificate import SvmCertificate

    return SvmCertificate


SVM_CERTIFICATE = SUBPROBLEM_CERTIFICATE.extended(parts=Several(SUBPROBLEM_CERTIFICATE))


@record(
    "svm_settings",
    each(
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


@record("calibration", each(FLOATS, "slope offset"))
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
