"""Which model is fitted to a target, and with which settings.

What each column of the table is for, and what is learnt about it before the fit.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from zerogap.cli.fit.options import MODELS, Columns, Model, Request, chosen_parameters, model_named
from zerogap.errors import InputError
from zerogap.tables.batch import listing
from zerogap.tables.cells import level_keys
from zerogap.tables.encoding import Column, Encoding
from zerogap.tables.infer import Profile, Selection, learn_encoding, select_features, spelt
from zerogap.tables.model import ParsedRows, Recipe
from zerogap.tables.source import Source
from zerogap.tables.table import Kind, Table

MOST_CLASSES = 2000  # They make two million pairs.
FEW_CLASSES = 20


def choose_model(
    asked: Model | None, target: str, values: list[Any], n_rows: int
) -> tuple[Model, list[str]]:
    """The model for a target with these distinct values, and why if none was asked for."""
    model = (
        asked
        or MODELS["svc" if isinstance(values[0], str) or len(values) <= 2 else "least-squares"]
    )
    if model.classifies:
        _require_classes(target, values, n_rows)
    elif model.name != "one-class" and isinstance(values[0], str):
        raise InputError(
            f"{model.name} predicts numbers, but {target!r} holds labels such as "
            f"{listing(values[:3])}. Choose --model svc or linear-svc."
        )
    return model, [] if asked else list(_advice(model, target, values))


def _advice(model: Model, target: str, values: list[Any]) -> Iterator[str]:
    if isinstance(values[0], str):
        reason = "holds labels"
    else:
        reason = "has two values" if model.classifies else "holds numbers"
    alike = [name for name, other in MODELS.items() if other.classifies == model.classifies]
    others = ", ".join(name for name in alike if name not in (model.name, "one-class"))
    yield f"It was chosen because {target!r} {reason}. Others for --model: {others}."
    if model.classifies and not isinstance(values[0], str):
        yield "If those two are amounts, give --model least-squares."
    elif not model.classifies and len(values) <= FEW_CLASSES and not any(v % 1 for v in values):
        yield "If those numbers are classes, give --model svc."


def _require_classes(target: str, values: list[Any], n_rows: int) -> None:
    if len(values) == 1:
        raise InputError(
            f"The target {target!r} has only one class, {values[0]!r}, in the rows that can be "
            "used. A classifier needs at least two."
        )
    if len(values) > 2 and any(isinstance(value, float) and value % 1 for value in values):
        raise InputError(
            f"The target {target!r} holds fractions, which are hardly classes. Choose --model svr "
            "or least-squares, or name it with --categorical."
        )
    if len(values) > min(MOST_CLASSES, max(FEW_CLASSES, n_rows // 2)):
        raise InputError(
            f"The target {target!r} has {len(values):,} values in {n_rows:,} rows, such as "
            f"{listing(values[:3])}: too many to be classes. The limit is one for every two rows, "
            f"and {MOST_CLASSES:,} in all."
        )


def settings_for(model: Model, request: Request, classes: list[Any]) -> Any:
    """`SvmSettings` or `LeastSquaresSettings`."""
    chosen = chosen_parameters(model, request)
    if not model.is_svm:
        from zerogap.least_squares.settings import LeastSquaresSettings

        chosen.pop("alphas", None)
        chosen.setdefault("alpha", 1.0 if model.name == "ridge" else 0.0)
        return LeastSquaresSettings(**chosen)
    from zerogap.svm.settings import SvmSettings

    if "class_weight" in chosen:
        chosen["class_weight"] = _class_weights(chosen["class_weight"], classes)
    return SvmSettings.of(model.name.replace("-", "_"), **chosen)  # type: ignore[arg-type]


def _class_weights(entries: tuple[str, ...], classes: list[Any]) -> Any:
    if entries == ("balanced",):
        return "balanced"
    keys = level_keys(pl.Series([str(label) for label in classes]), keep_case=False)
    labels = dict(zip(keys, classes, strict=True)) | {str(label): label for label in classes}
    weights = {}
    for entry in entries:
        name, _, weight = entry.rpartition("=")
        key = name if name in labels else level_keys(pl.Series([name.lstrip("+")]), False).item()
        try:
            weights[labels[key]] = float(weight)
        except (KeyError, ValueError):
            raise InputError(
                f"--class-weight takes balanced or LABEL=WEIGHT, not {entry!r}. "
                f"The labels are {listing(classes)}."
            ) from None
    return weights


_CATEGORY = re.compile(r"""(C|factor)\(\s*(`[^`]+`|Q\([^)]+\)|[\w.]+)\s*[,)]""")
_TELLS_APART = re.compile(r"\b(C|factor)\(|[=!]=|//|%")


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
    spellings: tuple[str, ...]  # Of a target of numbers, such as +1 and 2.0.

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
        spellings = self.spellings if model.classifies else ()
        return replace(self.recipe_with(encoding, target), spellings=spellings)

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
        from zerogap.tables.formula import mentioned

        expected += mentioned(columns.formula)
    table = Table(source, options, expected)
    _require_target(table, request)
    roles = _roles(table, request)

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


def _roles(table: Table, request: Request) -> Roles:
    columns = request.columns
    target, weights, repeats = (
        None if name is None else table.first.spelt(name)
        for name in (columns.target, columns.weights, columns.freq_weights)
    )
    clusters = tuple(spelt(table, request.errors.cluster or ()))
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
    return Roles(selection, target, weights, repeats, clusters, kinds, table.missing, spellings)


def _formula_selection(table: Table, columns: Columns, usable: Selection) -> Selection:
    """Every column that the formula reads, on either side."""
    from zerogap.tables.formula import columns_of

    formula, others = columns.formula or "", list(usable.features)
    names = columns_of(formula, table.first, others)
    categorical = spelt(table, columns.categorical or ())
    categorical += _long_categories(table, formula, others, categorical)
    kinds = [("category" if table.first.spelt(n) in categorical else table.kind(n)) for n in names]
    return Selection({n: kind or "number" for n, kind in zip(names, kinds, strict=True)}, {}, {})


def _long_categories(table: Table, formula: str, others: list[str], text: list[str]) -> list[str]:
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


def _target_kind(table: Table, target: str, request: Request) -> Kind:
    if target in spelt(table, request.columns.categorical or ()):
        return "category"
    kind, cells, asked = table.kind(target), table.first[target], model_named(request.model)
    if kind == "date" and table.first.plain_numbers(target) is None:
        raise InputError(f"The target {target!r} holds dates, which no model here predicts.")
    if kind == "category" or (_are_codes(cells) and (asked is None or asked.classifies)):
        return "category"
    may_be_classes = asked.classifies if asked else cells.n_unique() <= FEW_CLASSES
    return "category" if may_be_classes and table.holds_long_integers(target) else "number"


def _are_codes(cells: pl.Series) -> bool:
    """Whole numbers, some of them written as 007 is."""
    if cells.dtype != pl.String or not cells.str.contains("^0[0-9]+$").any():
        return False
    return not cells.str.contains("^-|[0-9][.,][0-9]").any()


def _spellings(cells: pl.Series) -> tuple[str, ...]:
    """The commonest way in which each number is written, if they are few enough to be classes."""
    if cells.dtype != pl.String or cells.n_unique() > MOST_CLASSES:
        return ()
    counts = cells.str.strip_chars().alias("text").value_counts().sort("count", "text")
    values = counts["text"].cast(pl.Float64, strict=False).fill_nan(None)
    by_value = dict(zip(values, counts["text"], strict=True))
    return tuple(sorted(text for value, text in by_value.items() if value is not None))
