"""`WithinInference`: the errors and statistics of a fit with absorbed effects or instruments.

Its model is an ordinary fit to transformed rows. With effects, every column has had them taken
out. With instruments, each endogenous regressor is replaced by its first stage's fitted values X̂,
and the response by X̂β + e, where e = y - Xβ. Since e is orthogonal to X̂, least squares on those
rows gives β and e again, and every sandwich on them is that of two-stage least squares.

The small-sample factors are the defaults of fixest (Bergé, 2018).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from zerogap.arrays import Array, Floats
from zerogap.certificate import LeastSquaresCertificate, with_levels
from zerogap.data.dataset import Dataset, InMemory
from zerogap.data.groups import is_nested
from zerogap.errors import InputError
from zerogap.inference.confined import ConfinedSearch
from zerogap.inference.hypotheses import FTest
from zerogap.inference.influence import precisions
from zerogap.inference.instruments import (
    WEAK_BELOW,
    ChiSquaredTest,
    InstrumentTests,
    chi_squared_line,
)
from zerogap.inference.result import Inference, ratio
from zerogap.inference.summary import Summary, listed
from zerogap.least_squares.effects.absorb import Absorber, rank_by_pairs
from zerogap.text import printable

_ZERO_SQUARED_RESIDUAL = 1e-10  # Of the residual variance; it only selects the rows to examine.


@dataclass(frozen=True, kw_only=True, eq=False)
class WithinInference(Inference):
    """An `Inference` that also counts what was absorbed, dropped and instrumented."""

    effect_names: tuple[str, ...]
    effect_sizes: tuple[int, ...]
    df_absorbed: int  # The rank of the effects' indicators, the constant included.
    n_singletons: int
    absorbed_columns: tuple[str, ...]
    collinear_columns: tuple[str, ...]
    total_squares: float  # Of the response as given, about its mean if there is a constant.
    within_squares: float  # The same once the effects are taken out.
    level_norm: float  # The certificate's figure for the residuals' sums within levels.
    instrument_tests: InstrumentTests | None = None
    effect_codes: Array | None = None  # (effects, rows). A model file does not keep them.

    @property
    def df_resid(self) -> float:
        """`nobs`, less the rank of the regressors and the effects."""
        return self.nobs - len(self.meat) - self.df_absorbed

    @property
    def rsquared(self) -> float:
        """The share of the squares that the regressors and the effects explain together."""
        return 1 - ratio(self.ssr, self.total_squares)

    @property
    def rsquared_adj(self) -> float:
        """R², adjusted for the regressors and the effects."""
        has_constant = self.has_constant or self.df_absorbed > 0
        return 1 - ratio(self.scale * (self.nobs - has_constant), self.total_squares)

    @property
    def rsquared_within(self) -> float:
        """The share that the regressors explain of what the effects leave; NaN without effects."""
        return 1 - ratio(self.ssr, self.within_squares) if self.effect_names else math.nan

    @property
    def llf(self) -> float:
        """The Gaussian log-likelihood. Two-stage least squares maximises none."""
        return math.nan if self.instrument_tests else super().llf

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return super().aic + 2 * self.df_absorbed

    @property
    def bic(self) -> float:
        """Schwarz's Bayesian information criterion."""
        return super().bic + math.log(self.nobs) * self.df_absorbed

    @property
    def certificate(self) -> LeastSquaresCertificate:
        """The proof that the residuals are orthogonal to every column and every level."""
        if not self.effect_names:
            return self.model.certificate
        return with_levels(self.model.certificate, self.level_norm, sum(self.effect_sizes))

    @property
    def first_stage_f(self) -> dict[str, FTest]:
        """For each endogenous regressor, the classical F test of the instruments."""
        return dict(zip(self._tests.endogenous, self._tests.first_stage_f, strict=True))

    @property
    def first_stage_wald(self) -> dict[str, FTest]:
        """The same tests under this fit's kind of errors."""
        return dict(zip(self._tests.endogenous, self._tests.first_stage_wald, strict=True))

    @property
    def wu_hausman(self) -> FTest:
        """The test that the endogenous regressors need no instruments."""
        return self._tests.wu_hausman

    @property
    def sargan(self) -> ChiSquaredTest | None:
        """The test that the instruments agree. None if there is none to spare."""
        return self._tests.sargan

    @property
    def _tests(self) -> InstrumentTests:
        if self.instrument_tests is None:
            raise AttributeError("This fit has no instruments.")
        return self.instrument_tests

    def _with_first_stages(self, stages: Sequence[Inference]) -> "WithinInference":
        """With the tests of the instruments under the errors that these first stages have."""
        count = len(self._tests.instruments)
        wald = tuple(stage.f_test(np.eye(len(stage.names))[-count:]) for stage in stages)
        return replace(self, instrument_tests=replace(self._tests, first_stage_wald=wald))

    def _with_classical_errors(self, plain: Inference) -> Self:
        """The effects take their degrees of freedom."""
        df = plain.df_resid - self.df_absorbed
        growth = math.nan if self.is_exact else ratio(plain.df_resid, df)
        changes: dict[str, Any] = {
            "meat": plain.meat * growth,
            "bse": plain.bse * math.sqrt(growth),
            "overall": FTest(plain.fvalue / growth, plain.df_model, df),
            "n_dropped": self.n_dropped,
            "ess": self.total_squares - plain.ssr,
        }
        return replace(self, **vars(plain) | changes)

    def _absorber(self, weights: Floats | None) -> Absorber:
        assert self.effect_codes is not None
        return Absorber(self.effect_codes, self.effect_sizes, weights, self.model.settings.n_jobs)

    def _absorbed_leverage(self, dataset: Dataset) -> Floats | None:
        if self.instrument_tests:
            raise InputError("HC2 and HC3 are not defined for two-stage least squares. Use HC1.")
        return self._absorber(cast(InMemory, dataset).whole.weights).leverage()

    def _hidden_by_effects(self, dataset: Dataset, is_clustered: bool) -> Floats | None:
        if self.effect_codes is None:
            return None
        block, found = cast(InMemory, dataset).whole, [np.empty((len(self.meat), 0))]
        search = partial(ConfinedSearch, self.centred, block, self.effect_codes)
        if is_clustered:
            assert block.groups is not None
            for clusters in block.groups.T:
                count = int(clusters.max()) + 1
                found += search(clusters, count).among(np.arange(count))
        else:
            squares = precisions(block) * np.square(self.centred.residuals(block))
            fitted = np.flatnonzero(squares <= _ZERO_SQUARED_RESIDUAL * self.scale)
            found += search(np.arange(len(squares)), len(squares)).among(fitted)
        return np.hstack(found)

    def _clustered_meat(self, terms: Sequence[tuple[Floats, int]], dataset: Dataset) -> Floats:
        """One factor for all the terms, from the grouping with the fewest clusters."""
        groups, fewest = cast(InMemory, dataset).whole.groups, min(count for _, count in terms)
        assert groups is not None
        df = self.nobs - len(self.meat) - self._df_not_nested(groups)
        meat = np.sum([meat for meat, _ in terms], axis=0)
        if len(terms) > 1 and np.isfinite(meat).all():
            meat = self._without_negative_variances(meat)
        return np.asarray(meat * (fewest / (fewest - 1) * ratio(self.nobs - 1, df)))

    def _df_not_nested(self, groups: Array) -> int:
        """An effect whose levels each lie in one cluster costs no degrees of freedom."""
        if self.effect_codes is None:
            return 0
        counted = [
            (codes, size)
            for codes, size in zip(self.effect_codes, self.effect_sizes, strict=True)
            if not any(is_nested(codes, size, clusters) for clusters in groups.T)
        ]
        if len(counted) == len(self.effect_sizes):
            return self.df_absorbed
        return rank_by_pairs(*zip(*counted, strict=True)) if counted else 1

    def _without_negative_variances(self, meat: Floats) -> Floats:
        """Cameron, Gelbach and Miller's remedy: the covariance's negative eigenvalues become 0."""
        if not meat.size or np.linalg.eigvalsh(meat)[0] >= 0:
            return meat
        directions = self.centred.coefficient_directions()[-len(self.names) :]
        variances, axes = np.linalg.eigh(directions @ meat @ directions.T)
        root = np.linalg.solve(directions, axes * np.sqrt(np.maximum(variances, 0)))
        return np.asarray(root @ root.T)

    def summary(self, alpha: float = 0.05) -> Summary:
        plain = super().summary(alpha)
        method = "Two-stage least squares" if self.instrument_tests else "Least squares"
        return replace(
            plain,
            title=f"{method} of {printable(self.target)}",
            facts=tuple(self._facts(plain)),
            notes=(*self._notes(), *plain.notes[:-1], str(self.certificate)),
        )

    summary.__doc__ = Inference.summary.__doc__

    def _facts(self, plain: Summary) -> Iterator[tuple[str, str]]:
        observations, (label, share), *others = plain.facts
        yield observations
        if self.effect_names:
            pairs = zip(map(printable, self.effect_names), self.effect_sizes, strict=True)
            yield "fixed effects", ", ".join(f"{name} ({size:,})" for name, size in pairs)
            yield from [("R²", share), ("within R²", f"{self.rsquared_within:z.3f}")]
        else:
            yield label, share
        tests = self.instrument_tests
        yield from (fact for fact in others if not (tests and fact[0] == "log-likelihood"))
        if tests is None:
            return
        yield "instrumented", f"{listed(tests.endogenous)}, by {listed(tests.instruments)}"
        for name, classical in self.first_stage_f.items():
            own = f"; {self.first_stage_wald[name].fvalue:.6g} with these errors"
            own = "" if self.cov_type == "nonrobust" else own
            yield "first stage", f"{printable(name)}: {classical}{own}"
        if len(tests.endogenous) > 1:
            yield "Cragg-Donald", f"{tests.cragg_donald:.6g}"
        yield "Wu-Hausman", str(tests.wu_hausman)
        if tests.sargan:
            yield "Sargan", chi_squared_line(tests.sargan)

    def _notes(self) -> Iterator[str]:
        if count := self.n_singletons:
            rows = "1 singleton, a row" if count == 1 else f"{count:,} singletons, rows"
            yield f"Dropped {rows} alone in a level of an effect."
        yield from self._column_notes()
        if (tests := self.instrument_tests) and tests.are_weak:
            yield (
                f"The instruments are weak: F is {tests.least_f:.3g}, below {WEAK_BELOW}. The "
                "estimates may be biased, and their intervals too narrow."
            )

    def _column_notes(self) -> Iterator[str]:
        if self.absorbed_columns:
            yield f"Dropped {listed(self.absorbed_columns)}, which the effects absorb."
        if self.collinear_columns:
            others = "earlier columns and the effects" if self.effect_names else "earlier columns"
            yield f"Dropped {listed(self.collinear_columns)}, which {others} determine."
