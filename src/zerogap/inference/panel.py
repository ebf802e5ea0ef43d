"""Fit, predict with and verify a formula that has absorbed effects or instruments."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg.blas import daxpy

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import LeastSquaresCertificate, with_levels
from zerogap.data.dataset import Block, InMemory
from zerogap.data.groups import components, intersection, numbered, without_singletons
from zerogap.data.products import spans
from zerogap.data.validation import is_sparse
from zerogap.errors import InputError, warn_unproved
from zerogap.formula.design import Design, DesignRows, learn
from zerogap.formula.frames import Frame, require_room
from zerogap.formula.panel import Effect, Groupings, Parts
from zerogap.formula.terms import split_at
from zerogap.inference.covariance import (
    ClassicalFit,
    CovarianceOptions,
    classical_fit,
    with_covariance,
)
from zerogap.inference.observations import Observations, rows_of
from zerogap.inference.result import Inference
from zerogap.inference.summary import listed
from zerogap.inference.two_stage import Transformed, Variables
from zerogap.inference.within import WithinInference
from zerogap.least_squares.effects.absorb import ROUNDING, Absorber
from zerogap.least_squares.settings import LeastSquaresSettings

_DETERMINED = 1e-4  # `Panel.null` is of size one, so its sum in any other row is far larger.


@dataclass(frozen=True, kw_only=True, eq=False)
class Panel:
    """What a result needs besides its design and its inference, in order to predict and verify."""

    formula: str
    columns: Indices  # For each slope, its column of the design.
    effects: tuple[Effect, ...]
    values: Floats  # Of every level, one effect after another.
    null: Floats  # Other values, whose sum is zero in just the rows that the fit determines.
    instruments: Design | None = None  # Of the exogenous regressors and the instruments.
    freq_weights: str | None = None  # Its column.
    clusters: tuple[str, ...] = ()  # Their columns: a row that lacks one was not fitted.
    response: Floats | None = None  # Of the fitted rows, as given. A model file does not keep it.

    def _by_effect(self, values: Floats) -> list[Floats]:
        return np.split(values, np.cumsum([len(effect.levels) for effect in self.effects]))[:-1]

    def fixed_effects(self) -> dict[str, "pd.Series[float]"]:
        pairs = zip(self.effects, self._by_effect(self.values), strict=True)
        return {one.name: pd.Series(values, one.index(), copy=True) for one, values in pairs}

    def offsets(self, frame: Frame, complete: Array) -> Floats:
        """The sum of the effects in each complete row, or NaN where the fit does not tell it."""
        groupings, (total, null) = Groupings(frame), np.zeros((2, int(complete.sum())))
        parts = self._by_effect(self.values), self._by_effect(self.null)
        for effect, values, probe in zip(self.effects, *parts, strict=True):
            places = effect.positions(groupings)[complete]
            total += np.append(values, np.nan)[places]
            null += np.append(probe, np.nan)[places]
            is_given = np.all([groupings[name].codes >= 0 for name in effect.variables], axis=0)
            _warn_unpredicted(
                (places < 0) & is_given[complete], f"whose level of {effect.name} was not fitted"
            )
        is_open = np.abs(null) > _DETERMINED
        _warn_unpredicted(is_open, "whose levels no chain of fitted rows connects")
        return np.where(is_open, np.nan, total)


def _warn_unpredicted(rows: Array, reason: str) -> None:
    if count := int(rows.sum()):
        warnings.warn(f"No prediction for {count:,} row{'s' * (count > 1)} {reason}.", stacklevel=4)


class Stage(NamedTuple):
    inference: WithinInference
    design: Design
    block: Block
    panel: Panel
    classical: ClassicalFit


class _Sample:
    """The rows that can be fitted: complete, of positive weight, and not alone in a level."""

    def __init__(
        self, effects: Sequence[tuple[str, ...]], given: Observations, complete: Array
    ) -> None:
        self.kept, (weights, repeats) = complete.copy(), given.weights(complete)
        if weights is not None:
            self.kept[complete] = weights > 0
            repeats = rows_of(repeats, weights > 0)
        self.given, self.n_singletons = given, 0
        ways = [[given.groupings[name] for name in names] for names in effects]
        self.codes, levels = None, []
        if effects:
            self.codes = np.empty((len(effects), np.count_nonzero(self.kept)), np.int32)
            for own, out in zip(ways, self.codes, strict=True):
                levels.append(
                    intersection([rows_of(way.codes, self.kept) for way in own], out).labels
                )
            repeated = np.empty(0, np.intp) if repeats is None else np.flatnonzero(repeats > 1)
            stays = without_singletons(self.codes, list(map(len, levels)), repeated)
            if not stays.any():
                raise InputError(
                    "Every row is a singleton, alone in a level of "
                    f"{listed(['^'.join(names) for names in effects])}, so none is left to fit."
                )
            if not stays.all():
                self.n_singletons = int((~stays).sum())
                self.kept[self.kept.copy()] = stays
                self.codes = self.codes.compress(stays, axis=1)
                pairs = zip(levels, self.codes, strict=True)
                levels = [old[numbered(codes, codes).labels] for old, codes in pairs]
        self.effects = tuple(
            Effect.of(names, [way.labels for way in own], table)
            for names, own, table in zip(effects, ways, levels, strict=True)
        )
        self.sizes = tuple(map(len, levels))
        self.rows = given.block(None, np.empty(0), self.kept)

    def within(
        self, variables: Variables, n_jobs: int | None
    ) -> tuple[Transformed, Absorber | None]:
        absorber = None
        if self.codes is not None:
            absorber = Absorber(self.codes, self.sizes, self.rows.weights, n_jobs)
        return Transformed(variables, self.rows, absorber, n_jobs), absorber


def _columns(X: Matrix, places: Sequence[int], kept: Array) -> list[Floats]:
    if is_sparse(X):
        require_room(*X.shape)
        X = X.toarray(order="F")
    return [rows_of(X[:, place], kept) for place in places]


def _variables(designs: Sequence[Design], rows: Sequence[DesignRows], kept: Array) -> Variables:
    """From the structural design, and that of the instruments if there is one."""
    structural, names, own = designs[0], designs[0].feature_names, kept[rows[0].complete]
    values, endogenous = _columns(rows[0].X, range(len(names)), own), []
    if len(designs) > 1:
        exogenous = designs[1].feature_names
        endogenous = [place for place, name in enumerate(names) if name not in exogenous]
        if not endogenous:
            raise InputError("The formula has instruments, but no endogenous regressor for them.")
        outside = [place for place, name in enumerate(exogenous) if name not in names]
        values += _columns(rows[1].X, outside, kept[rows[1].complete])
        names += tuple(exogenous[place] for place in outside)
    y = np.array(rows[0].y) if own.all() else rows_of(rows[0].y, own)  # Never the caller's own.
    return Variables(
        [*names, structural.response],
        [*values, y],
        range(len(structural.feature_names)),
        endogenous,
        structural.has_intercept,
    )


def _with_effects(effects: Sequence[tuple[str, ...]], given: Observations) -> Array:
    usable = given.usable.copy()
    for name in dict.fromkeys(name for names in effects for name in names):
        usable &= given.groupings[name].codes >= 0
    return usable


def fit_panel(
    formula: str,
    parts: Parts,
    given: Observations,
    context: Mapping[str, Any] | None,
    errors: CovarianceOptions,
    n_jobs: int | None,
) -> tuple[Stage, list[Stage], Array]:
    """The fit, its first stages, and which of the frame's rows were fitted."""
    frame, usable = given.frame, _with_effects(parts.effects, given)
    if parts.reduced:  # Both designs are learnt from the rows that both can use.
        usable = learn(parts.reduced, frame, usable, context)[1].complete
    design, own = learn(parts.structural, frame, usable, context)
    designs, rows, complete = [design], [own], own.complete
    if parts.reduced:
        design, own = learn(parts.reduced, frame, complete, context)
        designs, rows = [*designs, design], [*rows, own]
    sample = _Sample(parts.effects, given, complete)
    given.groupings.release()
    variables = _variables(designs, rows, sample.kept)
    del rows, own
    fitter = _Fitter(formula, sample, variables, int((~complete).sum()), errors, n_jobs)
    within, first = fitter.within, []
    for place in variables.endogenous:
        name, block = variables.names[place], within.block(within.first_stage, place)
        design = replace(designs[1], response=name)
        stage = fitter.stage(design, block, within.first_stage, place)
        text = f"{name} ~{split_at(design.formula, '~')[1]}"
        first.append(stage._replace(panel=replace(stage.panel, formula=text)))
    block = within.second_block([one.inference.centred.residuals(one.block) for one in first])
    stage = fitter.stage(designs[0], block, within.second_stage, -1)
    if first:
        inference = stage.inference._with_first_stages([one.inference for one in first])
        panel = replace(stage.panel, instruments=designs[1])
        stage = Stage(inference, designs[0], block, panel, stage.classical)
    for note in stage.inference._column_notes():
        warnings.warn(note, stacklevel=4)
    if not (certificate := stage.inference.certificate).ok:
        warn_unproved(str(certificate))
    return stage, first, sample.kept


