"""The formulas of fixest, ``y ~ x | unit + year | d ~ z``, and the levels of their effects.

After the regressors come the absorbed effects, and then the endogenous regressors with their
instruments. Either of those parts may be absent.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from zerogap.arrays import Array
from zerogap.data.groups import Groups, intersection, numbered
from zerogap.data.validation import EXACT_IN_FLOATS
from zerogap.errors import InputError
from zerogap.formula.frames import Frame, Values, plain_level
from zerogap.formula.operators import Days
from zerogap.formula.terms import parse, split_at

_VARIABLE = re.compile(r"(?:(?:C|factor)\(\s*)?(?:`([^`]+)`|([\w.]+))(?:\s*\))?")
_MANY_ROWS = 4096
_GRAMMAR = "'y ~ x | unit + year | d ~ z', where the effects or the instruments may be left out"


class Parts(NamedTuple):
    structural: str  # The response on the endogenous and the other regressors.
    effects: tuple[tuple[str, ...], ...]  # The columns that each one crosses.
    reduced: str | None  # The response on the other regressors and the instruments.


def parts_of(formula: str) -> Parts | None:
    """None for an ordinary formula."""
    if not isinstance(formula, str) or "|" not in formula:
        return None
    first, *rest = (part.strip() for part in split_at(formula, "|"))
    if not rest or len(sides := split_at(first, "~")) != 2:
        return None
    instrumented = split_at(rest.pop(), "~") if len(split_at(rest[-1], "~")) > 1 else None
    if len(rest) > 1 or not all(part.strip() for part in (*sides, *rest, *(instrumented or ()))):
        raise InputError(f"A formula has the form {_GRAMMAR}; got {formula!r}.")
    terms = split_at(rest[0], "+") if rest and rest[0] not in ("0", "1") else []
    effects = tuple({frozenset(names): names for names in map(variables_of, terms)}.values())
    response, others = sides
    if instrumented is None:
        _require_no_dot(first, formula)
        return Parts(first, effects, None)
    if len(instrumented) != 2:
        raise InputError(f"A formula has the form {_GRAMMAR}; got {formula!r}.")
    endogenous, instruments = (side.strip() for side in instrumented)
    structural = f"{response}~ {endogenous} + {others.strip()}"
    reduced = f"{first} + {instruments}"
    for text in structural, reduced:
        _require_no_dot(text, formula)
    exogenous = set(map(frozenset, parse(reduced, []).terms))
    for term in filter(None, parse(f"{response}~ {endogenous}", []).terms):
        if frozenset(term) in exogenous:
            raise InputError(
                f"{':'.join(term)} is endogenous, so it cannot also be among the other regressors "
                "or the instruments."
            )
    return Parts(structural, effects, reduced)


def _require_no_dot(text: str, formula: str) -> None:
    if ("\0",) in parse(text, ["\0"]).terms:
        raise InputError(
            f"With effects or instruments, name the regressors: no '.' in {formula!r}."
        )


def variables_of(term: str) -> tuple[str, ...]:
    """The columns of an effect such as ``region^year``."""
    names = []
    for piece in split_at(term, "^"):
        if (match := _VARIABLE.fullmatch(piece.strip())) is None:
            raise InputError(
                f"Cannot absorb {term.strip()!r}: an effect is a column, or columns joined by ^, "
                "as in region^year. For a slope in each level, put C(unit):x among the regressors."
            )
        names.append(match[1] or match[2])
    return tuple(dict.fromkeys(names))


def groups_of(values: Values) -> Groups:
    """Their labels are numbers or text, whatever type held them."""
    if isinstance(values, pd.Categorical):
        labels = values.categories
        if labels.dtype.kind in "biuf" or labels.inferred_type == "string":
            return Groups(values.codes.astype(np.int32), labels.to_numpy())
        plain = [plain_level(label) for label in labels]
        texts = [str(label) if isinstance(label, tuple) else label for label in plain]
        return Groups(values.codes.astype(np.int32), np.array(texts, object))
    if values.dtype == float and len(values) and np.abs(values).max() < EXACT_IN_FLOATS:
        whole = values.astype(np.int64)
        return numbered(whole if (whole == values).all() else values)
    return numbered(values)


class Groupings:
    """The columns of a frame as groups, each numbered once."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._known = frame, dict[str, Groups]()

    def __getitem__(self, name: str) -> Groups:
        if name not in self._known:
            frame, rows = self._distinct(name)
            codes, labels = groups_of(values := frame[name])
            is_date = values.dtype == float and (zone := frame.zone(name)) is not None
            if is_date:
                labels = np.asarray(Days(labels.astype(float), zone or "").as_categories(), object)
            self._known[name] = Groups(codes if rows is None else codes.take(rows), labels)
        return self._known[name]

    def _distinct(self, name: str) -> tuple[Frame, Array | None]:
        """A column of Python's objects as its distinct ones, with each row's place among them.

        Readers make one object of each text, and addresses are far quicker to compare than texts.
        """
        frame = self._frame
        is_pandas = isinstance(frame.native, pd.DataFrame) and frame.names.count(name) == 1
        if not is_pandas or len(frame) < _MANY_ROWS or frame.native[name].dtype != object:
            return frame, None
        objects = frame.native[name].to_numpy()
        rows, addresses = pd.factorize(
            np.frombuffer(objects.tobytes(), np.intp), size_hint=_MANY_ROWS
        )
        examples = np.empty(len(addresses), np.intp)
        examples[rows] = np.arange(len(rows))
        return Frame({name: pd.Series(objects[examples], dtype=object)}), rows

    def release(self) -> None:
        """Free the codes' memory. They are worked out again if they are asked for."""
        self._known.clear()

    def codes(self, term: str) -> Array:
        """Of a column, or of several joined by ^. A row that lacks any of them gets -1."""
        if term in self._frame.names or "^" not in term:
            return self[term].codes
        ways = [self[name].codes + 1 for name in variables_of(term)]
        return np.where(np.all(ways, axis=0), intersection(ways).codes, -1)


