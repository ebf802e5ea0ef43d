"""A table as people save it reads as the clean one does, or is refused with the cause."""

import csv
import datetime
import gzip
import io
import random
import re
import unicodedata

import pandas as pd
import polars as pl
import pytest
import xlsxwriter

from zerogap import InputError
from zerogap.tables import csv as delimited
from zerogap.tables.options import Context, ReadOptions
from zerogap.tables.reader import LINE, TableReader
from zerogap.tables.source import Source

CLEAN = """town,mass,price,day
Köln,3750,1234.5,2007-11-11
서울,13250,,2007-11-21
Köln,950,-0.25,2008-01-02
"""
KINDS = {"town": "category", "mass": "number", "price": "number", "day": "date"}
VALUES = [("Köln", 3750, 1234.5, 13828), ("서울", 13250, None, 13838), ("Köln", 950, -0.25, 13880)]


@pytest.fixture
def read(tmp_path):
    def parsed(content, expected=("mass",), **options):
        path = tmp_path / "a [table].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        table = TableReader(path, ReadOptions(**options), expected)
        return pl.concat(table.rows({name: table.kind(name) for name in expected}))

    return parsed


def column(read, cells, separator=",", **options):
    lines = "".join(f'"{cell}"{separator}1\n' for cell in cells)
    return read(f"x{separator}y\n{lines}", ["x"], **options)["x"].to_list()


