"""`zerogap export`."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from cyclopts import Parameter

from zerogap.errors import InputError
from zerogap.formats.atomic import replacing, require_unclaimed, require_writable
from zerogap.text import printable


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

    if ranges and to == "onnx":
        raise InputError("--ranges is for --to libsvm: an ONNX graph does its own scaling.")
    path = output or model.with_suffix(".onnx" if to == "onnx" else ".model")
    require_writable(path, model)
    loaded = load_model(model)
    encoding = getattr(loaded, "encoding", None)
    if hasattr(encoding, "design"):
        raise InputError(
            "A model fitted with --formula cannot be exported: "
            "make its terms columns of the table, and fit those."
        )
    if encoding is not None:
        loaded = loaded.model_
    if to == "onnx":
        content, range_content, notes = _as_onnx(loaded, encoding, path)
    else:
        content, range_content, notes = _as_libsvm(loaded, encoding, path)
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


def _as_onnx(model: Any, encoding: Any, path: Path) -> _Export:
    try:
        from zerogap.formats.onnx import check_graph, to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"{error}: install it with pip install 'zerogap[onnx]'.") from None
    content = to_onnx(model, encoding)
    check_graph(content, model, encoding)
    inputs = "the table's columns by name" if encoding else "the float64 matrix X"
    notes = [f"Wrote {path}, which takes {inputs}."]
    features = getattr(model, "features", None)
    if features is not None and features[-1] != len(features):
        notes.append(f"The columns of X are the features {' '.join(map(str, features))}.")
    return _Export(content, None, notes)


def _as_libsvm(model: Any, encoding: Any, path: Path) -> _Export:
    from zerogap.cli.inputs import core_of
    from zerogap.formats.libsvm.export import libsvm_files

    files, core = libsvm_files(model, encoding), core_of(model)
    notes = [f"Wrote {path}, for svm-predict."]
    if encoding:
        features = (f"{n} = {column.name}" for n, column in enumerate(encoding.columns, 1))
        notes.append(f"Features: {', '.join(features)}")
    if files.numbers is not None:
        numbers = files.numbers.tolist()
        if numbers != core.classes.tolist():
            notes.append(f"Labels: {', '.join(map('{} = {}'.format, numbers, core.classes))}")
        if hasattr(core, "kernel") and core.settings.break_ties and len(numbers) > 2:
            notes.append(
                "Where the pairs' votes are tied, svm-predict takes the earliest class, and this "
                "model the one with the best score. --to onnx keeps that."
            )
    return _Export(files.model, files.ranges, notes)
