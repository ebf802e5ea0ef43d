"""A model's scores as JSON has them, and as a document that prints or becomes a page."""

import math
from collections.abc import Iterator, Sized
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from zerogap.cli.evaluate.scoring import Evaluation, Outliers
from zerogap.explanation import drawing
from zerogap.explanation.document import (
    Block,
    Cell,
    Figure,
    Section,
    Table,
    most_important,
    number,
    selection_note,
    sentences,
)
from zerogap.explanation.report import Explanation
from zerogap.language import ENGLISH, in_language, tr, trn
from zerogap.tuning.metrics import LEVEL, Classification, Estimate, Regression

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CLASSES_LISTED, _CLASSES_CROSSED, _CURVES = 40, 12, 8  # More would be illegible.
_CURVE_POINTS = 400


def _headlines(scores: Classification | Regression) -> dict[str, tuple[Estimate, float]]:
    """Each score, and that of always answering the commonest class or the mean."""
    if isinstance(scores, Classification):
        return {
            "accuracy": (scores.accuracy, scores.majority_accuracy.value),
            "balanced_accuracy": (scores.balanced_accuracy, 1 / np.count_nonzero(scores.support)),
            "roc_auc": (scores.roc_auc, 0.5),
        }
    mean, leading = scores.of_the_mean, {}
    if scores.quantile is not None:
        constant = scores.of_the_quantile.mean_pinball_loss.value
        leading = {
            "d2_pinball_score": (scores.d2_pinball_score, 0.0),
            "mean_pinball_loss": (scores.mean_pinball_loss, constant),
        }
    return leading | {
        "r2": (scores.r2, 0.0),
        "root_mean_squared_error": (
            scores.root_mean_squared_error,
            mean.root_mean_squared_error.value,
        ),
        "mean_absolute_error": (scores.mean_absolute_error, mean.mean_absolute_error.value),
    }


def facts(evaluation: Evaluation) -> dict[str, Any]:
    scores, classes = evaluation.scores, evaluation.classes
    if isinstance(scores, Outliers):
        value, *bounds = scores.share
        counts = {"rows": scores.n_rows, "rows_skipped": evaluation.n_skipped}
        return counts | {"outliers": value, "intervals": {"level": LEVEL, "outliers": bounds}}
    headlines = _headlines(scores)
    found: dict[str, Any] = {"rows": len(scores.actual), "rows_skipped": evaluation.n_skipped}
    found |= {name: estimate.value for name, (estimate, _) in headlines.items()}
    baseline: dict[str, Any] = {name: value for name, (_, value) in headlines.items()}
    intervals: dict[str, Any] = {name: (e.low, e.high) for name, (e, _) in headlines.items()}
    if isinstance(scores, Classification):
        for name, estimates in (("precision", scores.precision), ("recall", scores.recall)):
            by_class = dict(zip(classes, estimates, strict=True))
            found[name] = {label: each.value for label, each in by_class.items()}
            intervals[name] = {label: (each.low, each.high) for label, each in by_class.items()}
        found |= {"classes": classes, "confusion_matrix": _counts(scores.confusion)}
    return found | {"baseline": baseline, "intervals": {"level": LEVEL, **intervals}}


def _counts(counts: Any) -> Any:
    """Whole numbers as such."""
    return (counts if (counts % 1).any() else counts.astype(int)).tolist()


def document(evaluation: Evaluation, data: str, language: str = ENGLISH) -> Explanation:
    with in_language(language):
        verdict, is_better = _verdict(evaluation)
        title = tr("{model}, scored on {data}", model=tr(evaluation.title), data=data)
        return Explanation(title, verdict, is_better, [], _sections(evaluation), language)


def for_report(evaluation: Evaluation, data: str, language: str) -> list[Section]:
    """The same as sections of another document, which has a title and a verdict of its own."""
    page = document(evaluation, data, language)
    first, *others = page.sections
    return [replace(first, blocks=[f"{page.title}. {page.verdict}", *first.blocks]), *others]


def _verdict(evaluation: Evaluation) -> tuple[str, bool]:
    if isinstance(scores := evaluation.scores, Outliers):
        text = tr(
            "The share of outliers is {share}. Among the training rows it was at most about "
            "ν = {nu}.",
            share=_shown(scores.share.value),
            nu=_shown(scores.nu),
        )
        return text, scores.share.low <= scores.nu
    estimate, baseline = next(iter(_headlines(scores).values()))
    values = {"score": _shown(estimate.value), "baseline": _shown(baseline)}
    if isinstance(scores, Classification):
        text = tr(
            "Accuracy is {score}, where always answering “{label}” gets {baseline}.",
            label=evaluation.classes[scores.support.argmax()],
            **values,
        )
    elif scores.quantile is not None:
        text = tr("The pseudo R² is {score}, where the best constant gets {baseline}.", **values)
    else:
        text = tr("R² is {score}, where always answering the mean gets {baseline}.", **values)
    if estimate.low > baseline:
        return text, True
    return sentences(text, tr("By that score, the model is not clearly better.")), False


