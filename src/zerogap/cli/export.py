"""`zerogap export`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from zerogap.errors import InputError
from zerogap.io.atomic import replacing, require_writable


def export(
    model: Path,
    /,
    *,
    to: Literal["onnx", "libsvm"],
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
) -> None:
    """Write a model for other programs, with its preprocessing.

    Parameters
    ----------
    model
        A .zg file, or a model of LIBSVM or LIBLINEAR.
    to
        onnx: one graph, from the table's columns. libsvm: files for svm-scale and svm-predict.
    output
        The file to write. By default, the model's name with .onnx or .model.
    """
    from zerogap.cli.inputs import load_model

    output = output or model.with_suffix(".onnx" if to == "onnx" else ".model")
    require_writable(output, model)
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
        _write_onnx(loaded, encoding, output)
    else:
        _write_libsvm(loaded, encoding, output, model)


def _write_onnx(model: Any, encoding: Any, output: Path) -> None:
    try:
        from zerogap.io.onnx.model import to_onnx
    except ModuleNotFoundError as error:
        raise InputError(f"{error}: install it with pip install 'zerogap[onnx]'.") from None
    with replacing(output) as file:
        file.write(to_onnx(model, encoding))
    inputs = "the table's columns by name" if encoding else "the float64 matrix X"
    print(f"Wrote {output}, which takes {inputs}.")
    features = getattr(model, "features", None)
    if features is not None and features[-1] != len(features):
        print(f"The columns of X are the features {' '.join(map(str, features))}.")


def _write_libsvm(model: Any, encoding: Any, output: Path, source: Path) -> None:
    from zerogap.cli.inputs import core_of
    from zerogap.io.libsvm.exporting import as_kernel_model, as_ranges
    from zerogap.io.libsvm.kernel_file import format_kernel_model
    from zerogap.io.libsvm.ranges import format_ranges

    ranges, converted = encoding and as_ranges(encoding), as_kernel_model(model)
    range_path = output.with_suffix(".range")
    require_writable(range_path if ranges else None, output, source)
    with replacing(output) as file:
        file.writelines(format_kernel_model(converted))
        if ranges:
            file.flush()  # A full disk must show before either file is replaced.
            with replacing(range_path) as range_file:
                range_file.write(format_ranges(ranges))
    print(f"Wrote {output}, for svm-predict.")
    if ranges:
        print(f"Wrote {range_path}: pass the data through svm-scale -r with it first.")
    if encoding:
        print("Features:", ", ".join(f"{n} = {c.name}" for n, c in enumerate(encoding.columns, 1)))
    if converted.classes_ is not None:
        numbers, labels = converted.classes_.tolist(), core_of(model).classes
        if numbers != labels.tolist():
            print("Labels:", ", ".join(map("{} = {}".format, numbers, labels)))
