"""The `.zg` model file: arrays and JSON, with a version and checksums, and never code."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from zerogap.errors import InputError
from zerogap.formats import libsvm
from zerogap.formats.zg.archive import Damaged, read_archive, write_archive
from zerogap.formats.zg.schema import MODEL

# What building a class, an array or a number raises when it is given the wrong thing.
_MISFITS = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


@dataclass(frozen=True, kw_only=True, eq=False)
class SavedEstimator:
    """An estimator's parts, which the command line can use without importing scikit-learn."""

    class_name: str
    parameters: dict[str, Any]
    feature_names: tuple[str, ...] | None
    model_: Any
    attributes: dict[str, Any] = field(default_factory=dict)  # Those that the model cannot give.


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    members: dict[str, bytes] = {}
    try:
        stored = MODEL.write(model, members)
        MODEL.read(stored, dict(members))  # A file that would not load must not replace one.
    except (InputError, Damaged) as error:
        raise InputError(f"The model cannot be saved: {error}.") from None
    write_archive(path, {"model": stored}, members)


def load_model(path: str | os.PathLike[str]) -> Any:
    """What `save_model` was given, or the `LibsvmModel` in a file of LIBSVM or LIBLINEAR."""
    content, name = Path(path).read_bytes(), os.fspath(path)
    if libsvm.is_model(content):
        return libsvm.parse_model(content, name)
    try:
        return _built(*read_archive(content, name))
    except Damaged as error:
        raise InputError(f"The model file {name} is damaged or cannot be used: {error}.") from None


def _built(manifest: dict[str, Any], members: dict[str, bytes]) -> Any:
    try:
        return MODEL.read(manifest["model"], members)
    except KeyError as error:
        raise Damaged(f"it lacks {error}") from None
    except _MISFITS as error:
        raise Damaged(str(error).rstrip(".")) from None
