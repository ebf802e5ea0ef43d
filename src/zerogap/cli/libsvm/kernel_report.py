"""svm-train's account of each sub-problem, in LIBSVM's lines, and then the certificate."""

from collections.abc import Iterator

import numpy as np

from zerogap.arrays import Floats
from zerogap.cli.libsvm.training import ONE_CLASS_ONLY
from zerogap.io.libsvm.data import LibsvmData
from zerogap.io.libsvm.model import LibsvmModel
from zerogap.io.libsvm.ordering import pair_order
from zerogap.svm.models import KernelModel


def report(whole: LibsvmModel, data: LibsvmData) -> Iterator[str]:
    model: KernelModel = whole.model_
    if model.certificate is None:
        yield from (ONE_CLASS_ONLY, "Total nSV = 0")
        return
    if whole.labels is None:
        yield from _sub_problem(model, 0, 1.0, np.ones(len(data.y)), _tube(whole, data))
    else:
        assert model.classes is not None and model.class_weights is not None
        counts, pairs = np.unique(data.y, return_counts=True)[1], model.pairs
        for part, sign in zip(*pair_order(whole.order), strict=True):
            sides = list(pairs[part])
            yield from _sub_problem(
                model, part, sign, model.class_weights[sides].repeat(counts[sides])
            )
        yield f"Total nSV = {len(model.support)}"
    yield str(model.certificate)


def _sub_problem(
    model: KernelModel, part: int, sign: float, costs: Floats, tube: float | None = None
) -> Iterator[str]:
    """`costs` multiply C for each of its rows; the earlier class's come first."""
    assert model.iterations is not None and model.margins is not None and model.certificate
    settings, coefficients = model.settings, model.coefficients_of(part)
    total, objective = np.abs(coefficients).sum(), -model.certificate[part].dual
    C = 1.0 if settings.formulation == "one_class" else settings.C
    yield f"optimization finished, #iter = {model.iterations[part]}"
    if settings.formulation == "nu_svc":
        C, objective = total / (settings.nu * len(costs)), 2 / model.margins[part] ** 2
        yield f"C = {C:f}"
    elif tube is not None:
        yield f"epsilon = {tube:f}"
    elif settings.formulation != "one_class" and costs[0] == costs[-1]:
        yield f"nu = {total / (C * costs.sum()):f}"
    bounds = C * np.where(coefficients > 0, costs[0], costs[-1])
    yield f"obj = {objective:f}, rho = {-sign * model.intercept[part]:f}"
    n_bounded = np.isclose(np.abs(coefficients), bounds, rtol=1e-9, atol=0).sum()
    yield f"nSV = {np.count_nonzero(coefficients)}, nBSV = {n_bounded}"


def _tube(whole: LibsvmModel, data: LibsvmData) -> float | None:
    """The ε that ν-SVR chose, which is the error that a share ν of the rows exceed."""
    model: KernelModel = whole.model_
    if model.settings.formulation != "nu_svr":
        return None
    errors = np.abs(whole.predict(data) - data.y)
    return float(np.quantile(errors, 1 - model.settings.nu, method="inverted_cdf"))
