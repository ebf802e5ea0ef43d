"""svm-scale."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from zerogap.cli.libsvm.programs import VerbatimError, opened, warn
from zerogap.formats.atomic import replacing, require_writable
from zerogap.formats.libsvm.data import read_data
from zerogap.formats.libsvm.scale import Ranges, Span, format_ranges, format_rounded, parse_ranges


def scale(options: SimpleNamespace, data_path: str) -> None:
    limits, label_limits = (
        Span(options.lower, options.upper),
        options.y_limit and Span(*options.y_limit),
    )
    if not all(-np.inf < low < high < np.inf for low, high in (limits, label_limits or limits)):
        raise VerbatimError("inconsistent lower/upper specification")
    if options.save_file and options.restore_file:
        raise VerbatimError("cannot use -r and -s simultaneously")
    with opened(data_path, "file") as stream:
        data = read_data(stream, data_path)
    ranges = Ranges.of(data, limits, label_limits)
    if options.restore_file:
        ranges = _restored(options.restore_file, ranges, data_path)
    if options.save_file:
        require_writable(options.save_file, data_path)
        with replacing(options.save_file) as file:
            file.write(format_ranges(ranges))
    n_written = 0
    for rows in ranges.apply(data):
        sys.stdout.buffer.writelines(format_rounded(rows))
        n_written += len(rows.values)
    if n_written > data.X.nnz:
        warn(
            f"WARNING: original #nonzeros {data.X.nnz}\n       > new      #nonzeros {n_written}\n"
            "With -l 0, features that are never negative keep their zeros."
        )


def _restored(path: str, own: Ranges, data_path: str) -> Ranges:
    with opened(path, "file") as stream:
        saved = parse_ranges(stream.read(), path)
    for index in np.setdiff1d(own.features, saved.features):
        warn(
            f"WARNING: feature index {index} varies in {data_path}, but is not in {path}: dropped."
        )
    if saved.label_limits:
        return saved
    return replace(saved, label_span=own.label_span, label_limits=own.label_limits)
