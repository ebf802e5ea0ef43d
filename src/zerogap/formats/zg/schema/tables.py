"""The records of a model of a table, and of how it reads that table."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Field,
    Maybe,
    OneOf,
    Several,
    record,
)
from zerogap.formats.zg.schema.common import FLAG, FLOATS, REAL, SETTING, TEXT, WHOLE, each
from zerogap.formats.zg.schema.core import CORE
from zerogap.formats.zg.schema.formulas import DESIGN, OLS
from zerogap.formats.zg.schema.least_squares import INFERENCE
from zerogap.formats.zg.schema.quantiles import QUANTILE_INFERENCE


@record(
    "vocabulary", {"terms": Several(TEXT), "idf": FLOATS, "terms_per_row": WHOLE}, checks.vocabulary
)
def VOCABULARY() -> type:
    from zerogap.tables.text import Vocabulary

    return Vocabulary


@record(
    "column",
    {
        **each(TEXT, "name kind"),
        "levels": Several(TEXT),
        **each(FLAG, "baseline keep_case flagged clipped"),
        **each(REAL, "centre scale fill low high"),
        "vocabulary": Maybe(VOCABULARY),
    },
    checks.column,
)
def COLUMN() -> type:
    from zerogap.tables.encoding import Column

    return Column


@record("encoding", {"columns": Several(COLUMN), "imputes": FLAG})
def ENCODING() -> type:
    from zerogap.tables.encoding import Encoding

    return Encoding


@record("formula", {**each(Several(COLUMN), "columns responses"), "design": DESIGN})
def FORMULA() -> type:
    from zerogap.tables.formula import FormulaEncoding

    return FormulaEncoding


@record(
    "conventions",
    {
        **each(Maybe(TEXT), "encoding decimal"),
        **each(SETTING, "date_orders last_years units layouts"),
    },
    checks.conventions,
)
def CONVENTIONS() -> type:
    from zerogap.tables.options import Conventions

    return Conventions


_RECIPE: dict[str, Field] = {
    "encoding": OneOf(FORMULA, ENCODING),
    "target": Maybe(COLUMN),
    "spellings": Several(TEXT),
    "conventions": Maybe(CONVENTIONS),
    **each(Maybe(TEXT), "weights freq_weights"),
    **each(Several(TEXT), "clusters missing"),
}


@record("table", {**_RECIPE, "model_": CORE}, checks.table)
def TABLE() -> type:
    from zerogap.tables.model import TableModel

    return TableModel


@record(
    "regression_table", {**_RECIPE, "inference": OneOf(INFERENCE, QUANTILE_INFERENCE)}, checks.table
)
def REGRESSION_TABLE() -> type:
    from zerogap.tables.model import TableRegression

    return TableRegression


@record(
    "frame_reader",
    {
        "columns": Several(COLUMN),
        **each(Several(TEXT), "keys whole_keys missing"),
        "conventions": Maybe(CONVENTIONS),
    },
)
def FRAME_READER() -> type:
    from zerogap.tables.panel import FrameReader

    return FrameReader


@record("panel_table", {"reader": FRAME_READER, "result": OLS})
def PANEL_TABLE() -> type:
    from zerogap.tables.panel import TablePanel

    return TablePanel
