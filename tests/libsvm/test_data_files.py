import io
import random
import re
import tracemalloc
from decimal import Decimal, localcontext

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from zerogap.errors import InputError
from zerogap.formats.libsvm import data as data_module
from zerogap.formats.libsvm.data import (
    ParsedLines,
    format_rows,
    parse_rows,
    read_batches,
    read_data,
)
from zerogap.formats.libsvm.scale import format_rounded

CLEAN = b"+1 1:0.5 3:-2\n-1\n2.5 2:1e3\n"


def read(text):
    return read_data(io.BytesIO(text), "data.txt")


@pytest.mark.parametrize("name", ["heart_scale", "housing_scale", "svmguide1", "dna.scale", "w8a"])
def test_real_files_read_as_in_scikit_learn(data_dir, name):
    path = data_dir / "libsvm" / name
    data, (X, y) = read(path.read_bytes()), load_svmlight_file(path)
    assert (data.X != X).nnz == 0
    assert np.array_equal(data.y, y)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \t\n\n"),
        CLEAN.replace(b" ", b"\t "),
        CLEAN.replace(b":", b": "),
        b"\xef\xbb\xbf" + CLEAN,
        "# größe: 1:2\n".encode() + CLEAN.replace(b"\n", b" # 9:9\n"),
        b"1 qid:7 1:0x.8p0 3:-2.\n-1 qid:7\n25e-1 02:+1000\n",
    ],
)
def test_every_spelling_gives_the_clean_file(text):
    data = read(text)
    assert data.X.toarray().tolist() == [[0.5, 0, -2], [0, 0, 0], [0, 1000, 0]]
    assert data.y.tolist() == [1, -1, 2.5]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"1 2:1 2:1", "'2:1' must be larger"),
        (b"1 1:0,5", "'1:0,5' is not of the form"),
        (b"1 1:", "'1:' is not of the form"),
        (b"1 -1:2", "'-1:2' is not of the form"),
        (b"1 1:2 oops", "'oops' is not of the form"),
        (b"1:2 2:3", "a number must stand here, not '1:2'"),
        (b"1 1:nan", "not a finite number"),
        (b"1 1:1e999", "not a finite number"),
        (b"1 1:0x1p9999", "not a finite number"),
        (b"1 1:1_0 1:1", "'1:1_0' is not of the form"),
        (b"1 1:1e", "'1:1e' is not of the form"),
        (b"inf 1:1", "not a finite number"),
        (b"1 2147483648:1", "above the limit"),
        (b"1 18446744073709551617:1", "above the limit"),
    ],
)
def test_a_fault_is_named_with_its_line(line, cause):
    with pytest.raises(InputError, match=f"Wrong input format at line 3 of data.txt: .*{cause}"):
        read(b"1 1:1\r\n\r\n" + line + b"\r\n1 1:1\r\n")


def test_numbers_are_correctly_rounded():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=3000) * 10.0 ** rng.integers(-12, 18, 3000)
    words = [
        form % x for form in ("%g", "%.9f", "%.15g", "%.16g", "%.17g", "%.30e") for x in numbers
    ]
    words += ["9007199254740993", "0.9007199254740993", "4.9e-324", "1e-400", "1" * 200, "-0"]
    values = read("".join(f"{word} 1:{word}\n" for word in words).encode())
    assert values.y.tolist() == values.X.data.tolist() == [float(word) for word in words]


def test_numbers_of_any_size_and_next_to_ties_are_correctly_rounded():
    rng = np.random.default_rng(3)
    numbers = rng.integers(1, 0x7FE << 52, 2000).view(float).tolist()
    numbers += rng.normal(size=1000).tolist() + (2.0 ** np.arange(-80, 80)).tolist()
    words = [form % x for form in ("%.6e", "%.16g", "%.17g", "%.18E", "%.25f") for x in numbers]
    with localcontext(prec=1200):
        ties = [(Decimal(x) + Decimal(np.nextafter(x, 0))) / 2 for x in numbers]
        words += [f"{tie:.{digits}e}" for tie in ties for digits in (17, 21, 26, 33, 800)]
    words += ["1e23", "8.5e22", "0e999", "1e+00005", "0." + "0" * 400 + "1e401", "1.e2", ".5E1"]
    values = read("".join(f"{word} 1:{word}\n" for word in words).encode())
    assert values.y.tolist() == values.X.data.tolist() == [float(word) for word in words]


def test_labels_to_predict_may_be_any_systems_nan():
    text = b"nan 1:1\n-NaN\n-nan(ind) 1:0x1p1\n-Infinity#\n2\n"
    (batch,) = read_batches(io.BytesIO(text), "data.txt")
    np.testing.assert_array_equal(batch.y, [np.nan, np.nan, np.nan, -np.inf, 2])
    assert batch.X.toarray().ravel().tolist() == [1, 0, 2, 0, 0]