class _Fitter:
    """Fits the stages of one model."""

    def __init__(
        self,
        formula: str,
        sample: _Sample,
        variables: Variables,
        n_dropped: int,
        errors: CovarianceOptions,
        n_jobs: int | None,
    ) -> None:
        self._formula, self._sample, self._errors = formula, sample, errors
        self.within, self._absorber = sample.within(variables, n_jobs)
        self._settings = LeastSquaresSettings(
            fit_intercept=self.within.has_intercept, n_jobs=n_jobs
        )
        self._df_absorbed, self._n_dropped = 0, n_dropped
        if self._absorber:
            self._df_absorbed = self._absorber.rank()
            self._absorber.release()
        if variables.regressors and not self.within.second_stage and self._absorber:
            raise InputError(
                f"The model is not identified: the effects absorb {listed(self.within.absorbed)}, "
                "which leaves no regressor."
            )

    def stage(self, design: Design, block: Block, regressors: list[int], response: int) -> Stage:
        within, sample = self.within, self._sample
        names, y = within.named(regressors), within.variables.values[response]
        dataset = InMemory(block, self._settings.n_jobs)
        plain, basis = classical = classical_fit(dataset, self._settings, names, design.response)
        total = float(within.lengths[response]) ** 2
        values, level_norm, tests = np.empty(0), 0.0, None
        if self._absorber or plain.has_constant:
            total = _centred_squares(y, block.weights)
        if self._absorber:
            values, level_norm = self._effects(plain.model.coef, regressors, response, total)
        if response == -1 and within.variables.endogenous:
            tests = within.tests(plain.nobs, self._df_absorbed)
        meat = plain.meat * (math.nan if within.fits_exactly(regressors, response) else 1)
        inference = WithinInference(
            **vars(replace(plain, n_dropped=self._n_dropped, meat=meat)),
            effect_names=tuple(effect.name for effect in sample.effects),
            effect_sizes=sample.sizes,
            df_absorbed=self._df_absorbed,
            n_singletons=sample.n_singletons,
            absorbed_columns=within.absorbed,
            collinear_columns=within.collinear,
            total_squares=total,
            within_squares=float(within.lengths[response]) ** 2,
            level_norm=level_norm,
            instrument_tests=tests,
            effect_codes=sample.codes,
        )._with_classical_errors(plain)
        panel = Panel(
            formula=self._formula,
            columns=np.array(list(map(design.feature_names.index, names)), np.intp),
            effects=sample.effects,
            values=values,
            null=within.projection.null if within.projection else np.empty(0),
            freq_weights=sample.given.repeats_column,
            clusters=sample.given.cluster_columns,
            response=y,
        )
        inference = with_covariance(inference, basis, dataset, self._errors)
        return Stage(inference, design, block, panel, classical)

    def _effects(
        self, slopes: Floats, regressors: list[int], response: int, total: float
    ) -> tuple[Floats, float]:
        """The effects, and the certificate's figure for them, from the columns as given."""
        within, absorber, sample = self.within, self._absorber, self._sample
        assert absorber and within.projection and sample.codes is not None
        effects, given = within.projection.effects, within.variables.values
        values = _normalised(effects[response] - slopes @ effects[regressors], sample)
        residuals = _less(given[response], [given[place] for place in regressors], slopes)
        size = within.given_lengths[response] + np.abs(slopes) @ within.given_lengths[regressors]
        scale = _scale(total, size, self._settings.tolerance)
        distance = absorber.subtract(residuals, values)
        if distance > self._settings.tolerance * scale:  # Large slopes that cancel do this.
            correction = absorber.project([residuals]).effects[0]
            distance = absorber.subtract(residuals, correction)
            values = _normalised(values + correction, sample)
        return values, distance / scale


