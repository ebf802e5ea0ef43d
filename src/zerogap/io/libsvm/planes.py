"""A linear kernel's planes in LIBSVM's file, which has room only for Σ coefficient·vector.

On unscaled features that sum cancels to noise. Then the planes themselves are written as vectors,
and the support vectors stay beside them with coefficients too small to change any decision. As
those are scaled by a power of two, reading the file restores them exactly, and with them the proof.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from zerogap.arrays import Floats, Indices, Matrix
from zerogap.io.checking import trial_rows
from zerogap.matrix.products import dense
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers

_SCALE = 2.0**-400
_LARGEST_SCALED = 2.0**-200
_MOST_ERROR = 1e-6  # Of the range of a sub-problem's decisions.


def with_planes_as_vectors(model: KernelModel) -> KernelModel:
    """The model to write: itself, if its support vectors sum to its decisions in any order."""
    if model.planes is None or _sums_to_its_planes(model, model.planes):
        return model
    vectors, coefficients, owners = _as_vectors(model.planes, len(model.n_support))
    owners = np.concatenate([owners, _owners(model)])
    order = owners.argsort(kind="stable")
    stacked = sparse.vstack([vectors, sparse.csr_array(model.support_vectors)], "csr")
    return replace(
        model,
        support=np.arange(len(order)),
        support_vectors=stacked[order],
        n_support=np.bincount(owners, minlength=len(model.n_support)),
        dual_coef=np.hstack([coefficients, model.dual_coef * _SCALE])[:, order],
        planes=None,
    )


def with_planes_restored(model: KernelModel) -> KernelModel:
    """The reverse, for a model that was read."""
    sizes = np.abs(model.dual_coef).max(0, initial=0)
    scaled = np.flatnonzero((sizes > 0) & (sizes < _LARGEST_SCALED))
    if model.kernel.name != "linear" or len(scaled) in (0, len(sizes)):
        return model
    return replace(
        model,
        support=np.arange(len(scaled)),
        support_vectors=model.support_vectors[scaled],
        n_support=np.bincount(_owners(model)[scaled], minlength=len(model.n_support)),
        dual_coef=model.dual_coef[:, scaled] / _SCALE,
        planes=dense(_by_sub_problem(model) @ model.support_vectors),
    )


def summed_decisions(model: KernelModel, X: Matrix) -> Floats:
    """A linear kernel's decisions as svm-predict finds them, from a product with each vector."""
    products = dense(model.support_vectors @ X.T)
    return (_by_sub_problem(model) @ products).T + model.intercept  # type: ignore[no-any-return]


def _owners(model: KernelModel) -> Indices:
    """Each vector's class."""
    return np.arange(len(model.n_support)).repeat(model.n_support)


def _by_sub_problem(model: KernelModel) -> Matrix:
    """The coefficients as (sub-problems, vectors), sparse since there may be many classes."""
    numbers = pair_numbers(len(model.n_support))[_owners(model)]
    starts = np.arange(len(numbers) + 1) * numbers.shape[1]
    entries = model.dual_coef.T.ravel(), numbers.ravel(), starts
    return sparse.csc_array(entries, shape=(len(model.intercept), len(numbers)))


def _sums_to_its_planes(model: KernelModel, planes: Floats) -> bool:
    rows, coefficients = trial_rows(model), _by_sub_problem(model)
    products, decisions = dense(model.support_vectors @ rows.T), dense(rows @ planes.T).T
    rounding = np.finfo(float).eps * (abs(coefficients) @ np.abs(products))
    errors = np.abs(coefficients @ products - decisions) + rounding
    return bool((errors.max(1) <= _MOST_ERROR * np.ptp(decisions, axis=1)).all())


def _as_vectors(planes: Floats, n_classes: int) -> tuple[Matrix, Floats, Indices]:
    """Vectors, their coefficients in LIBSVM's layout, and the class that each is listed under."""
    if n_classes == 1:
        return sparse.csr_array(planes), np.ones((1, 1)), np.zeros(1, np.intp)
    (earlier, later), width = np.triu_indices(n_classes, 1), planes.shape[1]
    if len(planes) <= (n_classes - 1) * width:
        return sparse.csr_array(planes), np.eye(n_classes - 1)[:, later - 1], earlier
    # With so many pairs, it is shorter to list unit vectors, whose coefficients are the planes.
    coefficients = np.zeros((n_classes - 1, n_classes - 1, width))
    coefficients[later - 1, earlier] = planes
    units = sparse.vstack([sparse.eye_array(width)] * (n_classes - 1), "csr")
    return units, coefficients.reshape(n_classes - 1, -1), np.arange(n_classes - 1).repeat(width)
