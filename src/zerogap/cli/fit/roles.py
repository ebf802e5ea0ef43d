"""What each column of the table is for, and what is learnt about it before the fit."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from zerogap.cli.fit.options import Columns, Errors, Request
from zerogap.errors import InputError
from zerogap.tables.batch import listing
from zerogap.tables.dataset import ParsedBatches
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.kinds import Kind
from zerogap.tables.options import Conventions
from zerogap.tables.profile import Preprocessing, Profile, Survey
from zerogap.tables.reader import TableReader
from zerogap.tables.recipe import Recipe
from zerogap.tables.selection import FeatureSelection, choose_features, spelt
from zerogap.tables.source import Source

MOST_CLASSES = 2000  # They make two million pairs.
FEW_CLASSES = 20  # So few whole numbers may well be classes.
_CATEGORY = re.compile(r"""(C|factor)\(\s*(`[^`]+`|Q\([^)]+\)|[\w.]+)\s*[,)]""")
_TELLS_APART = re.compile(r"\b(C|factor)\(|[=!]=|//|%")


@dataclass(frozen=True)
class Roles:
    """The columns by the table's own spelling."""

    selection: FeatureSelection
    target: str | None
    weights: str | None
    freq_weights: str | None
    clusters: tuple[str, ...]
    kinds: dict[str, Kind]  # Of every column that is read.
    missing: tuple[str, ...]
    spellings: tuple[str, ...]  # Of a target of numbers, such as +1 and 2.0.
    conventions: Conventions  # Complete once the rows have been read.
    has_amounts: bool = False  # Whether the first rows show the target to have over two numbers.

    def profile(self, rows: Iterable[pl.DataFrame], impute: bool, moments: bool) -> Profile:
        required = {self.weights, self.freq_weights, *self.clusters}
        survey = Survey(
            kinds=self.kinds,
            target=self.target,
            weights=[self.weights, self.freq_weights],
            texts=self.selection.texts,
            optional=set(self.selection.features) - required if impute else (),
            moments=moments,
        )
        return Profile(rows, survey)

    def target_values(self, profile: Profile, keep_case: bool) -> list[Any]:
        """The distinct ones, if there are not too many for `Profile` to count."""
        if self.target is None:
            return []
        levels = profile.column(self.target, Preprocessing(keep_case=keep_case)).levels
        return list(levels or sorted(profile.values[self.target]))

    def recipe(self, profile: Profile, how: Preprocessing, classifies: bool) -> Recipe:
        """Everything that is learnt from the rows before the fit itself."""
        encoding = profile.encoding(self.selection.features, how)
        as_it_is = Preprocessing(keep_case=how.keep_case)
        target = profile.column(self.target, as_it_is) if self.target else None
        spellings = self.spellings if classifies else ()
        return replace(self.recipe_with(encoding, target), spellings=spellings)

    def recipe_with(self, encoding: Encoding, target: Column | None = None) -> Recipe:
        return Recipe(
            encoding=encoding,
            target=target,
            weights=self.weights,
            freq_weights=self.freq_weights,
            clusters=self.clusters,
            missing=self.missing,
            conventions=self.conventions,
        )


def read_table(source: Source, request: Request, budget: float) -> tuple[Roles, ParsedBatches]:
    columns, options = request.columns, request.reading
    expected = [name for name in (columns.target, *(columns.features or ())) if name]
    if columns.formula:
        from zerogap.tables.formula import mentioned

        expected += mentioned(columns.formula)
    table = TableReader(source, options, expected)
    _require_target(table, request)
    roles = _roles(table, request)

    def reread() -> Iterator[pl.DataFrame]:
        return TableReader(source, options, expected).rows(roles.kinds)

    return roles, ParsedBatches(
        table.rows(roles.kinds), reread, budget if source.repeatable else np.inf
    )


def _require_target(table: TableReader, request: Request) -> None:
    if (spec := request.spec) is not None and not spec.needs_targets:
        if request.columns.target:
            raise InputError(f"{spec.name} has no target. Leave that column out with --exclude.")
    elif not (request.columns.target or request.columns.formula):
        columns = listing(table.first.header)
        raise InputError(f"Name the column to predict with --target: one of {columns}.")


def _roles(table: TableReader, request: Request) -> Roles:
    columns = request.columns
    target, weights, repeats = (
        None if name is None else table.first.spelt(name)
        for name in (columns.target, columns.weights, columns.freq_weights)
    )
    clusters = tuple(spelt(table, request.errors.cluster or ()))
    if target in spelt(table, columns.features or ()):
        raise InputError(f"The target {target!r} cannot also be one of the --features.")
    selection = choose_features(
        table,
        [name for name in (target, weights, repeats, *clusters) if name],
        columns.features or (),
        columns.exclude or (),
        columns.categorical or (),
        _texts(request),
    )
    if columns.formula:
        selection = _formula_selection(table, columns, selection)
    kinds: dict[str, Kind] = dict.fromkeys(clusters, "category")
    kinds |= dict.fromkeys(filter(None, (weights, repeats)), "number")
    if target:
        kinds[target] = _target_kind(table, target, request)
    kinds |= selection.features
    for name in clusters:
        if kinds[name] == "number" and table.holds_long_integers(name):
            raise _too_long(name, "tell the clusters apart")
    for name in [name for name, kind in kinds.items() if kind == "category"]:
        if name in (weights, repeats):
            raise InputError(f"Column {name!r} cannot be both a category and the weights.")
        table.require_clear_levels(name)
    spellings = _spellings(table.first[target]) if target and kinds[target] == "number" else ()
    if (layouts := table.conventions.layouts) and target:
        layouts.append([name for name in layouts[0] if name != target])
    numbers = table.first.plain_numbers(target) if target and kinds[target] == "number" else None
    has_amounts = numbers is not None and numbers.drop_nulls().n_unique() > 2
    return Roles(
        selection=selection,
        target=target,
        weights=weights,
        freq_weights=repeats,
        clusters=clusters,
        kinds=kinds,
        missing=table.missing,
        spellings=spellings,
        conventions=table.conventions,
        has_amounts=has_amounts,
    )


def _texts(request: Request) -> tuple[str, ...] | None:
    """The columns named as free text, or None where the model can use none."""
    columns, has_errors = request.columns, request.spec is not None and request.spec.standard_errors
    if not (has_errors or columns.formula or request.errors != Errors()):
        return columns.text or ()
    if columns.text:
        raise InputError(
            "--text gives more features than least squares or a formula can determine. "
            "Try --model ridge or linear-svr."
        )
    return None


def _formula_selection(
    table: TableReader, columns: Columns, usable: FeatureSelection
) -> FeatureSelection:
    """Every column that the formula reads, on either side."""
    from zerogap.tables.formula import columns_of

    formula, others = columns.formula or "", list(usable.features)
    names = columns_of(formula, table.first, others)
    categorical = spelt(table, columns.categorical or ())
    categorical += _long_categories(table, formula, others, categorical)
    kinds = [("category" if table.first.spelt(n) in categorical else table.kind(n)) for n in names]
    return FeatureSelection(
        {n: kind or "number" for n, kind in zip(names, kinds, strict=True)}, {}, {}
    )


def _long_categories(
    table: TableReader, formula: str, others: list[str], text: list[str]
) -> list[str]:
    """The columns of long ids that are in C(...). They are read as text, which rounds nothing."""
    from zerogap.formula.terms import parse
    from zerogap.tables.formula import mentioned

    found = []
    for label in dict.fromkeys(label for term in parse(formula, others)[1] for label in term):
        if label in table.first or not _TELLS_APART.search(label):
            continue
        for name in mentioned(label):
            if name in table.first and name not in text and table.holds_long_integers(name):
                if not _CATEGORY.match(label):
                    raise _too_long(name, f"work out {label!r}")
                found.append(table.first.spelt(name))
    return found


def _too_long(name: str, purpose: str) -> InputError:
    return InputError(
        f"Column {name!r} holds whole numbers beyond 2**53, which are rounded as amounts, and then "
        f"cannot serve to {purpose}. Use the column only as a category: see --categorical."
    )


def _target_kind(table: TableReader, target: str, request: Request) -> Kind:
    if target in spelt(table, request.columns.categorical or ()):
        return "category"
    cells, asked = table.first[target], request.spec
    may_classify = asked is None or asked.classifies
    kind = table.kind(target, codes=may_classify)
    if kind == "date" and table.first.plain_numbers(target) is None:
        raise InputError(f"The target {target!r} holds dates, which no model here predicts.")
    if kind == "category" or (may_classify and _are_grades(table, target)):
        return "category"
    may_be_classes = asked.classifies if asked else cells.n_unique() <= FEW_CLASSES
    return "category" if may_be_classes and table.holds_long_integers(target) else "number"


def _are_grades(table: TableReader, target: str) -> bool:
    """A few values such as `3 stars`, which recur."""
    cells = table.first[target]
    return bool(table.unit(target)) and cells.n_unique() <= min(FEW_CLASSES, len(cells) // 3)


def _spellings(cells: pl.Series) -> tuple[str, ...]:
    """The commonest way in which each number is written, if they are few enough to be classes."""
    if cells.dtype != pl.String or cells.n_unique() > MOST_CLASSES:
        return ()
    counts = cells.str.strip_chars().alias("text").value_counts().sort("count", "text")
    values = counts["text"].cast(pl.Float64, strict=False).fill_nan(None)
    by_value = dict(zip(values, counts["text"], strict=True))
    return tuple(sorted(text for value, text in by_value.items() if value is not None))