def _centred_squares(y: Floats, weights: Floats | None) -> float:
    """In pieces, since fresh memory for a long column costs more than the sum."""
    mean = y.mean() if weights is None else y @ weights / weights.sum()
    parts = (
        (y[span] - mean, None if weights is None else weights[span]) for span in spans(len(y), 1)
    )
    return sum(_length(*part) ** 2 for part in parts)


def _less(y: Floats, columns: Sequence[Floats], slopes: Floats) -> Floats:
    left = np.array(y, float)
    for column, slope in zip(columns, slopes, strict=True):
        left = daxpy(column, left, a=-slope)
    return left


def _scale(total_squares: float, size: float | Floats, tol: float) -> float:
    """The response's spread, and an allowance for rounding terms of that `size`."""
    return max(math.sqrt(total_squares) + float(size) * ROUNDING / tol, np.finfo(float).tiny.item())


def _normalised(values: Floats, sample: _Sample) -> Floats:
    """A later effect is zero at its lowest level in each component that it forms with the first."""
    assert sample.codes is not None
    first, *later = np.split(values, np.cumsum(sample.sizes))[:-1]
    for codes, own in zip(sample.codes[1:], later, strict=True):
        of_first, of_own = components(sample.codes[0], len(first), codes, len(own))
        first += own[of_first]
        own -= own[of_own]
    return values