def test_written_rows_read_back_exactly():
    rng = np.random.default_rng(1)
    starts = np.concatenate([[0], rng.choice([0, 3, 40], 6000).cumsum()])
    indices = np.concatenate([np.arange(count) * 7 for count in np.diff(starts)])
    rows = ParsedLines(rng.normal(size=(6000, 2)), starts, indices, rng.normal(size=starts[-1]))
    again = parse_rows(b"".join(format_rows(rows)), "rows", 2)
    assert all(map(np.array_equal, rows, again))


@pytest.mark.parametrize("outliers", [[], [1e-300, 1234567.0]])
def test_rounded_values_are_printfs(outliers):
    rng = np.random.default_rng(2)
    powers = 10.0 ** rng.integers(-15, 6, 20_000)
    ties = (rng.integers(100_000, 999_999, 20_000) + 0.5) / 1e5 * powers
    near_powers = powers * (1 - rng.choice([0, 1e-16, 4e-7, 5e-7, 6e-7], 20_000))
    dyadic = np.arange(1, 5000) / 128
    values = np.concatenate(
        [rng.uniform(-9, -1, 20_000) * powers, ties, near_powers, dyadic, outliers]
    )
    indices = rng.integers(0, 2**31, len(values)) >> rng.integers(0, 31, len(values))
    text = b"".join(
        format_rounded(ParsedLines(np.array([[0.1]]), np.array([0, len(values)]), indices, values))
    )
    expected = [f"{index}:{value:g}" for index, value in zip(indices, values, strict=True)]
    assert text.decode().split(" ") == ["0.10000000000000001", *expected, "\n"]


def test_a_huge_index_costs_no_memory():
    read(CLEAN)
    tracemalloc.start()
    data = read(b"1 5:1 2000000000:2\n-1 7:3\n")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert data.features.tolist() == [5, 7, 2_000_000_000]
    assert data.X.toarray().tolist() == [[1, 0, 2], [0, 3, 0]]


def test_batches_keep_every_row_and_count_lines(monkeypatch):
    monkeypatch.setattr(data_module, "_BYTES_PER_BATCH", 10)
    text = b"".join(b"%d 1:1\r\n\r\n" % row for row in range(20))
    batches = list(read_batches(io.BytesIO(text), "data.txt"))
    assert len(batches) > 5
    assert np.concatenate([batch.y for batch in batches]).tolist() == list(range(20))
    with pytest.raises(InputError, match="line 41 "):
        list(read_batches(io.BytesIO(text + b"oops"), "data.txt"))


def _reference(text):
    """The format, said slowly: rows of (label, pairs), or the number of the first bad line."""

    def number(word):
        if re.fullmatch(rb"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", word, re.I):
            return float(word)
        is_hex = re.fullmatch(rb"[+-]?0x([\da-f]+\.?[\da-f]*|\.[\da-f]+)", word, re.I)
        return float.fromhex(word.decode()) if is_hex else np.nan

    rows = []
    for line_number, line in enumerate(re.split(rb"\r\n|\r|\n", text), 1):
        line = re.sub(rb":[ \t]+", b":", line.split(b"#")[0])
        if words := re.findall(rb"[^ \t]+", line):
            found = [re.fullmatch(rb"\+?(\d+):(.*)", word) for word in words[1:]]
            pairs = [(int(m[1]), number(m[2])) if m else (0, np.nan) for m in found]
            indices = [-1, *(index for index, _ in pairs), 2**31]
            is_finite = np.isfinite([number(words[0]), *(value for _, value in pairs)]).all()
            if not is_finite or indices != sorted(set(indices)):
                return line_number
            rows.append((number(words[0]), pairs))
    return rows


def test_fuzzed_data_are_read_rightly_or_refused_at_the_right_line(mutate):
    rng, n_read = random.Random(0), 0
    for _ in range(6000):
        text = mutate(b"+1 1:0.25 12:-3e2 140:7\n-1\n2.5 2:.1 30:123456789.123456789\n", rng)
        expected = _reference(text)
        if isinstance(expected, int):
            with pytest.raises(InputError, match=f"at line {expected} of"):
                parse_rows(text, "fuzz")
            continue
        rows, n_read = parse_rows(text, "fuzz"), n_read + 1
        pairs = list(zip(rows.indices.tolist(), rows.values.tolist(), strict=True))
        spans = zip(rows.leading[:, 0], rows.starts, rows.starts[1:], strict=False)
        assert [(label, pairs[start:end]) for label, start, end in spans] == expected, text
    assert 500 < n_read < 5500
