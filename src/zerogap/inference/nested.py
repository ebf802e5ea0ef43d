"""The test of a model against a larger one that contains it."""

from typing import TYPE_CHECKING

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.groups import is_nested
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
    larger, smaller = sorted((one, other), key=lambda result: result.df_resid)
    _require_same_rows(larger, smaller)
    fit, count = larger.inference, round(smaller.df_resid - larger.df_resid)
    if larger.stages or smaller.stages:
        return _by_names(larger, smaller)
    if count == 0:
        raise InputError("The models have the same rank, so neither is a restriction of the other.")
    auxiliary = Auxiliary(fit, larger.block)
    if not _has_effects(fit, smaller.inference):
        raise InputError(f"{_NOT_NESTED} does not absorb the other's effects.")
    own = smaller.inference.centred.orthonormal(smaller.block.X)
    if np.square(auxiliary.remainder(own)).sum() > _ROUNDING**2:
        raise InputError(f"{_NOT_NESTED} cannot reproduce all of the other's regressors.")
    if fit.cov_type == "nonrobust":
        added = max(smaller.ssr - larger.ssr, 0.0)
        return FTest(ratio(added / count, fit.error_variance), count, fit.df_resid)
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


def _require_same_rows(one: "OlsResult", other: "OlsResult") -> None:
    if not one.index.equals(other.index):
        raise InputError(
            f"The models were fitted to different rows ({len(one.index):,} and "
            f"{len(other.index):,}). Fit both to those that the larger one kept."
        )
    if not np.array_equal(_response(one), _response(other)):
        raise InputError("The models have different responses.")
    for name in "weights", "repeats":
        if not np.array_equal(getattr(one.block, name), getattr(other.block, name)):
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