def verify_panel(
    inference: Inference, design: Design, panel: Panel, given: Observations
) -> LeastSquaresCertificate:
    """Work out the residuals from the data, and see what the levels and the columns explain."""
    designs, settings = [design, *filter(None, [panel.instruments])], inference.model.settings
    effects = [effect.variables for effect in panel.effects]
    rows = [each.rows(given.frame, with_response=True, skip_unseen=True) for each in designs]
    complete = np.all([_with_effects(effects, given), *(own.complete for own in rows)], axis=0)
    if not complete.any():
        raise InputError("Every row of the table lacks a value that the model needs.")
    sample = _Sample(effects, given, complete)
    variables, theta = _variables(designs, rows, sample.kept), inference.model.theta
    *columns, y = variables.values
    columns, weights = [columns[place] for place in panel.columns], sample.rows.weights
    residuals = _less(y, columns, theta[1:]) - theta[0]
    for effect, values in zip(panel.effects, panel._by_effect(panel.values), strict=True):
        if ((places := effect.positions(given.groupings)[sample.kept]) < 0).any():
            raise InputError(f"The data have levels of {effect.name} that were not fitted.")
        residuals -= values[places]
    within, absorber = sample.within(
        variables._replace(values=[*variables.values[:-1], residuals]), settings.n_jobs
    )
    settings = replace(settings, fit_intercept=within.has_intercept)

    def fit(block: Block) -> Inference:
        return classical_fit(InMemory(block, settings.n_jobs), settings, None, "y")[0]

    blocks = (within.block(within.first_stage, place) for place in variables.endogenous)
    block = within.second_block([fit(first).centred.residuals(first) for first in blocks])
    refit = fit(block)
    moves = block.y - refit.centred.residuals(block)
    size = _length(y, weights) + np.abs(theta[1:]) @ within.given_lengths[panel.columns]
    scale = _scale(_centred_squares(y, weights), size, settings.tolerance)
    gradient = _length(moves, weights) / scale
    certificate = replace(
        refit.model.certificate,
        status="optimal" if gradient <= settings.tolerance else "stalled",
        gradient_norm=gradient,
    )
    if absorber is None:
        return certificate
    distance = absorber.subtract(residuals, np.zeros(sum(sample.sizes)))
    return with_levels(certificate, distance / scale, sum(sample.sizes))


def _length(values: Floats, weights: Floats | None) -> float:
    return math.sqrt(values @ (values if weights is None else weights * values))
