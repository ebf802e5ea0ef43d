"""The records of a formula's fit, with any absorbed effects and instruments."""

from zerogap.formats.zg import checks
from zerogap.formats.zg.fields import (
    Labels,
    Maybe,
    OneOf,
    Several,
    record,
)
from zerogap.formats.zg.schema.common import FLAG, FLOATS, INDICES, REAL, SETTING, TEXT, WHOLE, each
from zerogap.formats.zg.schema.least_squares import F_TEST, INFERENCE
from zerogap.formats.zg.schema.quantiles import QUANTILE_INFERENCE


@record(
    "design",
    {
        **each(TEXT, "formula response"),
        "has_intercept": FLAG,
        "term_widths": Several(WHOLE),
        **each(SETTING, "terms levels state dates"),
        **each(Several(TEXT), "columns response_columns feature_names"),
    },
    checks.design,
)
def DESIGN() -> type:
    from zerogap.formula.design import Design

    return Design


@record("chi_squared_test", {"statistic": REAL, "df": WHOLE})
def CHI_SQUARED_TEST() -> type:
    from zerogap.inference.instruments import ChiSquaredTest

    return ChiSquaredTest


@record(
    "instrument_tests",
    {
        **each(Several(TEXT), "endogenous instruments"),
        **each(Several(F_TEST), "first_stage_f first_stage_wald"),
        "cragg_donald": REAL,
        "wu_hausman": F_TEST,
        "sargan": Maybe(CHI_SQUARED_TEST),
    },
    checks.instrument_tests,
)
def INSTRUMENT_TESTS() -> type:
    from zerogap.inference.instruments import InstrumentTests

    return InstrumentTests


@record(
    "within_inference",
    {
        **INFERENCE.fields,
        **each(Several(TEXT), "effect_names absorbed_columns collinear_columns"),
        "effect_sizes": Several(WHOLE),
        **each(WHOLE, "df_absorbed n_singletons"),
        **each(REAL, "total_squares within_squares level_norm"),
        "instrument_tests": Maybe(INSTRUMENT_TESTS),
    },
    checks.inference,
    renamed=INFERENCE.renamed,
)
def WITHIN_INFERENCE() -> type:
    from zerogap.inference.within import WithinInference

    return WithinInference


@record(
    "effect",
    {"variables": Several(TEXT), "labels": Several(Labels()), "levels": INDICES},
    checks.effect,
)
def EFFECT() -> type:
    from zerogap.formula.panel import Effect

    return Effect


@record(
    "panel",
    {
        "formula": TEXT,
        "columns": INDICES,
        "effects": Several(EFFECT),
        **each(FLOATS, "values null"),
        "instruments": Maybe(DESIGN),
        "freq_weights": Maybe(TEXT),
        "clusters": Several(TEXT),
    },
)
def PANEL() -> type:
    from zerogap.inference.panel import Panel

    return Panel


@record(
    "ols",
    {
        "design": DESIGN,
        "inference": OneOf(INFERENCE, WITHIN_INFERENCE),
        "weights_column": Maybe(TEXT),
        "panel": Maybe(PANEL),
    },
    checks.ols,
)
def FIRST_STAGE() -> type:
    from zerogap.inference.ols import OlsResult

    return OlsResult


OLS = FIRST_STAGE.extended(stages=Several(FIRST_STAGE))


@record("quantile_formula", {"design": DESIGN, "inference": QUANTILE_INFERENCE})
def QUANTILE_FORMULA() -> type:
    from zerogap.inference.quantile import QuantileResult

    return QuantileResult
