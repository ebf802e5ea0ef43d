"""Which columns of a table become features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from zerogap.errors import InputError
from zerogap.tables.batch import sample_of
from zerogap.tables.identifiers import ID_NAME, identifies_rows, numbers_the_rows, rises_by_one
from zerogap.tables.kinds import Kind
from zerogap.tables.reader import TableReader
from zerogap.tables.text import is_free_text


@dataclass(frozen=True)
class FeatureSelection:
    features: dict[str, Kind]
    left_out: dict[str, str]  # The columns that were not fit to be features, each with its reason.
    suspects: dict[str, str]  # Features that may be identifiers, each with its reason.
    texts: list[str] = field(default_factory=list)  # Features of free text, read as categories are.


def spelt(table: TableReader, names: Sequence[str]) -> list[str]:
    """Columns as the table spells them. One entry may list several, with commas between."""
    batch = table.first
    listed = [part for name in names for part in ([name] if name in batch else name.split(","))]
    return [batch.spelt(name) for name in listed]


def choose_features(
    table: TableReader,
    taken: Collection[str],
    features: Sequence[str] = (),
    exclude: Sequence[str] = (),
    categorical: Sequence[str] = (),
    text: Sequence[str] | None = None,
) -> FeatureSelection:
    """`features`, or else every usable column that is neither excluded nor `taken` by a role.

    `text` names columns of free text, and others are recognised. With None, none is taken as such.
    """
    named, unwanted = spelt(table, features), set(spelt(table, exclude))
    if not features:
        unwanted.update(taken)
    categories, texts = set(spelt(table, categorical)), set(spelt(table, text or ()))
    chosen = FeatureSelection({}, {}, {})
    for name in named or table.first.header:
        if name in unwanted:
            continue
        kind = "category" if name in categories | texts else table.kind(name)
        may_be_text = text is not None and kind == "category" and name not in categories
        if name in texts or (may_be_text and is_free_text(sample_of(table.first[name]))):
            chosen.features[name] = "category"
            chosen.texts.append(name)
        elif named or name in categories:
            chosen.features[name] = kind or "number"
        elif kind is None:
            chosen.left_out[name] = f"it is empty in the {len(table.first.lines):,} rows examined"
        elif identifies_rows(table.first, name, kind, table.missing):
            chosen.left_out[name] = "it looks like an identifier; --features can bring it in"
        else:
            chosen.features[name] = kind
            if kind == "number" and rises_by_one(table.first.plain_numbers(name)):
                chosen.suspects[name] = "rises by one on every row"  # As a year or a dose can.
            elif kind == "number" and ID_NAME.fullmatch(name):
                chosen.suspects[name] = "was taken as an amount, despite its name"
    first = table.first.header[0]
    is_optional = not named and chosen.features.get(first) == "number" and len(chosen.features) > 1
    if is_optional and numbers_the_rows(table.first, first):
        del chosen.features[first]
        chosen.suspects.pop(first, None)
        chosen.left_out[first] = "it only counts the rows; --features can bring it in"
    if not chosen.features:
        reasons = "".join(
            f" {name!r} was left out: {why}." for name, why in chosen.left_out.items()
        )
        if any(table.kind(name) == "category" for name in chosen.left_out):
            reasons += " For short free text, see --text."
        raise InputError(f"No column of {table.first.source} is left to be a feature.{reasons}")
    return chosen
