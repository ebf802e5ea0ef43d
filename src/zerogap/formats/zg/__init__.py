"""The `.zg` model file: arrays and JSON, with a version and checksums, and never code."""

import os
from pathlib import Path
from typing import Any

from zerogap.errors import InputError
from zerogap.formats import libsvm
from zerogap.formats.zg.archive import Archive, Damaged, read_archive, write_archive
from zerogap.formats.zg.schema import CORE, MODEL
from zerogap.formats.zg.schema import SavedEstimator as SavedEstimator

# What building a class, an array or a number raises when it is given the wrong thing.
_BAD_VALUE_ERRORS = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)


def save_model(model: Any, path: str | os.PathLike[str]) -> None:
    archive = Archive({})
    try:
        stored = MODEL.write(model, archive)
        # A file that would not load must not replace one. Reading uses up the members.
        MODEL.read(stored, Archive(dict(archive.members)))
    except (InputError, Damaged) as error:
        raise InputError(f"The model cannot be saved: {error}.") from None
    write_archive(path, {"model": stored}, archive.members)


def load_model(path: str | os.PathLike[str]) -> Any:
    """What `save_model` was given, or the `LibsvmModel` in a file of LIBSVM or LIBLINEAR."""
    content, name = Path(path).read_bytes(), os.fspath(path)
    if libsvm.is_model(content):
        return libsvm.parse_model(content, name)
    try:
        return _built(*read_archive(content, name))
    except Damaged as error:
        raise InputError(f"The model file {name} is damaged or cannot be used: {error}.") from None


def require_sound(core: Any) -> None:
    """Give a core model that came by another way the checks of one that is read from a file."""
    archive = Archive({})
    try:
        stored = CORE.write(core, archive)
    except InputError:  # It holds an object, such as a kernel, that its reader chose to trust.
        return
    try:
        CORE.read(stored, archive)
    except (Damaged, *_BAD_VALUE_ERRORS) as error:
        raise InputError(f"The model is damaged: {str(error).rstrip('.')}.") from None


def _built(manifest: dict[str, Any], archive: Archive) -> Any:
    try:
        return MODEL.read(manifest["model"], archive)
    except KeyError as error:
        raise Damaged(f"it lacks {error}") from None
    except _BAD_VALUE_ERRORS as error:
        raise Damaged(str(error).rstrip(".")) from None
