"""The test of a model against a larger one that contains it."""

from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.groups import is_nested
from zerogap.data.products import dense
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError
from zerogap.inference.auxiliary import Auxiliary, effects_of
from zerogap.inference.hypotheses import FTest
from zerogap.inference.result import Inference, ratio
from zerogap.inference.summary import listed

if TYPE_CHECKING:
    from zerogap.inference.ols import OlsResult

_NOT_NESTED = "The models are not nested: the larger one"
_ROUNDING = 1e-7  # Of a unit vector's length.


def nested_test(one: "OlsResult", other: "OlsResult") -> FTest:
    """The Wald test, under the larger model's covariance, of all that the smaller one lacks."""
    larger, smaller = sorted((one, other), key=lambda result: result.inference.df_resid)
    _require_same_rows(larger, smaller)
    fit, count = larger.inference, round(smaller.inference.df_resid - larger.inference.df_resid)
    if larger.stages or smaller.stages:
        return _by_names(larger, smaller)
    if count == 0:
        raise InputError("The models have the same rank, so neither is a restriction of the other.")
    if not _has_effects(fit, smaller.inference):
        raise InputError(f"{_NOT_NESTED} does not absorb the other's effects.")
    is_classical, extra = fit.cov_type == "nonrobust", _extra_columns(larger, smaller)
    if extra is not None and is_classical:
        return _classical_test(fit, smaller.inference, count)
    if extra is not None and len(extra) == count and not fit.null.size:
        return fit.f_test(np.eye(len(fit.names))[extra])
    auxiliary = Auxiliary(fit, larger.block)
    own = smaller.inference.centred.orthonormal(smaller.block.X)
    if np.square(auxiliary.remainder(own)).sum() > _ROUNDING**2:
        raise InputError(f"{_NOT_NESTED} cannot reproduce all of the other's regressors.")
    if is_classical:
        return _classical_test(fit, smaller.inference, count)
    left, sizes, _ = np.linalg.svd(auxiliary.coordinates(own))
    directions = left[:, np.count_nonzero(sizes > _ROUNDING) :].T
    if len(directions) != count:
        raise InputError(
            "Absorbed effects can be tested only under classical errors. Use with_errors(), or "
            "make the effects regressors, as in C(year)."
        )
    # The smaller model's residuals are the response less something that it spans.
    residuals = smaller.inference.centred.residuals(smaller.block)
    estimates = directions @ auxiliary.coordinates(residuals[:, None])[:, 0]
    return fit.covariance.orthonormal_wald(directions, estimates, fit.overall.df_denom)


def _classical_test(larger: Inference, smaller: Inference, count: int) -> FTest:
    added = max(smaller.ssr - larger.ssr, 0.0)
    return FTest(ratio(added / count, larger.error_variance), count, larger.df_resid)


def _extra_columns(larger: "OlsResult", smaller: "OlsResult") -> list[int] | None:
    """The places of the larger model's own coefficients, if it has all the other's very columns.

    That proves the models nested without a regression. Equal names or equal factors would not.
    """
    first, own_first = (int(each.model_.settings.fit_intercept) for each in (larger, smaller))
    names, own_names = larger.inference.names, smaller.inference.names
    place_of = {name: place for place, name in enumerate(names[first:])}
    columns = [place_of.get(name, -1) for name in own_names[own_first:]]
    if own_first > first or -1 in columns:
        return None
    X, own = larger.block.X, smaller.block.X
    if is_sparse(X):
        is_shared = not (X[:, columns] != own).sum()
    else:  # Column by column, so that nothing is copied.
        pairs = zip(columns, dense(own).T, strict=True)
        is_shared = all((X[:, column] == values).all() for column, values in pairs)
    shared = {*range(own_first), *(first + column for column in columns)}
    return [place for place in range(len(names)) if place not in shared] if is_shared else None


def _require_same_rows(one: "OlsResult", other: "OlsResult") -> None:
    if not one.index.equals(other.index):
        raise InputError(
            f"The models were fitted to different rows ({len(one.index):,} and "
            f"{len(other.index):,}). Fit both to those that the larger one kept."
        )
    if not np.array_equal(_response(one), _response(other)):
        raise InputError("The models have different responses.")
    for name in "weights", "repeats":
        mine, theirs = getattr(one.block, name), getattr(other.block, name)
        if mine is not theirs and not np.array_equal(mine, theirs):
            raise InputError("The models have different weights.")


def _response(result: "OlsResult") -> Floats:
    return np.asarray(result.block.y if result.panel is None else result.panel.response)


def _has_effects(larger: Inference, smaller: Inference) -> bool:
    """Whether each of the smaller model's effects merges levels of one of the larger's."""
    return all(
        any(is_nested(*fine, coarse) for fine in effects_of(larger))
        for coarse, _ in effects_of(smaller)
    )


def _by_names(larger: "OlsResult", smaller: "OlsResult") -> FTest:
    """With instruments, each model's columns depend on its own first stages."""
    if not _has_effects(larger.inference, smaller.inference) or not _has_effects(
        smaller.inference, larger.inference
    ):
        raise InputError("With instruments, both models must absorb the same effects.")
    if lacking := [name for name in smaller.names if name not in larger.names]:
        raise InputError(f"{_NOT_NESTED} lacks {listed(lacking)}.")
    if not (added := [name for name in larger.names if name not in smaller.names]):
        raise InputError("The models have the same regressors.")
    return larger.f_test(dict.fromkeys(added, 0.0))
