"""The text files of LIBSVM and LIBLINEAR: data, models and scaling ranges."""

import codecs
from typing import TYPE_CHECKING

from zerogap.errors import InputError

if TYPE_CHECKING:
    from zerogap.formats.libsvm.model import LibsvmModel


def is_model(opening: bytes) -> bool:
    """Whether a file that begins so is a model of LIBSVM or LIBLINEAR. This imports nothing."""
    return _first_key(opening).startswith((b"svm_type", b"solver_type"))


def parse_model(text: bytes, source: str) -> "LibsvmModel":
    from zerogap.formats.libsvm.liblinear_file import parse_linear_model
    from zerogap.formats.libsvm.libsvm_file import parse_kernel_model

    if not is_model(text):
        raise InputError(f"{source} is not a model file of LIBSVM or LIBLINEAR.")
    if _first_key(text).startswith(b"svm_type"):
        return parse_kernel_model(text, source)
    return parse_linear_model(text, source)


def _first_key(opening: bytes) -> bytes:
    return opening[:100].removeprefix(codecs.BOM_UTF8).lstrip()
