"""What only Windows can show. pytest collects this file only where it is named."""

import io
import locale
from pathlib import Path

from zerogap.cli import main
from zerogap.formats.libsvm.data import read_data


def test_libsvm_numbers_under_a_locale_with_a_decimal_comma():
    words = ["0.5", "1.5e3", "0.12345678901234567", "4.9e-324"]
    locale.setlocale(locale.LC_NUMERIC, "de-DE")
    try:
        assert locale.localeconv()["decimal_point"] == ","
        data = read_data(io.BytesIO(" 1:1\n".join(words).encode()), "data")
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")
    assert data.y.tolist() == [float(word) for word in words]


def test_an_output_that_is_open_elsewhere_is_named_and_stays_whole(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("out.csv").write_bytes(b"earlier")
    with Path("out.csv").open("rb"):
        assert main(["example", "-o", "out.csv"]) == 1
    assert "error: out.csv: " in capsys.readouterr().err
    assert [path.read_bytes() for path in Path().iterdir()] == [b"earlier"]


def test_a_forbidden_name_is_not_taken_for_a_closed_pipe(tmp_path, capsys):
    assert main(["example", "-o", str(tmp_path / "what?.csv")]) == 1
    assert "what?.csv" in capsys.readouterr().err