def _sections(evaluation: Evaluation) -> list[Section]:
    scores = evaluation.scores
    n_rows = scores.n_rows if isinstance(scores, Outliers) else len(scores.actual)
    header = [tr("score"), tr("model"), _interval()]
    notes = [trn("On {count:,} row.", "On {count:,} rows.", n_rows)]
    if count := evaluation.n_skipped:
        notes.append(tr("Skipped {count:,} more, without a target or a prediction.", count=count))
    if isinstance(scores, Outliers):
        row = [tr("share of outliers"), _shown(scores.share.value), _span(scores.share)]
        return [Section(tr("Test scores"), [Table(header, [row], sentences(*notes))])]
    titles = {
        "accuracy": tr("accuracy"),
        "balanced_accuracy": tr("balanced accuracy"),
        "roc_auc": "AUC",
        "d2_pinball_score": tr("pseudo R²"),
        "mean_pinball_loss": tr("pinball loss"),
        "r2": "R²",
        "root_mean_squared_error": "RMSE",
        "mean_absolute_error": "MAE",
    }
    rows = [
        [titles[name], _shown(estimate.value), _span(estimate), _shown(baseline)]
        for name, (estimate, baseline) in _headlines(scores).items()
    ]
    if isinstance(scores, Regression):
        baseline = tr("the mean") if scores.quantile is None else tr("a constant")
        table = Table([*header, baseline], rows, sentences(*notes))
        return [Section(tr("Test scores"), [table, *_regression_figures(scores)])]
    names = list(map(str, evaluation.classes))
    if len(scores.ranked_classes) > 1:
        notes.append(tr("The AUC is the mean over each class against the rest."))
    blocks: list[Block] = [Table([*header, tr("the majority")], rows, sentences(*notes))]
    if scores.ranked_classes:
        axes = tr("false positive rate"), tr("true positive rate")
        blocks.append(Figure(partial(_draw_roc, scores, names, axes), tr("The ROC curve.")))
    return [
        Section(tr("Test scores"), blocks),
        Section(tr("Each class"), [_by_class(scores, names), *_confusion(scores, names)]),
    ]


def _interval() -> str:
    return tr("{level:.0%} interval", level=LEVEL)


def _which_classes(shown: Sized, names: list[str]) -> str:
    return selection_note(
        shown, len(names), tr("Showing the {shown:,} commonest of {total:,} classes.")
    )


def _shown(value: float) -> str:
    return number(float(f"{value:.4g}"))


def _span(estimate: Estimate) -> str:
    if math.isnan(estimate.low):
        return ""
    return tr("{low} to {high}", low=_shown(estimate.low), high=_shown(estimate.high))


def _by_class(scores: Classification, names: list[str]) -> Table:
    shown, support = most_important(scores.support, _CLASSES_LISTED), _counts(scores.support)
    rows: list[list[Cell]] = [[names[k], support[k]] for k in shown]
    for estimates in scores.precision, scores.recall:
        for row, k in zip(rows, shown, strict=True):
            row += [_shown(estimates[k].value), _span(estimates[k])]
    meaning = tr(
        "Precision is the share of a class's predictions that are right, and recall the share of "
        "its rows that are found."
    )
    header = [tr("class"), tr("rows"), tr("precision"), _interval(), tr("recall"), _interval()]
    return Table(header, rows, sentences(_which_classes(shown, names), meaning))


def _confusion(scores: Classification, names: list[str]) -> Iterator[Block]:
    shown = most_important(scores.support, _CLASSES_CROSSED)
    counts, kept = _counts(scores.confusion[np.ix_(shown, shown)]), [names[k] for k in shown]
    meaning = tr("The confusion matrix: a column for each predicted class.")
    rows = [[name, *row] for name, row in zip(kept, counts, strict=True)]
    yield Table([tr("actual"), *kept], rows, sentences(_which_classes(shown, names), meaning))
    across, down = (tr("predicted"), kept), (tr("actual"), kept)
    draw = partial(drawing.heat_map, values=np.array(counts), x_axis=across, y_axis=down)
    yield Figure(draw, tr("The confusion matrix."))


def _draw_roc(scores: Classification, names: list[str], axes: tuple[str, str], ax: "Axes") -> None:
    ax.plot([0, 1], [0, 1], color=drawing.GREY, linewidth=0.8)
    for code in sorted(scores.ranked_classes, key=lambda k: -scores.support[k])[:_CURVES]:
        _, own, rest = scores.by_score(code)
        x, y = (np.append(0, side[::-1].cumsum()) / side.sum() for side in (rest, own))
        points = np.unique((x + y).searchsorted(np.linspace(0, 2, _CURVE_POINTS)).clip(0, len(own)))
        ax.plot(x[points], y[points], label=drawing.short_name(names[code]))
    drawing.label_axes(ax, *axes)


def _regression_figures(scores: Regression) -> list[Block]:
    rows = drawing.drawn_rows(len(scores.actual), np.abs(scores.errors))
    predicted, across = scores.predicted[rows], tr("predicted")

    def draw(ax: "Axes", values: Any, name: str, slope: int) -> None:
        drawing.scatter(ax, predicted, values[rows], len(rows))
        ends = np.array([predicted.min(), predicted.max()])
        ax.plot(ends, slope * ends, color=drawing.INK, linewidth=0.8)
        drawing.label_axes(ax, across, name)

    note = selection_note(
        rows,
        len(scores.actual),
        tr("Showing {shown:,} of {total:,} rows: the worst, and a sample."),
    )
    return [
        Figure(
            partial(draw, values=scores.actual, name=tr("actual"), slope=1),
            sentences(note, tr("Exact predictions lie on the line.")),
        ),
        Figure(
            partial(draw, values=scores.errors, name=tr("predicted − actual"), slope=0),
            tr("The errors. A curve among them is something that the model misses."),
        ),
    ]
