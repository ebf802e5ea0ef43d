"""`zerogap export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

from cyclopts import Parameter

from zerogap.errors import InputError
from zerogap.formats.atomic import replacing, require_unclaimed, require_writable
from zerogap.text import printable

if TYPE_CHECKING:
    from zerogap.fitted import Fitted


def export(
    model: Path,
    /,
    *,
    to: Literal["onnx", "libsvm"],
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    ranges: Path | None = None,
) -> None:
    """Write a model for other programs, with its preprocessing.

    Parameters
    ----------
    model
        A .zg file, or a model of LIBSVM or LIBLINEAR.
    to
        onnx: one graph, from the table's columns. libsvm: files for svm-scale and svm-predict.
    output
        The file to write. By default, the model's name with .onnx or .model, if that is free.
    ranges
        The file for svm-scale. By default, the output's name with .range, if that is free.
    """
    from zerogap.cli.inputs import load_model
    from zerogap.fitted import as_fitted
    from zerogap.tables.encoding import Encoding

    if ranges and to == "onnx":
        raise InputError("--ranges is for --to libsvm: an ONNX graph does its own scaling.")
    path = output or model.with_suffix(".onnx" if to == "onnx" else ".model")
    require_writable(path, model)
    fitted = as_fitted(load_model(model))
    # Naming the formula's subclass would import pandas.
    if fitted.encoding is not None and type(fitted.encoding) is not Encoding:
        raise InputError(
            "A model fitted with --formula cannot be exported: "
            "make its terms columns of the table, and fit those."
        )
    if to == "onnx":
        content, range_content, notes = _as_onnx(fitted, path)
    else:
        content, range_content, notes = _as_libsvm(fitted, path)
    if output is None:
        require_unclaimed(path, content, "-o")
    range_path = ranges or path.with_suffix(".range")
    if range_content:
        require_writable(range_path, path, model)
        if ranges is None:
            require_unclaimed(range_path, range_content, "--ranges")
        notes.insert(1, f"Wrote {range_path}: pass the data through svm-scale -r with it first.")
    with replacing(path) as file:
        file.write(content)
        if range_content:
            file.flush()  # A full disk must show before either file is replaced.
            with replacing(range_path) as range_file:
                range_file.write(range_content)
    print(*map(printable, notes), sep="\n")


class _Export(NamedTuple):
    content: bytes
    range_content: bytes | None
    notes: list[str]


def _as_onnx(fitted: "Fitted", path: Path) -> _Export:
    try:
        from zerogap.formats.onnx import to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"{error}: install it with pip install 'zerogap[onnx]'.") from None
    inputs = "the table's columns by name" if fitted.encoding else "the float64 matrix X"
    notes = [f"Wrote {path}, which takes {inputs}."]
    if (file := fitted.libsvm) and file.features[-1] != len(file.features):
        notes.append(f"The columns of X are the features {' '.join(map(str, file.features))}.")
    return _Export(to_onnx(fitted), None, notes)


def _as_libsvm(fitted: "Fitted", path: Path) -> _Export:
    from zerogap.formats.libsvm.export import libsvm_files

    files, core = libsvm_files(fitted), fitted.core
    notes = [f"Wrote {path}, for svm-predict."]
    if fitted.encoding:
        features = (f"{n} = {column.name}" for n, column in enumerate(fitted.encoding.columns, 1))
        notes.append(f"Features: {', '.join(features)}")
    if fitted.inference is not None and fitted.inference.null.size:
        notes.append(
            f"The columns {', '.join(fitted.inference.dependent_columns)} depend on each other. "
            "For a row that breaks that dependence this model gives nothing, and svm-predict an "
            "arbitrary number. --to onnx gives NaN."
        )
    if files.labels is not None and core.classes is not None:
        labels = files.labels.tolist()
        if labels != core.classes.tolist():
            notes.append(f"Labels: {', '.join(map('{} = {}'.format, labels, core.classes))}")
        if "break_ties" in fitted.spec.parameters and core.settings.break_ties and len(labels) > 2:
            notes.append(
                "Where the pairs' votes are tied, svm-predict takes the earliest class, and this "
                "model the one with the best score. --to onnx keeps that."
            )
    return _Export(files.model, files.ranges, notes)
