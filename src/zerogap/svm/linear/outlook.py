"""What one pass shows of a point: Newton's step, the gap's parts, and the rows near the zone."""

import numpy as np

from zerogap.arrays import Floats
from zerogap.svm.linear import directions
from zerogap.svm.linear.effort import Effort
from zerogap.svm.linear.finish import finish
from zerogap.svm.linear.l1 import direction as l1
from zerogap.svm.linear.primal import Candidate, Point, Primal

MOST_GATHERED_ENTRIES = 1 << 24  # 128 MB: what bounds the client's memory.
EXACT_ROWS = 2500
_WIDEST_GRAM = 4096  # Features; a Hessian of more takes seconds to factor.
_MOST_LISTED = 100_000  # Multipliers in a model.
# A band holds the rows that may enter the zone as it narrows, if they are few enough to pay.
_BAND_PER_ZONE_ROW, _BAND_PER_FEATURE, _LEAST_BAND, _BAND_SHARE = 3, 4, 300, 1 / 3
_FEWEST_NEIGHBOURS, _MOST_NEIGHBOURS = 100, 600  # Rows that join the zone in an exact finish.


def is_factored(problem: Primal) -> bool:
    """Whether Newton's steps are exact, from a Cholesky factor of the whole Hessian."""
    return not problem.l1 and len(problem.penalised) <= _WIDEST_GRAM


class Outlook:
    def __init__(self, problem: Primal, at: Point, effort: Effort) -> None:
        effort.iterations += 1
        self.at, self._problem, self._control = at, problem, effort.control
        with_gram = is_factored(problem) or len(at.plane) <= l1.FEW_COLUMNS
        self._survey = survey = problem.survey(at, with_gram)
        self._gradient = directions.smooth_gradient(problem, at, survey)
        self.zone = survey.zone
        effort.patience -= l1.blindness(at, survey) if problem.l1 else 1
        self.slack = survey.dual  # What the rows' multipliers pay for missing their margins.
        self.size = abs(problem.beside_losses(at.plane) + survey.dual)  # About the dual objective.
        # The part of the duality gap that only a narrower ramp removes.
        self.smoothing = max(survey.loss - survey.dual, 0.0)
        self.step = self.step_for(at.width)
        # The objective's slope along the step: twice what the quadratic model expects to gain.
        self.gain = problem.gain(at.plane, self._gradient, self.step)

    @property
    def is_rough(self) -> bool:
        """Whether the step is too inexact for a rise in its gain to be a sign of rounding."""
        return self._problem.l1 and int(np.count_nonzero(self.at.plane)) > l1.MOST_SOLVED

    @property
    def rough_gap(self) -> float:
        gap = self.smoothing + self.gain
        return gap / (self.size + gap or 1)

    def step_for(self, width: float) -> Floats:
        """Newton's step under a ramp of this width, supposing that the zone stays as it is."""
        problem, at, survey, gradient = self._problem, self.at, self._survey, self._gradient
        if problem.l1:
            narrowing = at.width / width
            return l1.direction(problem, at, survey, gradient, narrowing, self.size, self._control)
        if is_factored(problem):
            return directions.by_cholesky(problem, at, survey, gradient, at.width / width)
        few = 0 < self.zone * problem.row_entries <= MOST_GATHERED_ENTRIES
        zone = problem.band(at, 0) if few else problem
        return directions.by_conjugate_gradients(zone, at, gradient, self._control)

    def _nearest(self, wanted: float, most: float) -> Primal | None:
        """The problem of about `wanted` rows around the zone, if the zone is within `most`."""
        most = min(most, MOST_GATHERED_ENTRIES / self._problem.row_entries)
        if self.zone > most:
            return None
        counts = self._problem.distances(self.at, self._survey).cumsum()
        last_bin = int(min(counts.searchsorted(wanted), counts.searchsorted(most, "right") - 1))
        return self._problem.band(self.at, last_bin) if last_bin >= 0 and counts[last_bin] else None

    def band(self) -> Primal | None:
        """A far smaller problem that should have the same minimum under a narrower ramp."""
        problem = self._problem
        rank, most = len(self.at.plane) * is_factored(problem), _BAND_SHARE * problem.n_rows
        wanted = max(_BAND_PER_ZONE_ROW * self.zone, _BAND_PER_FEATURE * rank)
        worthwhile = problem.is_large and wanted <= most
        return self._nearest(max(wanted, _LEAST_BAND), most) if worthwhile else None

    def _around_zone(self, most: float) -> Primal | None:
        neighbours = min(max(self.zone, _FEWEST_NEIGHBOURS), _MOST_NEIGHBOURS)
        return self._nearest(self.zone + neighbours, most)

    def finished(self) -> list[Candidate]:
        """The exact optimum, if no row far from the zone changes sides on the way there."""
        band = None if self._problem.l1 else self._around_zone(EXACT_ROWS)
        return [] if band is None else [finish(band, self.at, self._control)]

    def corrected(self) -> list[Candidate]:
        """A steep ramp magnifies the plane's rounding, so list the multipliers that were meant."""
        if (band := self._around_zone(_MOST_LISTED)) is None:
            return []
        beta, slopes, _ = band.model.response(band.rows, self.at)
        beta = beta - slopes * band.model.scores(band.rows.X, self.step)
        return [band.listing(self.at.plane + self.step, beta)]
