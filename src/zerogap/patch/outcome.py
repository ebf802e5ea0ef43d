"""How a patched fit ends: with our certificate, or in scikit-learn's solver and one logged line."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from typing import Any

from zerogap.errors import refusing_unproved

Function = Callable[..., Any]

# An estimator keeps its certificate here as plain data, so that its pickle names nothing of ours.
_RECORD = "_zerogap_certificate"
_latest_record: ContextVar[Any] = ContextVar("latest_record", default=None)
_has_declined = ContextVar("has_declined", default=False)
logged: set[str] = set()


class Declined(ValueError):
    """Our solver would not give scikit-learn's result. The message says why."""


def decline_if(condition: object, reason: str) -> None:
    if condition:
        raise Declined(reason)


def weighted_rows(X: Any, y: Any, weights: Any, are_labels: bool) -> tuple[Any, Any, Any]:
    """Without the rows of weight zero, which LIBSVM and LIBLINEAR drop before they number any."""
    decline_if(not (weights >= 0).all(), "a weight is negative")
    if weights.all():
        return X, y, weights
    (kept,) = weights.nonzero()
    decline_if(are_labels and set(y[kept]) != set(y), "a class has no weight")
    return X[kept], y[kept], weights[kept]


def log_once(message: str) -> None:
    if message not in logged:
        logged.add(message)
        logging.getLogger("zerogap.patch").warning("zerogap: %s", message)


def ours_or_theirs(name: str, ours: Callable[[], Any], theirs: Callable[[], Any]) -> Any:
    """The result of `ours`, unless it refuses the problem or cannot prove its answer."""
    if _has_declined.get():
        return theirs()
    try:
        with refusing_unproved():
            return ours()
    except (ValueError, TypeError) as error:
        reason = " ".join(str(error).split())
    # Outside the handler, so that bad input gets its own error, with nothing chained or logged.
    result = without_our_solvers(theirs)
    log_once(f"{name} ran on scikit-learn's solver: {reason}")
    _latest_record.set(None)
    return result


def without_our_solvers(theirs: Callable[[], Any]) -> Any:
    """Call scikit-learn's code, and leave it the fits that it makes on the way too."""
    token = _has_declined.set(True)
    try:
        return theirs()
    finally:
        _has_declined.reset(token)


def with_fallback(solve: Function) -> Function:
    """Make a method's replacement from a function that sets its attributes and gives the proof."""

    @wraps(solve)
    def fit(original: Function, estimator: Any, /, *args: Any, **kwargs: Any) -> Any:
        def ours() -> Any:
            if (certificate := solve(estimator, *args, **kwargs)) is not None:
                vars(estimator)[_RECORD] = record(certificate)
            return estimator

        vars(estimator).pop(_RECORD, None)
        name = type(estimator).__name__
        return ours_or_theirs(name, ours, lambda: original(estimator, *args, **kwargs))

    return fit


def fit_around_solver(original: Function, estimator: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Run scikit-learn's own `fit`, and keep the certificate of the last problem that it solved."""
    vars(estimator).pop(_RECORD, None)
    _latest_record.set(None)
    result = original(estimator, *args, **kwargs)
    if (latest := _latest_record.get()) is not None:
        vars(estimator)[_RECORD] = latest
    return result


def record(certificate: object) -> tuple[int, Any]:
    """The certificate as plain data, which becomes the latest."""
    from zerogap.formats.zg import archive, schema

    stored = archive.VERSION, schema.CERTIFICATE.to_plain(certificate)
    _latest_record.set(stored)
    return stored


def certificate_of(estimator: Any) -> Any:
    """What zerogap's solver proved of this fit."""
    if _RECORD not in vars(estimator):
        raise AttributeError("Only a fit that zerogap solved has a certificate_.")
    return import_module("zerogap.estimators.base").unpickle(*vars(estimator)[_RECORD])
