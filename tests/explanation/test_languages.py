"""Every message has its translation, and a Korean report holds no English."""

import ast
import re
from concurrent.futures import ThreadPoolExecutor
from string import Formatter

import numpy as np
import polars as pl
import pytest
from babel.messages.pofile import read_po
from matplotlib.figure import Figure as Canvas
from matplotlib.text import Text

import zerogap as zg
from tests.explanation.models import CLASSES, MACHINES, REGRESSIONS, TARGET, X
from zerogap.explanation.document import Control, Figure
from zerogap.language import CATALOGUES, in_language, languages
from zerogap.registry import MODELS

SOURCE = CATALOGUES.parent
# What stays in Latin letters: commands, functions, abbreviations, and these tests' own labels.
NOT_ENGLISH = re.compile(
    r"--[a-z-]+|zerogap verify|zg\.\w+|\w+=|gamma|\b(zerogap|resid|inf|max|exp|tanh|high|low)\b"
)


def english_in(text):
    return set(re.findall(r"[A-Za-z][a-z]{2,}", NOT_ENGLISH.sub("", text)))


def entries(language):
    found = []
    for path in sorted((CATALOGUES / language).glob("*.po")):
        with path.open("rb") as file:
            found += [message for message in read_po(file, abort_invalid=True) if message.id]
    return found


def messages():
    template = (SOURCE / "explanation/assets/report.html").read_text("utf-8")
    found = {*re.findall(r'tr\("(.*?)"\)', template), *(spec.title for spec in MODELS.values())}
    for path in SOURCE.rglob("*.py"):
        text = path.read_text("utf-8")
        for node in ast.walk(ast.parse(text)) if "zerogap.language" in text else []:
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("tr", "trn"):
                assert not isinstance(node.args[0], ast.JoinedStr), f"An f-string in {path}"
                texts = [each.value for each in node.args[:2] if isinstance(each, ast.Constant)]
                if texts:
                    found.add(tuple(texts) if node.func.id == "trn" else texts[0])
    return found


def placeholders(text):
    return {(name, spec) for _, name, spec, _ in Formatter().parse(text) if name}


@pytest.mark.parametrize("language", languages()[1:])
def test_every_message_is_translated_with_its_placeholders(language):
    translated = entries(language)
    missing = messages() - {entry.id for entry in translated if entry.string and not entry.fuzzy}
    assert not missing, "".join(f'\nmsgid "{message}"\nmsgstr ""\n' for message in missing)
    for entry in translated:
        source = entry.id[-1] if entry.pluralizable else entry.id
        for text in entry.string if entry.pluralizable else [entry.string]:
            assert placeholders(text) == placeholders(source), source


def test_no_particle_depends_on_how_a_value_is_pronounced():
    """은 or 는, 이 or 가: which is right depends on the last sound of the user's word or number."""
    particle = re.compile(r"\}[”)]?(은|는|이|가|을|를|와|과|으로|로)\b")
    assert [entry.string for entry in entries("ko") if particle.search(str(entry.string))] == []


def everything_said(explanation):
    """The text, and the words of its figures and controls."""
    said = [str(explanation), *(section.title for section in explanation.sections)]
    with in_language(explanation.language):
        for block in (block for section in explanation.sections for block in section.blocks):
            if isinstance(block, Figure):
                block.draw((canvas := Canvas()).add_subplot())
                said += [block.caption, *(text.get_text() for text in canvas.findobj(Text))]
            elif isinstance(block, Control):
                panel = block.build()
                said += [block.title, panel.caption, panel.button, *panel.readings.values()]
                said += [each.label for each in panel.ranges] + [each.title for each in panel.view]
                for frame in panel.data.get("frames", []):
                    said += [
                        value for value in frame["readings"].values() if isinstance(value, str)
                    ]
    return " ".join(said)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "case", [*MACHINES.values(), *REGRESSIONS.values()], ids=[*MACHINES, *REGRESSIONS]
)
def test_every_report_draws_and_has_no_english_left(case):
    model, X, y, weights = case
    explanation = zg.explain(model.fit(X, y, sample_weight=weights), X, y, weights, language="ko")
    assert english_in(everything_said(explanation)) == set()


def test_verdicts_searches_and_notes_are_korean_too():
    frame = pl.DataFrame({"가": X[:, 0], "나": 2 * X[:, 0], "다": np.arange(60) < 1, "값": TARGET})
    reports = [
        (zg.SVCCV(Cs=[1, 10], gammas=[0.1], cv=2).fit(X, CLASSES), X, CLASSES),
        (zg.SVC().fit(X, CLASSES), X[::-2], CLASSES[::-2]),
        (zg.LinearSVC().fit(X, CLASSES), X[::-2], CLASSES[::-2]),
        (zg.LinearRegression().fit(X, TARGET), X, -TARGET),
        (zg.LinearRegression().fit(X**0, TARGET), X**0, TARGET),
        (zg.ols("값 ~ 가 + 나 + 다", frame.cast({"다": float}), cov_type="HC1"),),
    ]
    for report in reports:
        assert english_in(str(zg.explain(*report, language="ko"))) == set()
        assert english_in(str(zg.explain(*report, row=1, language="ko"))) == set()


def test_users_words_are_neither_translated_nor_filled_in():
    names = ["residual", "{count}", "%s {0.__class__}", "면적"]
    model = zg.LinearRegression().fit(X, TARGET)
    text = str(zg.explain(model, X, TARGET, feature_names=names, language="ko"))
    assert [name for name in names if name not in text] == []


def test_a_language_lasts_for_one_report_in_one_thread():
    model = zg.LinearRegression().fit(X, TARGET)
    with ThreadPoolExecutor(2) as pool:
        texts = pool.map(lambda k: str(zg.explain(model, X, TARGET, language=k)), ["ko", "en"] * 2)
    assert [bool(re.search("[가-힣]", text)) for text in texts] == [True, False] * 2
    assert str(model.certificate_).startswith("Optimal")


@pytest.mark.parametrize("language", ["fr", "../ko", None])
def test_an_unknown_language_is_refused(language):
    with pytest.raises(zg.InputError, match="language must be one of en, ko"):
        zg.explain(zg.Ridge().fit(X, TARGET), X, TARGET, language=language)


@pytest.mark.parametrize("name", zg.plots.__all__)
def test_a_plot_alone_is_in_korean_too(name):
    X = np.random.default_rng(0).normal(size=(30, 2))
    y, ax = X[:, 0] + X[:, 1] ** 2, Canvas().subplots()
    if name == "coefficients":
        arguments = [zg.ols("y ~ x", {"x": X[:, 0], "y": y})]
    elif name in ("boundary", "confusion", "histogram"):
        arguments = [zg.SVC().fit(X, 1 * (y > 1)), X, 1 * (y > 1)]
    else:
        arguments = [zg.LinearRegression().fit(X, y), X, y][: 2 if name == "contributions" else 3]
    getattr(zg.plots, name)(*arguments, ax=ax, language="ko")
    said = " ".join(text.get_text() for text in ax.findobj(Text))
    assert re.search("[가-힣]", said) and not english_in(said)
