"""`zerogap fit` of a formula with absorbed effects, instruments or lags: it holds all the rows."""

import math
import warnings
from dataclasses import replace
from typing import Any, cast

import pandas as pd
import polars as pl

from zerogap.cli.fit.options import Afterwards, Request, chosen_parameters, flag, given_options
from zerogap.cli.fit.postestimation import tables_of
from zerogap.cli.fit.roles import read_table
from zerogap.cli.fit.summary import Facts, inference_facts, saved_line
from zerogap.cli.output import certificate_facts
from zerogap.errors import InputError
from zerogap.formula.panel import Parts, parts_of, variables_of
from zerogap.formula.terms import split_at
from zerogap.inference.covariance import covariance_options
from zerogap.inference.hypotheses import FTest
from zerogap.inference.observations import Observations
from zerogap.inference.ols import fit_formula
from zerogap.inference.within import WithinInference
from zerogap.registry import MODELS
from zerogap.tables.encoding import Column
from zerogap.tables.panel import FrameReader, TablePanel, are_whole, as_frame
from zerogap.tables.profile import Preprocessing
from zerogap.tables.source import Source

_SPEC = MODELS["least_squares"]
_TAKEN = {"formula", "weights", "freq_weights", "categorical", "keep_case", "n_jobs"}


def fit(
    source: Source, request: Request, parts: Parts, after: Afterwards
) -> tuple[TablePanel, dict[str, pd.DataFrame]]:
    """The model, and the tables of the tests that were asked for."""
    _refuse_other_options(source, request)
    columns, asked = request.columns, request.errors
    clusters = [name for entry in asked.cluster or () for name in entry.split(",")]
    errors = covariance_options(asked.cov_type, bool(clusters), asked.maxlags, None)
    crossed = [variables_of(name) if "^" in name else (name,) for name in clusters]
    keys = [name for names in (*parts.effects, *crossed) for name in names]
    keys += [after.unit] if after.unit else []
    if after.time:  # Read as a term is, so that dates are dates.
        parts = parts._replace(structural=f"{parts.structural} + Q({after.time!r})")
    reader, rows = _read(source, request, parts, keys)
    frame = as_frame(reader.frame(rows))
    given = Observations(
        frame, columns.weights, columns.freq_weights, clusters or None, after.time, after.unit
    )
    with warnings.catch_warnings():  # The summary names the dropped columns.
        warnings.filterwarnings("ignore", "Dropped ")
        result = fit_formula(columns.formula or "", given, errors, None, request.parameters.n_jobs)
        return TablePanel(reader=reader, result=result), tables_of(result, given, after)


def tests_of_plain_formula(
    source: Source, request: Request, after: Afterwards
) -> dict[str, pd.DataFrame]:
    """They read the table for themselves, so that the model is the same as without them."""
    if not source.repeatable:
        raise InputError("The tests read the table a second time, so give it as a file.")
    parts = cast(Parts, parts_of(f"{request.columns.formula} | 0"))
    with warnings.catch_warnings(action="ignore"):  # The fit itself gives them.
        return fit(source, request, parts, after)[1]


def _refuse_other_options(source: Source, request: Request) -> None:
    if request.spec not in (None, _SPEC) or source.format == "libsvm":
        raise InputError(
            "Absorbed effects, instruments, lags and tests are for least squares on a table."
        )
    chosen_parameters(_SPEC, request)
    for name in given_options(request.columns, request.parameters, request.running, request.tuning):
        if name not in _TAKEN:
            raise InputError(
                f"{flag(name)} does not go with absorbed effects, instruments, lags or tests."
            )


def _read(
    source: Source, request: Request, parts: Parts, keys: list[str]
) -> tuple[FrameReader, pl.DataFrame]:
    """The table is read as for an ordinary formula of all the terms, clustered on the `keys`."""
    columns = request.columns
    every = parts.structural + (f" + {split_at(parts.reduced, '~')[1]}" if parts.reduced else "")
    request = replace(
        request,
        columns=replace(columns, formula=every),
        errors=replace(request.errors, cluster=tuple(dict.fromkeys(keys))),
    )
    roles, batches = read_table(source, request, math.inf)
    features = roles.selection.features
    profile = replace(roles, kinds=features).profile(batches, False, False)
    profile.require_rows()
    weights = {columns.weights: roles.weights, columns.freq_weights: roles.freq_weights}
    spellings = dict(zip(dict.fromkeys(keys), roles.clusters, strict=True)) | weights
    rows = pl.concat(batches)  # The table may spell a name in another case.
    rows = rows.with_columns(
        rows[own].alias(name)
        for name, own in spellings.items()
        if name and own and name not in rows
    )
    how = Preprocessing(keep_case=columns.keep_case)
    read = {name: Column(name, "number") for name in filter(None, weights)}
    read |= {name: profile.column(name, how) for name in features}
    only_keys = tuple(name for name in dict.fromkeys(keys) if name not in read)
    reader = FrameReader(
        columns=tuple(read.values()),
        keys=only_keys,
        whole_keys=tuple(name for name in only_keys if are_whole(rows[name])),
        missing=roles.missing,
        conventions=roles.conventions,
    )
    return reader, rows


def facts_of(model: TablePanel) -> Facts:
    result = model.result
    fit = cast(WithinInference, result.inference)
    facts = {
        "model": _SPEC.name,
        "target": fit.target,
        "rows": len(result.index),
        "rows_dropped": fit.n_dropped,
        "singletons": fit.n_singletons,
        "fixed_effects": dict(zip(fit.effect_names, fit.effect_sizes, strict=True)),
        "absorbed_columns": fit.absorbed_columns,
        "collinear_columns": fit.collinear_columns,
        "coefficients": result.params.drop("Intercept", errors="ignore").to_dict(),
        **({"intercept": fit.params[0]} if fit.model.settings.fit_intercept else {}),
        **inference_facts(fit),
    }
    facts["inference"] |= {"rsquared_within": fit.rsquared_within}
    if tests := fit.instrument_tests:
        facts["first_stage"] = {
            name: inference_facts(stage.inference)["inference"]
            | {"instruments_f": _test(fit.first_stage_f[name])}
            | {"instruments_wald": _test(fit.first_stage_wald[name])}
            for name, stage in result.first_stage.items()
        }
        facts["weak_instruments"] = tests.are_weak
        facts["wu_hausman"] = _test(tests.wu_hausman)
        facts["sargan"] = tests.sargan and vars(tests.sargan) | {"pvalue": tests.sargan.pvalue}
    return facts | {"certificate": certificate_facts(fit.certificate)}


def _test(test: FTest) -> dict[str, Any]:
    return vars(test) | {"pvalue": test.pvalue}


def text(model: TablePanel, facts: Facts) -> str:
    return f"{model.summary()}\n\n{saved_line(facts)}"
