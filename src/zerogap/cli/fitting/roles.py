"""What each column of the table is for, and what is learnt about it before the fit."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from zerogap.cli.fitting.catalogue import MODELS, Model, model_named
from zerogap.cli.fitting.options import Columns, Request
from zerogap.errors import InputError
from zerogap.io.tables.batch import listing
from zerogap.io.tables.dataset import ParsedRows
from zerogap.io.tables.encoding import Column, Encoding
from zerogap.io.tables.learning import Profile, learn_encoding
from zerogap.io.tables.recipe import Recipe
from zerogap.io.tables.selection import Selection, select_features, spelt
from zerogap.io.tables.source import Source
from zerogap.io.tables.table import Kind, Table


@dataclass(frozen=True)
class Roles:
    """The columns by the table's own spelling."""

    selection: Selection
    target: str | None
    weights: str | None
    freq_weights: str | None
    clusters: tuple[str, ...]
    kinds: dict[str, Kind]  # Of every column that is read.
    missing: tuple[str, ...]

    def profile(self, rows: Iterable[pl.DataFrame]) -> Profile:
        return Profile(rows, self.kinds, self.target, [self.weights, self.freq_weights])

    def target_values(self, profile: Profile, keep_case: bool) -> list[Any]:
        """The distinct ones, if there are not too many for `Profile` to count."""
        if self.target is None:
            return []
        levels = profile.column(self.target, keep_case=keep_case).levels
        return list(levels or sorted(profile.values[self.target]))

    def recipe(self, profile: Profile, model: Model, settings: Any, columns: Columns) -> Recipe:
        """Everything that is learnt from the rows before the fit itself."""
        scales = model.is_svm and settings.kernel != "precomputed"
        encoding = learn_encoding(
            profile,
            self.selection.features,
            standardise=scales if columns.standardise is None else columns.standardise,
            baselines=model.name == "least-squares",
            intercept=settings.fit_intercept,
            keep_case=columns.keep_case,
        )
        target = profile.column(self.target, keep_case=columns.keep_case) if self.target else None
        return self.recipe_with(encoding, target)

    def recipe_with(self, encoding: Encoding, target: Column | None = None) -> Recipe:
        return Recipe(
            encoding=encoding,
            target=target,
            weights=self.weights,
            freq_weights=self.freq_weights,
            clusters=self.clusters,
            missing=self.missing,
        )


def read_table(source: Source, request: Request, budget: float) -> tuple[Roles, ParsedRows]:
    columns, options = request.columns, request.reading
    expected = [name for name in (columns.target, *(columns.features or ())) if name]
    if columns.formula:
        from zerogap.io.tables.formula import mentioned

        expected += mentioned(columns.formula)
    table = Table(source, options, expected)
    _require_target(table, request)
    roles = _roles(table, columns, request.errors.cluster or ())

    def reread() -> Iterator[pl.DataFrame]:
        return Table(source, options, expected).rows(roles.kinds)

    return roles, ParsedRows(
        table.rows(roles.kinds), reread, budget if source.repeatable else np.inf
    )


def _require_target(table: Table, request: Request) -> None:
    needs_none = model_named(request.model) is MODELS["one-class"]
    if needs_none and request.columns.target:
        raise InputError("one-class has no target. Leave that column out with --exclude.")
    if not (needs_none or request.columns.target or request.columns.formula):
        columns = listing(table.first.header)
        raise InputError(f"Name the column to predict with --target: one of {columns}.")


def _roles(table: Table, columns: Columns, clusters: tuple[str, ...]) -> Roles:
    target, weights, repeats = (
        None if name is None else table.first.header[table.first.position(name)]
        for name in (columns.target, columns.weights, columns.freq_weights)
    )
    clusters = tuple(spelt(table, clusters))
    if len(clusters) > 2:
        raise InputError(f"--cluster takes one or two columns, not {len(clusters)}.")
    if target in spelt(table, columns.features or ()):
        raise InputError(f"The target {target!r} cannot also be one of the --features.")
    selection = select_features(
        table,
        [name for name in (target, weights, repeats, *clusters) if name],
        columns.features or (),
        columns.exclude or (),
        columns.categorical or (),
    )
    if columns.formula:
        selection = _formula_selection(table, columns, selection)
    kinds: dict[str, Kind] = dict.fromkeys(clusters, "category")
    kinds |= dict.fromkeys(filter(None, (weights, repeats)), "number")
    if target:
        kinds[target] = _target_kind(table, target, spelt(table, columns.categorical or ()))
    kinds |= selection.features
    return Roles(selection, target, weights, repeats, clusters, kinds, table.missing)


def _formula_selection(table: Table, columns: Columns, usable: Selection) -> Selection:
    """Every column that the formula reads, on either side."""
    from zerogap.io.tables.formula import columns_of

    names = columns_of(columns.formula or "", table.first, list(usable.features))
    categorical = spelt(table, columns.categorical or ())
    kinds = [("category" if spelt(table, [n])[0] in categorical else table.kind(n)) for n in names]
    return Selection({n: kind or "number" for n, kind in zip(names, kinds, strict=True)}, {}, [])


def _target_kind(table: Table, target: str, categorical: list[str]) -> Kind:
    kind = "category" if target in categorical else table.kind(target) or "number"
    if kind == "date":
        raise InputError(f"The target {target!r} holds dates, which no model here predicts.")
    return kind