SPELLINGS = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r").rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "gzip": gzip.compress(CLEAN.encode()),
    "title": "Mass, by town,,\n,,,\n" + CLEAN,
    "export notes": "sep=,\n# Exported: 2016-03-26\n\n" + CLEAN,
    "group names": "Place,Figures,,When\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n") + ",,,\n,,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "separators after the rows only": CLEAN.replace("\n", ",\n").replace("day,", "day"),
    "separators after the header only": CLEAN.replace("day", "day,,"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "compact dates": re.sub(r"-(\d\d)-", r"\1", CLEAN),
    "header case": CLEAN.replace("town,mass", " TOWN ,Mass "),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("1234.5", '"1,234.5"'),
    "missing word": CLEAN.replace(",,", ", #DIV/0!,"),
    "german": CLEAN.replace(",", ";").replace(".", ",").replace("3750", "3.750"),
    "french": CLEAN.replace(",", ";").replace(".", ",").replace("13250", "13\u202f250"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_a_file_give_the_clean_values(read, spelling):
    assert read(SPELLINGS[spelling], KINDS).drop(LINE).rows() == VALUES


def test_totals_are_left_out_and_named(read):
    with pytest.warns(match="totals on line 5"):
        assert read(CLEAN + "Total,17950,1234.25,\n", KINDS).drop(LINE).rows() == VALUES


@pytest.mark.parametrize("padding", ["", ",,,"])
def test_means_and_notes_below_the_table_are_left_out_and_named(read, padding):
    footer = f"Mean,5983,617.1,\nSum,17950,,\n\nSource: a survey{padding}\n* Not final{padding}\n"
    with pytest.warns(match="left out") as told:
        assert read(CLEAN + footer, KINDS).drop(LINE).rows() == VALUES
    assert [re.search(r"line (\d)", str(each.message))[1] for each in told] == list("5689")


def test_a_firm_named_total_is_data(read):
    assert read("firm,mass\nShell,5\nBP,7\nTotal,8\n")["mass"].to_list() == [5, 7, 8]


@pytest.mark.parametrize("name", ["Li", '"Li, Na"'])
@pytest.mark.parametrize("row", ["Ng,7", "Ng", "Ng,1,234,"])
def test_a_row_of_another_length_is_refused_unless_declared(read, name, row):
    content = f"name,age,mass\n{name},30,\n\nBo,5,6\n{row}\nAl,1,2\n"
    with pytest.raises(InputError, match=r"Line 5 .* has [124] field.*--ragged"):
        read(content)
    assert read(content, ragged=True)["mass"].to_list() == [
        None,
        6,
        234 if "234" in row else None,
        2,
    ]


@pytest.mark.parametrize(
    ("separator", "early"), [(",", "1.5"), (",", "2"), (";", "2"), (";", "1,5"), (",", "1,5")]
)
@pytest.mark.parametrize(
    "late", ["1.234", "1,234", "1,2,3", "1.5", "NA", "", " 7 ", "1e3", "x", "inf"]
)
def test_a_late_cell_reads_the_same_in_any_batch(read, monkeypatch, separator, early, late):
    content = f"mass{separator}n\n" + f'"{early}"{separator}1\n' * 70
    content += f'"{late}"{separator}1\n"{early}"{separator}1\n'

    def outcome():
        try:
            return read(content).rows()
        except InputError as error:
            return re.search(r"line \d+", str(error))[0]

    at_once = outcome()
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 20)
    assert outcome() == at_once


def test_months_are_their_first_days(read):
    for cells in (["1970-02", "1971-01"], ["Feb 1970", "January 1971"], ["2/1970", "01/1971"]):
        assert column(read, cells) == [31, 365]
    assert column(read, ["20240131", "20240231"]) == [20240131, 20240231]


def test_a_row_of_missing_values_keeps_its_place(read):
    assert read("a\tmass\n1\t2\n\t\n\n3\t4\n")["mass"].to_list() == [2, None, 4]
    assert read('mass\n2\n""\n\n')["mass"].to_list() == [2, None]
    pl.DataFrame({"mass": [2, None, 4]}).write_excel(buffer := io.BytesIO())
    assert read(buffer.getvalue())["mass"].to_list() == [2, None, 4]
    assert read("a,mass\n1,2\n,\n3,4\n")["mass"].to_list() == [2, None, 4]
    assert read("mass\n2\n\n4\n\n")["mass"].to_list() == [2, None, 4]


def test_another_encoding_is_named_by_the_user(read):
    content = "town,mass\nЃорче Петров,1\n".encode("cp1251")
    with pytest.raises(InputError, match="--encoding"):
        read(content)
    assert read(content, ["town"], encoding="cp1251")["town"].to_list() == ["Ѓорче Петров"]


def test_parquet_and_frames_give_the_clean_values(read):
    frame = pl.read_csv(CLEAN.encode(), try_parse_dates=True)
    frame.write_parquet(buffer := io.BytesIO())
    assert read(buffer.getvalue(), KINDS).drop(LINE).rows() == VALUES
    for data in (frame, pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"]), frame.to_dict()):
        table = TableReader(data)
        assert {name: table.kind(name) for name in KINDS} == KINDS
        assert next(table.rows(KINDS)).drop(LINE).rows() == VALUES


def test_a_workbook_keeps_every_digit_and_its_row_numbers(read):
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        book.add_worksheet("Notes").write(0, 0, "Exported today")
        sheet = book.add_worksheet("Data")
        sheet.write(1, 1, "A title")
        sheet.write_column(3, 1, ["mass", 1.2345678912345e-12, "NA", 0.12345678912345])
        days = [datetime.date(2007, 11, 11)] * 3
        sheet.write(3, 2, "day")
        sheet.write_column(4, 2, days, book.add_format({"num_format": "dd/mm/yy"}))
    assert read(buffer.getvalue(), ["mass", "day"]).rows() == [
        (1.2345678912345e-12, 13828, 5),
        (None, 13828, 6),
        (0.12345678912345, 13828, 7),
    ]
    with pytest.raises(InputError, match="sheets are 'Notes', 'Data'"):
        read(buffer.getvalue(), sheet="data")


@pytest.mark.parametrize(
    ("cells", "separator", "options", "values"),
    [
        (["1,234", "950"], ",", {}, [1234, 950]),
        (["1,234", "0,5"], ",", {}, [1.234, 0.5]),
        (["1.234", "2.5"], ";", {}, [1.234, 2.5]),
        (["1.234", "1.234.567"], ";", {}, [1234, 1234567]),
        (["1.234", "2.000"], "\t", {}, [1.234, 2]),
        (["1.234", "2"], ";", {"decimal": ","}, [1234, 2]),
        (["1'234.5", "12,34,567", "−３", "1e3", "none"], ",", {}, [1234.5, 1234567, -3, 1e3, None]),
        (["-999", "1", "NA"], ",", {"missing": ("-999",)}, [None, 1, None]),
        (["NA", "EU", "", "None"], ",", {}, [None, "EU", None, "None"]),
        (["NA", "EU", ""], ",", {"missing": ("",)}, ["NA", "EU", None]),
        (["NA", "EU", "n.d."], ",", {"missing": ("N.D.",)}, [None, "EU", None]),
        (["May 20-26", "June 2-14"], ",", {}, ["May 20-26", "June 2-14"]),
        (["1st", "2nd", "3rd"], ",", {}, ["1st", "2nd", "3rd"]),
    ],
)
def test_cells(read, cells, separator, options, values):
    assert column(read, cells, separator, **options) == values


def test_other_columns_settle_the_decimal_mark_unless_the_separator_disagrees(read):
    assert read("mass;size\n3.750;39,1\n")["mass"].to_list() == [3750]
    with pytest.raises(InputError, match="ambiguous"):
        read('mass,answers\n3.750,"1,2"\n')


def test_a_word_for_missing_numbers_also_means_missing_text(read):
    assert read("sex,mass\nm,-\n-,2\nf,3\n", ["sex"])["sex"].to_list() == ["m", None, "f"]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%Y. %m. %d.", "%Y년 %m월 %d일", "%a, %d %b %Y"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.%f%z", "%m/%d/%Y %I:%M %p"),
    ],
)
def test_dates(read, form):
    zone = datetime.timezone(datetime.timedelta(hours=-5.5)) if "%z" in form else datetime.UTC
    times = [(0, 30), (18, 0)] if ":" in form else [(0, 0), (0, 0)]
    days = [(2024, 1, 31), (1999, 2, 3)]
    moments = [datetime.datetime(*d, *t, tzinfo=zone) for d, t in zip(days, times, strict=True)]
    expected = [moment.timestamp() / 86_400 for moment in moments]
    assert column(read, [m.strftime(form) for m in moments]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1", "2", "three"], ",", "'three' on line 4 .* is not a number"),
        (["7.1", "<5", "<5", "<5", "8.2"], ",", "'<5' on line 3 .* is not a number"),
        (["1", "inf"], ",", "'inf' on line 3 .* is infinite"),
        (["1.5", "2.5", "3,5"], ";", "'3,5' on line 4 .* --decimal"),
        (["1.234", "2"], ";", "'1.234' on line 2 .* ambiguous.*--decimal"),
        (["2", "1,234"], "\t", "'1,234' on line 3 .* ambiguous.*--decimal"),
        (["$1", "€2.50", "$3"], ",", "line 3 .* unit"),
        (["1", "2", "3k"], ",", "line 4 .* unit"),
        (["3.871", "950"], "\t", "'3.871' on line 2 .* ambiguous.*--decimal"),
        (["01/02/2024", "03/04/2024"], ",", "line 2 .* ambiguous.*--date-order"),
        (["2024-01-31", "2024-02-30"], ",", "line 3 .* not a date"),
        (["13/01/2024", "01/13/2024"], ",", "line 2 .* ambiguous"),
    ],
)
def test_cells_that_are_refused(read, cells, separator, message):
    with pytest.raises(InputError, match=message):
        column(read, cells, separator)


