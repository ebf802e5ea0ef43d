"""Average slopes and contrasts of a formula's predictions, as in R's marginaleffects.

A prediction is linear in the coefficients, so its average change is gᵀθ, where g is the average
change in the rows of the design. The delta method's variance gᵀVg is then exact.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from zerogap.arrays import Floats, Matrix
from zerogap.data.products import dense
from zerogap.errors import InputError
from zerogap.formula.expressions import PANEL
from zerogap.formula.frames import Frame, is_missing, plain_level
from zerogap.formula.terms import columns_in
from zerogap.inference.summary import listed

if TYPE_CHECKING:
    from zerogap.inference.ols import OlsResult

_STEP = 2.0**-14  # Of a variable's spread, or of its distance from zero if that is less.
_JUMP = 1e-3  # A smooth term's difference quotient changes far less when the step is halved.
_CODED = re.compile(r"(C|factor)\(\s*(`[^`]+`|Q\([^)]+\)|[\w.]+)\s*[,)]")
_COLUMNS = ["estimate", "std_err", "tvalue", "pvalue", "lower", "upper"]

Change = tuple[str, str, Floats]  # A variable, what was changed, and g for each group of rows.


class Averages:
    """Of the design's rows, when the data's columns are set to other values."""

    def __init__(
        self, result: "OlsResult", data: Any, at: Mapping[str, Any] | None, by: str | None
    ) -> None:
        self._result, self._design, self._by = result, result.design, by
        frame = result._frame if data is None else Frame(data)
        self._frame = frame
        self._table = pd.DataFrame(
            {name: self._series(name).array for name in self._design.columns}, frame.index
        )
        if data is None:
            block, counts = result.block, np.zeros(len(frame))
            repeats = 1 if block.repeats is None else block.repeats
            counts[result.kept] = repeats * (1 if block.weights is None else block.weights > 0)
        else:
            counts = self._design.rows(frame).complete.astype(float)
        for name, value in (at or {}).items():
            self._table = self._with(self.known(name), value)
        groups = pd.Categorical(np.zeros(len(frame)) if by is None else self._series(by))
        self._rows = np.flatnonzero((counts > 0) & (groups.codes >= 0))
        if not len(self._rows):
            raise InputError("No row has all the values that the formula needs.")
        groups, counts = groups[self._rows].remove_unused_categories(), counts[self._rows]
        shares = counts / np.bincount(groups.codes, counts)[groups.codes]
        self._groups = groups.categories
        self._means = csr_array((shares, (groups.codes, np.arange(len(shares)))))

    def _series(self, name: str) -> Any:
        self._frame[name]  # It names the columns if this is not among them.
        return self._frame.series(name)

    def known(self, name: str) -> str:
        if name not in self._design.columns:
            raise InputError(
                f"{name!r} is not a variable of the regressors: {listed(self._design.columns)}."
            )
        return name

    def variables(self) -> list[str]:
        """All but those that only place the rows for a lag, and the response."""
        others = {*self._design.state.get(PANEL, {}).values(), *self._design.response_columns}
        return [
            name
            for name in self._design.columns
            if name in self._labels() or (name not in others and self._labels(name))
        ]

    def _labels(self, name: str | None = None) -> set[str]:
        """The factors, or those that read that variable other than as a time or a unit."""
        labels = {label for term in self._design.terms for product in term for label, _ in product}
        return {
            label
            for label in labels
            if name in (None, label)
            or columns_in(re.sub(r"\b(time|unit)=[^,)]+", "", label), [name])
        }

    def _is_lagged(self, name: str) -> bool:
        return any("lag(" in label for label in self._labels(name))

    def _with(self, name: str, values: Any) -> pd.DataFrame:
        if np.ndim(values) and not isinstance(values, np.ndarray):
            raise InputError(f"Give one value for {name}; got {values!r}.")
        table = self._table.copy(deep=False)
        table[name] = values
        return table

    def _matrix(self, name: str, values: Any) -> Matrix:
        X, _, complete = self._design.rows(self._with(name, values))
        if not complete[self._rows].all():
            raise InputError(f"The formula has no value for some rows once {name} is changed.")
        return X if len(self._rows) == X.shape[0] else X[complete.cumsum()[self._rows] - 1]

    def changes(self, name: str) -> Iterator[Change]:
        """A slope for an amount, and contrasts for a category or an indicator."""
        if self._levels(name) is None:
            yield name, "dY/dX", self._slope(name)
        else:
            yield from self.contrasts(name, None, False)

    def contrasts(
        self, name: str, values: Sequence[Any] | None, pairwise: bool
    ) -> Iterator[Change]:
        if values is None and (values := self._levels(name)) is None:
            raise InputError(f"{name} is an amount, so give the values to compare.")
        means = [dense(self._means @ self._matrix(name, value)) for value in values]
        for low, high in combinations(range(len(values)), 2):
            if pairwise or low == 0:
                change = f"{plain_level(values[high])} - {plain_level(values[low])}"
                yield name, change, means[high] - means[low]

    def _levels(self, name: str) -> list[Any] | None:
        """Those that were fitted, or None for an amount."""
        for label in sorted(self._labels(name) & self._design.levels.keys()):
            if label == name or _CODED.match(label):
                return self._design.levels[label]
        fitted = self._result.frame  # A model file has none, which leaves the given rows to tell.
        frame, rows = (self._frame, self._rows) if fitted is None else (fitted, self._result.kept)
        if frame.is_boolean(name):
            return [False, True]
        if isinstance(values := frame[name][rows], pd.Categorical):
            return list(values.remove_unused_categories().categories)
        values = values[~is_missing(values)]  # A row may lack its own value, and have its lag.
        return [0, 1] if len(values) and np.isin(values, (0, 1)).all() and np.ptp(values) else None

    def _slope(self, name: str) -> Floats:
        """Central differences with two steps, extrapolated to none as by Richardson."""
        values = np.asarray(Frame(self._table)[name], float)
        step, low, high = self._step(name, values), -np.inf, np.inf
        for call, state in self._design.state.items():
            if columns_in(call, [name]) and call.startswith("bs("):  # It ends at its outer knots.
                low, high = self._spline_ends(name, call, state)

        def quotient(step: float) -> Floats:
            above, below = (np.clip(values + shift, low, high) for shift in (step, -step))
            rise = self._matrix(name, above) - self._matrix(name, below)
            run = np.nan_to_num((above - below)[self._rows], nan=2 * step)  # Only its lag is known.
            return dense(self._means.multiply(1 / run).tocsr() @ rise)

        coarse, fine = quotient(step), quotient(step / 2)
        rounding = np.abs(dense(self._means @ abs(self._matrix(name, values)))) * 1e-12 / step
        if (np.abs(fine - coarse) > _JUMP * np.abs(coarse) + rounding).any():
            raise InputError(
                f"The prediction jumps as {name} changes, so it has no slope. Compare two values, "
                f"as in contrasts({name!r}, [low, high])."
            )
        return (4 * fine - coarse) / 3

    def _step(self, name: str, values: Floats) -> float:
        """A power of two, so that adding it rounds nothing."""
        sizes = [np.nanstd(np.asarray(self._frame[name], float))]
        values = values[~np.isnan(values)] if self._is_lagged(name) else values[self._rows]
        if values.min() > 0 or values.max() < 0:  # A logarithm may have its pole at zero.
            sizes.append(np.abs(values).min())
        return float(_STEP * 2 ** np.floor(np.log2(min(filter(None, sizes), default=1))))

    def _spline_ends(self, name: str, call: str, state: Mapping[str, Any]) -> tuple[float, float]:
        if self._is_lagged(name):
            raise InputError(f"A lagged B-spline has no slope here. Use contrasts({name!r}, ...).")
        if re.match(rf"bs\({re.escape(name)}[,)]", call):
            return state["lower_bound"], state["upper_bound"]
        values = np.asarray(self._frame[name], float)[self._rows]
        return values.min(), values.max()

    def table(self, changes: Sequence[Change], alpha: float) -> pd.DataFrame:
        """NaN for a change that the data do not determine, or that the effects absorb."""
        if not changes:
            raise InputError("The formula has no variable that changes.")
        fit, panel = self._result.inference, self._result.panel
        names, labels = (
            np.repeat([one[at] for one in changes], len(self._groups)) for at in (0, 1)
        )
        slopes = np.vstack([rows for _, _, rows in changes])
        is_known = np.ones(len(slopes), bool)
        if panel is not None:
            is_known &= ~np.delete(slopes, panel.columns, axis=1).any(axis=1)
            is_known &= ~np.isin(names, [name for one in panel.effects for name in one.variables])
            slopes = slopes[:, panel.columns]
        if fit.null.size:
            is_known &= fit._is_estimable(np.zeros((len(slopes), 1)), slopes)
        figures = np.full((len(slopes), len(_COLUMNS)), np.nan)
        if is_known.any():
            test = fit.t_test(
                np.pad(slopes[is_known], [(0, 0), (len(fit.names) - slopes.shape[1], 0)])
            )
            parts = test.effect, test.sd, test.tvalue, test.pvalue, test.conf_int(alpha)
            figures[is_known] = np.column_stack(parts)
        table = pd.DataFrame(figures, names.tolist(), _COLUMNS)
        table.insert(0, "contrast", labels)
        if self._by is not None:
            table.insert(1, self._by, list(self._groups) * len(changes), allow_duplicates=True)
        return table