@dataclass(frozen=True, eq=False)
class Effect:
    """The levels of an absorbed effect."""

    variables: tuple[str, ...]
    labels: tuple[Array, ...]  # For each variable, the values that it takes.
    levels: Array  # (levels, variables): positions among those.

    @classmethod
    def of(cls, variables: Sequence[str], labels: Sequence[Array], levels: Array) -> "Effect":
        """Without the labels that no level has."""
        if len(variables) == 1:
            return cls(
                tuple(variables), (labels[0][levels[:, 0]],), np.arange(len(levels))[:, None]
            )
        used = [numbered(column) for column in levels.T]
        kept = tuple(every[own.labels] for every, own in zip(labels, used, strict=True))
        return cls(tuple(variables), kept, np.column_stack([own.codes for own in used]))

    @property
    def name(self) -> str:
        return "^".join(self.variables)

    def index(self) -> pd.Index:
        columns = [labels[own] for labels, own in zip(self.labels, self.levels.T, strict=True)]
        if len(columns) == 1:
            return cast(pd.Index, pd.Index(columns[0], name=self.name))
        return pd.MultiIndex.from_arrays(columns, names=self.variables)

    def positions(self, groupings: Groupings) -> Array:
        """Each row's level, or -1 if it lacks one or has one that was not fitted."""
        ways = []
        for name, labels, own in zip(self.variables, self.labels, self.levels.T, strict=True):
            codes, found = groupings[name]
            places = pd.Index(labels, dtype=object).get_indexer(pd.Index(found, dtype=object))
            ways.append(np.append(own, np.append(places, -1)[codes]) + 1)
        joint, combinations = intersection(ways)
        level_of = np.full(len(combinations), -1)
        level_of[joint[: len(self.levels)]] = np.arange(len(self.levels))
        return level_of[joint[len(self.levels) :]]