def test_the_order_of_a_date_can_be_given(read):
    assert column(read, ["01/02/1970"], date_order="dmy") == [31]
    assert column(read, ["01/02/1970"], date_order="mdy") == [1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,mass\n", "empty"),
        ("a,mass\n1,1,234\n", "Line 2 .* 3 fields"),
        ('a,mass\n"x\ny",1\n"z,2\nw,3\n', "Line 4 .* stray quote"),
        ("mass,mass\n1,2\n", "2 columns .* named 'mass'"),
        ("a,mas\n1,2\n", "no column 'mass'.* Did you mean 'mas'"),
        ("a,b\nx,mass\ny,mass\nz,w\n", "no column 'mass'"),
        (gzip.compress(CLEAN.encode())[:-12], "cut off"),
        (b"PAR1\x15\x04 and no more", "cut off"),
        (b"PK\x03\x04 and no more", "cut off"),
        (b"\xd0\xcf\x11\xe0 and no more", "not a workbook"),
    ],
)
def test_files_that_are_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_an_endless_line_is_refused(read, monkeypatch):
    monkeypatch.setattr(delimited, "LONGEST_LINE", 1000)
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        read(gzip.compress(b"1" * 100_000))


def test_a_glob_reads_every_file_by_its_own_header(tmp_path):
    (tmp_path / "1.csv").write_text("a,b\n1,2\n")
    (tmp_path / "2.csv").write_text("B;A\n4;3\n")
    rows = TableReader(tmp_path / "*.csv").rows({"a": "number", "b": "number"})
    assert pl.concat(rows).drop(LINE).rows() == [(1, 2), (3, 4)]


def test_fuzzed_tables_come_back_cell_for_cell_with_their_lines(tmp_path, monkeypatch):
    rng, path = random.Random(0), tmp_path / "fuzz.csv"
    monkeypatch.setattr(delimited, "HEADER_SEARCH_ROWS", 2)
    for _ in range(150):
        monkeypatch.setattr(delimited, "CHUNK_BYTES", rng.choice([1, 9, 40, 1000]))
        separator, alphabet = rng.choice(",;\t"), rng.choice(["ab1é", 'a1",;\t', 'a"\n, ^x'])
        cell = lambda: "".join(rng.choices(alphabet, k=rng.randrange(4))).lstrip(" ")  # noqa: B023, E731
        rows = [[f"r{at}", cell(), cell()] for at in range(rng.randrange(1, 12))]
        writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator="\n")
        writer.writerow(["row", "p", "q"])
        lines = []
        for row in rows:
            text.write("\n" * (rng.random() < 0.1))
            lines.append(text.getvalue().count("\n") + 1)
            writer.writerow(row)
        path.write_text(text.getvalue(), encoding="utf-8")
        batches = list(Source(path).batches(Context(expected=["row"])))
        assert [list(row) for b in batches for row in b.cells.fill_null("").rows()] == rows
        assert [line for batch in batches for line in batch.lines] == lines


def test_fuzzed_bytes_are_read_or_refused(read):
    rng = random.Random(1)
    pieces = [*'",;\t\n\r\0 .-/:', "\ufeff", "1e999", "NA", "31.02.2020", "٣", "Total", "\n\n"]
    for _ in range(200):
        text = list(CLEAN)
        for _ in range(rng.randrange(1, 5)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(3)] = rng.choice(pieces)
        try:
            table = read("".join(text), ["mass"])
        except InputError:
            continue
        digits = re.sub(r"\D", "", unicodedata.normalize("NFKC", "".join(text)))
        if table["mass"].dtype == pl.Float64:
            assert all(re.sub(r"\D", "", f"{m:g}").strip("0") in digits for m in table["mass"] if m)
