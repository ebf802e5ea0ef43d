"""Certificates: what a fit proves about its own optimality."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

Status = Literal["optimal", "time_limit", "iteration_limit", "stalled"]

_STOPS: dict[Status, str] = {
    "time_limit": "the time ran out",
    "iteration_limit": "the iterations ran out",
    "stalled": "the optimality conditions do not hold",
}


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """What all certificates share. `reason` explains a failure that the figures do not."""

    status: Status
    tol: float
    reason: str = ""

    @property
    def ok(self) -> bool:
        return self.status == "optimal"

    def _verdict(self) -> str:
        return (
            "Optimal" if self.ok else f"Not proved optimal ({self.reason or _STOPS[self.status]})"
        )


@dataclass(frozen=True, kw_only=True)
class LeastSquaresCertificate(Certificate):
    """The residuals are orthogonal to every column, to within `gradient_norm`.

    `rank` and `condition_number` are those of the features, centred if there is an intercept and
    brought to one length. They are None where the matrix was too large to factor.
    """

    gradient_norm: float
    rank: int | None
    condition_number: float | None

    def __str__(self) -> str:
        gradient = f"the scaled gradient is {self.gradient_norm:.2g} (tolerance {self.tol:.2g})"
        if self.rank is None:
            return f"{self._verdict()}: {gradient}."
        return (
            f"{self._verdict()}: {gradient}, the rank {self.rank} "
            f"and the condition number {self.condition_number:.3g}."
        )


@dataclass(frozen=True, kw_only=True)
class SvmCertificate(Certificate):
    """The best objective lies between `dual` and `primal`.

    With several sub-problems, `primal` and `dual` are those of the one with the widest gap, the
    other figures are the worst of each, and `certificate[i]` is sub-problem i's own.
    """

    primal: float
    dual: float
    gap: float  # (primal - dual) / max(|primal|, |dual|)
    kkt_violation: float
    criterion: Literal["kkt_violation", "gap"] = "kkt_violation"  # Which of them `tol` bounds.
    convex: bool = True  # False where the kernel may be indefinite: a stationary point only.
    name: str = ""
    parts: tuple["SvmCertificate", ...] = ()

    @classmethod
    def worst_of(cls, parts: Sequence["SvmCertificate"]) -> "SvmCertificate":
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
        return self.parts or (self,)

    def __iter__(self) -> Iterator["SvmCertificate"]:
        return iter(self.subproblems)

    def __getitem__(self, position: int) -> "SvmCertificate":
        return self.subproblems[position]

    def __str__(self) -> str:
        verdict = self._verdict()
        if self.ok and not self.convex:
            verdict = "A stationary point only, as this kernel may be indefinite"
        bound = f" (tolerance {self.tol:.2g})"
        gap_bound, kkt_bound = (bound, "") if self.criterion == "gap" else ("", bound)
        scope = f", at worst over {len(self.parts)} sub-problems" if self.parts else ""
        return (
            f"{verdict}: primal {self.primal:.6g} and dual {self.dual:.6g} differ by a relative "
            f"gap of {self.gap:.2g}{gap_bound}, and the KKT violation is "
            f"{self.kkt_violation:.2g}{kkt_bound}{scope}."
        )


def relative_gap(primal: float, dual: float) -> float:
    scale = max(abs(primal), abs(dual))
    if scale == float("inf"):
        return scale
    return max(primal - dual, 0.0) / scale if scale > 0 else 0.0
