"""Every core model, and every certificate."""

from zerogap.formats.zg.fields import (
    OneOf,
)
from zerogap.formats.zg.schema.kernel_ridge import KERNEL_RIDGE, KERNEL_RIDGE_CERTIFICATE
from zerogap.formats.zg.schema.lasso import ELASTIC_NET, ELASTIC_NET_CERTIFICATE
from zerogap.formats.zg.schema.least_squares import LEAST_SQUARES, LEAST_SQUARES_CERTIFICATE
from zerogap.formats.zg.schema.quantiles import QUANTILE, QUANTILE_CERTIFICATE
from zerogap.formats.zg.schema.svm import KERNEL_SVM, LINEAR_SVM, SVM_CERTIFICATE

CORE = OneOf(QUANTILE, KERNEL_SVM, KERNEL_RIDGE, LINEAR_SVM, LEAST_SQUARES, ELASTIC_NET)
CERTIFICATE = OneOf(
    QUANTILE_CERTIFICATE,
    SVM_CERTIFICATE,
    KERNEL_RIDGE_CERTIFICATE,
    LEAST_SQUARES_CERTIFICATE,
    ELASTIC_NET_CERTIFICATE,
)
