"""Columns with their effects taken out, and the least-squares problems that are made of them.

Which columns are absorbed, which repeat earlier ones and whether the instruments identify the model
is judged here, against the error that absorbing may have left in each column.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from zerogap.arrays import Floats
from zerogap.data.dataset import Block, InMemory
from zerogap.errors import InputError
from zerogap.inference.instruments import InstrumentTests, instrument_tests, remainder
from zerogap.inference.summary import listed
from zerogap.least_squares.effects.absorb import ROUNDING, Absorber
from zerogap.least_squares.factor import gram_factor, lengths, root_factor
from zerogap.linalg import cholesky

_ACCURACY = 1e-8  # Of a column's length within the effects: absorbing errs by far less.
_LEAST_PIVOT = 1e-3  # Of a column's length. With less, a Gram matrix has too few digits.


class Variables(NamedTuple):
    """The regressors, then any instruments that are not among them, then the response."""

    names: list[str]
    values: list[Floats]
    regressors: range
    endogenous: list[int]
    has_intercept: bool

    @property
    def exogenous(self) -> list[int]:
        return [place for place in self.regressors if place not in self.endogenous]

    @property
    def instruments(self) -> range:
        return range(len(self.regressors), len(self.names) - 1)


class Transformed:
    """`rows` gives the weights and the clusters. Columns are known by their places."""

    def __init__(
        self, variables: Variables, rows: Block, absorber: Absorber | None, n_jobs: int | None
    ) -> None:
        self.variables, self._rows = variables, rows
        self.projection = absorber and absorber.project(variables.values, variables.names)
        self._values = self.projection.residuals if self.projection else np.array(variables.values)
        self.has_intercept = variables.has_intercept and absorber is None
        whole = _root(replace(rows, X=self._values[:-1].T, y=self._values[-1]), n_jobs)
        self._root = whole[1:] if self.has_intercept or absorber else whole
        self.lengths = lengths(self._root)
        self.given_lengths = self.projection.lengths if self.projection else lengths(whole)
        self._errors = _ACCURACY * self.lengths + ROUNDING * self.given_lengths
        is_absorbed = self.lengths <= self._errors
        if absorber and is_absorbed[-1]:
            self._values[-1], self.lengths[-1] = 0, 0
        exogenous, endogenous = variables.exogenous, variables.endogenous
        candidates = [*exogenous, *variables.instruments]
        self.first_stage = self._independent(self._root, candidates)
        self.exogenous = [place for place in self.first_stage if place in exogenous]
        self.instruments = self.first_stage[len(self.exogenous) :]
        self.second_stage = [*endogenous, *self.exogenous]
        dropped = [place for place in candidates if place not in self.first_stage]
        self.absorbed = self.named([at for at in dropped if absorber and is_absorbed[at]])
        self.collinear = tuple(name for name in self.named(dropped) if name not in self.absorbed)
        if endogenous:
            self._require_identified(bool(absorber))

    def named(self, places: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.variables.names[place] for place in places)

    def _independent(self, root: Floats, candidates: Sequence[int]) -> list[int]:
        """Those that earlier ones do not explain, to within the errors of all that take part."""
        basis, inverse = np.empty((len(candidates), len(root))), np.zeros((len(candidates),) * 2)
        kept: list[int] = []
        for place in candidates:
            rank, left, along = len(kept), root[:, place], np.zeros(len(kept))
            for _ in range(2):  # Gram and Schmidt's method is stable if done twice.
                step = basis[:rank] @ left
                left, along = left - step @ basis[:rank], along + step
            coefficients, length = inverse[:rank, :rank] @ along, math.hypot(*left)
            if length > self._errors[place] + np.abs(coefficients) @ self._errors[kept]:
                basis[rank], inverse[: rank + 1, rank] = (
                    left / length,
                    np.append(-coefficients, 1) / length,
                )
                kept.append(place)
        return kept

    def _require_identified(self, has_effects: bool) -> None:
        endogenous, root = self.variables.endogenous, self._root
        every, others = [*self.exogenous, *endogenous], "the other regressors"
        others += " and the effects" if has_effects else ""
        if lost := sorted(set(every) - set(self._independent(root, every))):
            cause = f"{others} leave no variation in {listed(self.named(lost))}"
        elif len(self.instruments) < len(endogenous):
            cause = (
                f"it has {len(endogenous)} endogenous regressor(s) and only "
                f"{len(self.instruments)} instrument(s)"
            )
            if idle := [at for at in self.variables.instruments if at not in self.instruments]:
                cause += f", since {listed(self.named(idle))} add(s) nothing to {others}"
        else:
            fitted = root - remainder(root, root[:, self.first_stage])
            if not (lost := sorted(set(every) - set(self._independent(fitted, every)))):
                return
            cause = f"the instruments explain nothing of {listed(self.named(lost))} beyond {others}"
        raise InputError(f"The model is not identified: {cause}.")

    def fits_exactly(self, regressors: list[int], response: int) -> bool:
        place = response % len(self.lengths)
        return place not in self._independent(self._root, [*regressors, place])

    def block(self, regressors: list[int], response: int) -> Block:
        is_run = regressors == list(range(len(regressors)))  # Then nothing need be copied.
        X = self._values[: len(regressors)] if is_run else self._values[regressors]
        return replace(self._rows, X=X.T, y=self._values[response])

    def second_block(self, first_residuals: Sequence[Floats]) -> Block:
        """X̂ and X̂β + e, given the residuals of each endogenous regressor's first stage."""
        if not first_residuals:
            return self.block(self.second_stage, -1)
        regressors = self._root[:, self.second_stage]
        fitted = regressors - remainder(regressors, self._root[:, self.first_stage])
        basis, triangle = np.linalg.qr(fitted)
        slopes = np.linalg.solve(triangle, basis.T @ self._root[:, -1])
        X, y = self._values[self.second_stage], self._values[-1].copy()
        for column, residuals, slope in zip(X, first_residuals, slopes, strict=False):
            column -= residuals
            y -= slope * residuals
        return replace(self._rows, X=X.T, y=y)

    def tests(self, nobs: float, n_absorbed: int) -> InstrumentTests:
        endogenous, root = self.variables.endogenous, self._root
        parts = (root[:, places] for places in (self.exogenous, self.instruments, endogenous))
        names = self.named(endogenous), self.named(self.instruments)
        exogenous, instruments, regressors = parts
        n_absorbed += self.has_intercept
        return instrument_tests(
            exogenous, instruments, regressors, root[:, -1], names, nobs, n_absorbed
        )


def _root(block: Block, n_jobs: int | None) -> Floats:
    """The coordinates of [X, y] in an orthonormal basis whose first vector is the constant."""
    dataset = InMemory(block, n_jobs)
    factor = gram_factor(dataset)
    triangle = cholesky.factor(factor.matrix) if factor.in_range else None
    if triangle is not None and (triangle.diagonal() > _LEAST_PIVOT * factor.norms).all():
        factor = replace(factor, matrix=triangle, is_root=True)
    else:
        factor = root_factor(dataset)
    return factor.about(np.zeros_like(factor.shift)).matrix[:, 1:]
