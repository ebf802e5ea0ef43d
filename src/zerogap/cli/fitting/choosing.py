"""Which model is fitted to a target, and with which settings."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from zerogap.cli.fitting.catalogue import MODELS, Model, chosen_parameters
from zerogap.cli.fitting.options import Request
from zerogap.errors import InputError
from zerogap.io.tables.batch import listing
from zerogap.io.tables.words import level_keys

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
