"""The facts of a fit in plain words."""

from collections.abc import Iterator

import numpy as np

from zerogap.cli.fitting.facts import Facts
from zerogap.cli.fitting.steps import Outcome
from zerogap.explanation.wording import counted
from zerogap.io.tables.batch import listing
from zerogap.text import printable

_MOST_COEFFICIENTS_SHOWN = 40


def text(outcome: Outcome, facts: Facts) -> str:
    saved = f"Saved in {facts['output']}." if facts["output"] else "Not saved: add -o MODEL.zg."
    opening = [*_model_lines(outcome, facts), *_data_lines(outcome, facts)]
    closing = [*_settings_lines(facts), _score_line(facts), *_held_out_lines(facts)]
    if "inference" in facts:  # Its summary ends with the certificate.
        middle = str(outcome.model.summary()).split("\n")[2:]
        paragraphs = [opening, middle + closing, [saved]]
    else:
        closing.append(str(outcome.model.model_.certificate))
        paragraphs = [opening, list(_coefficient_lines(outcome, facts)), closing, [saved]]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs if lines)


def _model_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    kind = outcome.kind
    target = f" to predict {facts['target']!r}" if facts.get("target") else ""
    name = "" if kind.name == "least-squares" else f" ({kind.name})"
    yield f"Fitted {kind.title}{name}{target}."
    yield from outcome.advice


def _data_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    used = f"Used {counted(facts['rows'], 'row')} and {counted(len(facts['features']), 'feature')}"
    if outcome.roles is None or outcome.profile is None:
        yield f"{used}, as they are."
        return
    columns = outcome.model.encoding.columns
    scaled = any((column.centre, column.scale) != (0, 1) for column in columns)
    yield used + ", with numbers standardised" * scaled + ", streamed" * facts["streamed"] + "."
    if facts["rows_dropped"]:
        gaps = ", ".join(f"{name} {count:,}" for name, count in facts["missing"].items())
        yield f"Dropped {counted(facts['rows_dropped'], 'row')} with missing values ({gaps})."
    if levels := [f"{c.name} ({counted(len(c.levels), 'level')})" for c in columns if c.levels]:
        yield f"Encoded as categories: {', '.join(levels)}."
    if dates := [column.name for column in columns if column.kind == "date"]:
        yield f"Read as dates, in days since 1970: {', '.join(dates)}."
    for column in filter(None, [outcome.model.target, *columns]):
        levels_of = outcome.profile.spellings
        spellings = levels_of(column.name, column.keep_case) if column.levels else []
        if merged := [" = ".join(alike) for alike in spellings if len(alike) > 1]:
            yield f"Taken as one level of {column.name!r}: {listing(merged)} (see --keep-case)."
    for name, reason in facts["left_out"].items():
        yield f"Left out {name!r}: {reason}."
    for name, doubt in facts["doubtful"].items():
        yield f"{name!r} {doubt}. If it is an identifier, see --exclude and --categorical."


def _coefficient_lines(outcome: Outcome, facts: Facts) -> Iterator[str]:
    if not 0 < len(facts.get("coefficients", ())) <= _MOST_COEFFICIENTS_SHOWN:
        return
    rows = [("Intercept", facts["intercept"]), *facts["coefficients"].items()]
    favoured = f", positive for {facts['classes'].tolist()[1]!r}" if "classes" in facts else ""
    yield f"Coefficients, in the data's own units{favoured}:"
    width = max(len(str(name)) for name, _ in rows)
    unknown = _undetermined(outcome)
    for place, (name, value) in enumerate(rows):
        shown = "-" if place in unknown else f"{value + 0:.6g}"
        yield f"  {name:<{width}}  {shown:>12}"
    if unknown:
        from zerogap.least_squares.inference.summary import dependence_note

        yield dependence_note([str(rows[place][0]) for place in sorted(unknown)])


def _undetermined(outcome: Outcome) -> set[int]:
    """Positions among the intercept and the coefficients."""
    places = set(map(int, getattr(outcome.model.model_, "unidentified", ())))
    encoding = getattr(outcome.model, "encoding", None)
    if places and encoding is not None and encoding.centres.any():
        return places | {0}  # In the data's own units, the intercept takes a part of each slope.
    return places


def _settings_lines(facts: Facts) -> Iterator[str]:
    settings = facts["parameters"]
    shown = {name: settings[name] for name in ("C", "nu", "epsilon", "alpha") if name in settings}
    if settings.get("kernel", "linear") not in ("linear", "precomputed"):
        shown["gamma"] = facts["gamma"]
    named = [f"{name} {settings[name]}" for name in ("kernel", "loss") if name in settings]
    if named or shown:
        yield f"Settings: {', '.join(named + [f'{n} = {v:.4g}' for n, v in shown.items()])}."
    if "classes" in facts:
        yield f"Classes: {listing(facts['classes'].tolist())}."
    if "support_vectors" in facts:
        margins = np.unique([f"{bound(facts['margins']):.4g}" for bound in (min, max)])
        margin = " to ".join(sorted(margins, key=float))
        yield f"{counted(facts['support_vectors'], 'support vector')}; the margin is {margin}."


def _held_out_lines(facts: Facts) -> Iterator[str]:
    if score := facts.get("held_out_score"):
        name, form = ("accuracy", ".2%") if "accuracy" in score else ("rmse", ".4g")
        title = "Accuracy" if name == "accuracy" else "RMSE"
        if "class_weighted" in score:
            title = "Class-weighted accuracy"
        yield f"{title} on held-out rows, in {score['folds']} folds: {score[name]:{form}}."
        if tuning := facts.get("tuning"):
            tuned = " and ".join(key for key, values in tuning["grid"].items() if len(values) > 1)
            count = tuning[name].size
            yield f"Tuned {tuned}: as the best of {count} scores, that is a little optimistic."


def _score_line(facts: Facts) -> str:
    score = facts["training_score"]
    rows = (
        "the"
        if score["rows"] == facts["rows"] or facts.get("streamed")
        else f"a sample of {score['rows']:,}"
    )
    if "accuracy" in score:
        return f"Accuracy on {rows} training rows: {score['accuracy']:.2%}."
    if "outliers" in score:
        return f"Outliers among {rows} training rows: {score['outliers']:.2%}."
    return f"On {rows} training rows, R² is {score['r2']:.4g} and the RMSE {score['rmse']:.4g}."
