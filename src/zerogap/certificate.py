"""Certificates: what a fit proves about its own optimality."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from zerogap.language import tr, trn

Status = Literal["optimal", "time_limit", "iteration_limit", "stalled"]

_STOPS: dict[Status, str] = {
    "time_limit": "the time ran out",
    "iteration_limit": "the iterations ran out",
    "stalled": "the optimality conditions do not hold",
}


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """What a fit, or `verify`, proves about a model. `str` of it is a sentence that says so.

    Attributes
    ----------
    status : {"optimal", "time_limit", "iteration_limit", "stalled"}
        Whether the optimality conditions hold to within `tol`, or else why the solver stopped.
    tol : float
        The tolerance that the model was held to.
    reason : str
        The cause of a failure that the figures do not explain. Otherwise empty.

    Examples
    --------
    >>> import zerogap as zg
    >>> zg.Ridge().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 3.0]).certificate_.status
    'optimal'
    """

    status: Status
    tol: float
    reason: str = ""

    @property
    def ok(self) -> bool:
        """Whether `status` is "optimal"."""
        return self.status == "optimal"

    def _verdict(self) -> str:
        if self.ok:
            return tr("Optimal")
        return tr("Not proved optimal ({reason})", reason=tr(self.reason or _STOPS[self.status]))


@dataclass(frozen=True, kw_only=True)
class LeastSquaresCertificate(Certificate):
    """The residuals are orthogonal to every column, to within `gradient_norm`.

    It also has `status`, `ok`, `tol` and `reason`, as every `Certificate` does.

    Attributes
    ----------
    gradient_norm : float
        The size of the objective's gradient, scaled so that no unit of X or y affects it.
    rank : int or None
        The rank of the features, centred if there is an intercept. None where the matrix was too
        large to factor.
    condition_number : float or None
        That of the same columns, each scaled to unit length. None where `rank` is.

    Examples
    --------
    >>> import zerogap as zg
    >>> X, y = [[0.0, 0.0], [1.0, 2.0], [2.0, 4.0]], [0.0, 1.0, 3.0]
    >>> certificate = zg.LinearRegression().fit(X, y).certificate_
    >>> certificate.ok, certificate.rank
    (True, 1)
    """

    gradient_norm: float
    rank: int | None
    condition_number: float | None

    def __str__(self) -> str:
        figures = {"verdict": self._verdict(), "gradient": self.gradient_norm, "tol": self.tol}
        if self.rank is None:
            return tr(
                "{verdict}: the scaled gradient is {gradient:.2g} (tolerance {tol:.2g}).", **figures
            )
        return tr(
            "{verdict}: the scaled gradient is {gradient:.2g} (tolerance {tol:.2g}), the rank "
            "{rank} and the condition number {condition:.3g}.",
            **figures,
            rank=self.rank,
            condition=self.condition_number,
        )


@dataclass(frozen=True, kw_only=True)
class EffectsCertificate(LeastSquaresCertificate):
    """The residuals are orthogonal to every level of the absorbed effects, too.

    It has all that a `LeastSquaresCertificate` has, for the columns less their effects.

    Attributes
    ----------
    level_norm : float
        The length of the residuals' means within the levels of an effect, at worst over the
        effects, relative to the spread of y.
    n_levels : int
        The levels of all the effects together.

    Examples
    --------
    >>> import zerogap as zg
    >>> fit = zg.ols("body_mass_g ~ flipper_length_mm | species + sex", zg.datasets.penguins())
    >>> fit.certificate_.ok, fit.certificate_.n_levels
    (True, 5)
    """

    level_norm: float
    n_levels: int

    def __str__(self) -> str:
        return (
            f"{super().__str__()} Within each of {self.n_levels:,} levels the residuals sum to "
            f"zero, to {self.level_norm:.2g}."
        )


def with_levels(
    slopes: LeastSquaresCertificate, level_norm: float, n_levels: int
) -> EffectsCertificate:
    both = EffectsCertificate(**vars(slopes), level_norm=level_norm, n_levels=n_levels)
    if level_norm <= both.tol:
        return both
    return replace(both, status="stalled", reason="the effects leave residuals within their levels")


class _DeferredParts:
    """The default of `SvmCertificate.parts`: none, or those that `with_parts_from` has promised.

    :meta private:
    """

    def __get__(self, certificate: object, owner: type) -> tuple["SvmCertificate", ...]:
        own = {} if certificate is None else vars(certificate)
        if make := own.get("_make_parts"):
            own["parts"] = make()
            own.pop("_make_parts", None)
        return own.get("parts", ())  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class SvmCertificate(Certificate):
    """By weak duality, the optimal objective lies between `dual` and `primal`.

    It also has `status`, `ok`, `tol` and `reason`, as every `Certificate` does. With several
    sub-problems, `primal` and `dual` are those of the one with the widest gap, the other figures
    are the worst of each, and `certificate[i]` is sub-problem i's own.

    Attributes
    ----------
    primal : float
        The model's objective.
    dual : float
        The dual objective at its multipliers.
    gap : float
        The relative duality gap, ``(primal - dual) / max(|primal|, |dual|)``.
    kkt_violation : float
        The largest violation of the Karush-Kuhn-Tucker conditions.
    criterion : {"kkt_violation", "gap"}
        Which of those two `tol` bounds.
    convex : bool
        False where the kernel may be indefinite. The model is then a stationary point only.
    n_centers : int or None
        If given, all this holds over the span of so many centres, and not over all functions.
    name : str
        Which sub-problem this is, if there are several.
    parts : tuple of SvmCertificate
        Those of the sub-problems, if there are several.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.SVC(C=10, kernel="linear").fit([[-1.0], [1.0]], [0, 1])
    >>> round(model.certificate_.primal, 6), round(model.certificate_.dual, 6)
    (0.5, 0.5)
    """

    primal: float
    dual: float
    gap: float
    kkt_violation: float
    criterion: Literal["kkt_violation", "gap"] = "kkt_violation"
    convex: bool = True
    n_centers: int | None = None
    name: str = ""
    parts: tuple["SvmCertificate", ...] = _DeferredParts()  # type: ignore[assignment]

    def with_parts_from(self, make: Callable[[], tuple["SvmCertificate", ...]]) -> "SvmCertificate":
        """A copy that makes its parts on first use: that takes longer than solving small pairs.

        :meta private:
        """
        deferred = object.__new__(type(self))
        vars(deferred).update(vars(self), _make_parts=make)
        del vars(deferred)["parts"]
        return deferred

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def worst_of(cls, parts: Sequence["SvmCertificate"]) -> "SvmCertificate":
        """One certificate for all these sub-problems.

        :meta private:
        """
        if len(parts) == 1:
            return parts[0]
        failed = next((part for part in parts if not part.ok), parts[0])
        return replace(
            max(parts, key=lambda part: part.gap),
            status=failed.status,
            reason=failed.reason,
            kkt_violation=max(part.kkt_violation for part in parts),
            name="",
            parts=tuple(parts),
        )

    @property
    def subproblems(self) -> tuple["SvmCertificate", ...]:
        """The certificate of each sub-problem, also where there is only one."""
        return self.parts or (self,)

    def __iter__(self) -> Iterator["SvmCertificate"]:
        return iter(self.subproblems)

    def __getitem__(self, position: int) -> "SvmCertificate":
        return self.subproblems[position]

    def __str__(self) -> str:
        verdict = _kernel_verdict(self)
        figures = {"gap": f"{self.gap:.2g}", "kkt_violation": f"{self.kkt_violation:.2g}"}
        figures[self.criterion] = tr(
            "{value} (tolerance {tol:.2g})", value=figures[self.criterion], tol=self.tol
        )
        if self.parts:
            message = tr(
                "{verdict}: primal {primal:.6g} and dual {dual:.6g} differ by a relative gap of "
                "{gap}, and the KKT violation is {kkt_violation}, at worst over {count} "
                "sub-problems."
            )
        else:
            message = tr(
                "{verdict}: primal {primal:.6g} and dual {dual:.6g} differ by a relative gap of "
                "{gap}, and the KKT violation is {kkt_violation}."
            )
        return message.format(
            verdict=verdict, primal=self.primal, dual=self.dual, count=len(self.parts), **figures
        )


@dataclass(frozen=True, kw_only=True)
class KernelRidgeCertificate(Certificate):
    """The fitted values are those of the optimum, to within `residual`.

    It also has `status`, `ok`, `tol` and `reason`, as every `Certificate` does.

    Attributes
    ----------
    residual : float
        That of the optimality conditions, as a share of the target's spread, for the worst target.
        It is the root of twice the duality gap, which bounds the fitted values' root mean square
        distance from the optimal ones.
    convex : bool
        False where the kernel may be indefinite. The model is then a stationary point only.
    n_centers : int or None
        If given, the optimum is that over the span of so many centres.

    Examples
    --------
    >>> import zerogap as zg
    >>> certificate = zg.KernelRidge(kernel="rbf").fit([[0.0], [1.0]], [0.0, 1.0]).certificate_
    >>> certificate.ok, certificate.residual < 1e-12
    (True, True)
    """

    residual: float
    convex: bool = True
    n_centers: int | None = None

    def __str__(self) -> str:
        return tr(
            "{verdict}: the residual is {residual:.2g} of the target's spread "
            "(tolerance {tol:.2g}).",
            verdict=_kernel_verdict(self),
            residual=self.residual,
            tol=self.tol,
        )


@dataclass(frozen=True, kw_only=True)
class ElasticNetCertificate(Certificate):
    """By weak duality, a lasso's or elastic net's optimal objective lies from `dual` to `primal`.

    It also has `status`, `ok`, `tol` and `reason`, as every `Certificate` does. With several
    targets, the figures are those of the one with the widest gap.

    Attributes
    ----------
    primal : float
        The model's objective.
    dual : float
        The dual objective at its residuals, scaled until they are feasible.
    gap : float
        ``primal - dual`` over the targets' variance, or without an intercept their mean square.
        This is what `tol` bounds, as in scikit-learn.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.Lasso(alpha=1).fit([[-1.0], [1.0]], [-2.0, 2.0])
    >>> round(model.certificate_.primal, 6), round(model.certificate_.dual, 6)
    (1.5, 1.5)
    """

    primal: float
    dual: float
    gap: float

    def __str__(self) -> str:
        return tr(
            "{verdict}: primal {primal:.6g} and dual {dual:.6g} differ by a relative gap of "
            "{gap:.2g} (tolerance {tol:.2g}).",
            verdict=self._verdict(),
            **vars(self),
        )


def _kernel_verdict(found: SvmCertificate | KernelRidgeCertificate) -> str:
    if found.ok and not found.convex:
        return tr("A stationary point only, as this kernel may be indefinite")
    if found.ok and found.n_centers is not None:
        return trn(
            "Optimal over the span of {count:,} centre",
            "Optimal over the span of {count:,} centres",
            found.n_centers,
        )
    return found._verdict()


@dataclass(frozen=True, kw_only=True)
class QuantileCertificate(Certificate):
    """By the duality of linear programmes, the optimal objective lies between `dual` and `primal`.

    It also has `status`, `ok`, `tol` and `reason`, as every `Certificate` does.

    Attributes
    ----------
    primal : float
        The model's mean pinball loss, with its penalty.
    dual : float
        The dual objective, at one multiplier for each row.
    gap : float
        ``(primal - dual) / primal``, less what rounding the predictions to float64 accounts for.
    infeasibility : float
        The most by which the multipliers miss a constraint of the dual, relative to its column.

    Examples
    --------
    >>> import zerogap as zg
    >>> model = zg.QuantileRegressor(alpha=0).fit([[0], [1], [2], [3]], [0, 1, 6, 3])
    >>> round(model.certificate_.primal, 6), round(model.certificate_.dual, 6)
    (0.5, 0.5)
    """

    primal: float
    dual: float
    gap: float
    infeasibility: float

    def __str__(self) -> str:
        return tr(
            "{verdict}: primal {primal:.6g} and dual {dual:.6g} differ by a relative gap of "
            "{gap:.2g}, and the dual's constraints hold to {infeasibility:.2g} "
            "(tolerance {tol:.2g}).",
            verdict=self._verdict(),
            **vars(self),
        )


def relative_gap(primal: float, dual: float) -> float:
    scale = max(abs(primal), abs(dual))
    if scale == float("inf"):
        return scale
    return max(primal - dual, 0.0) / scale if scale > 0 else 0.0
