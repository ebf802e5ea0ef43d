"""The HTML page in a real browser, the notebook's fragment, and the plots on their own."""

import io
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib import get_data_path
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

import zerogap as zg
from zerogap.explanation import drawing
from zerogap.explanation.html import to_mathml

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser):
    """Opens a file at a phone's width, and afterwards checks that it did nothing untoward."""
    page, trouble, requests = browser.new_page(viewport={"width": 375, "height": 700}), [], []
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", lambda error: trouble.append(error.message))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: requests.append(request.url))

    def opened(name):
        page.goto(Path(name).resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        return page

    yield opened
    assert trouble == []
    assert requests == [page.url]
    page.close()


def test_the_slider_moves_the_loss(run, opened):
    run("example houses -o houses.csv")
    run("fit houses.csv --target price -o houses.zg")
    run("explain houses.zg houses.csv --at 2,0.5,0.5 -o houses.html")
    page, houses = opened("houses.html"), zg.datasets.houses()
    objective = zg.LeastSquares(houses["area", "rooms"], houses["price"])

    def reading(name):
        return float(page.locator(f"output[name={name}]").text_content())

    assert (reading("loss"), reading("slope")) == (0.25, -0.5)
    page.locator("input[type=range]").fill("10")
    assert (reading("value"), reading("loss")) == (0.51, 0.2463)
    page.locator("select").select_option("area")
    page.locator("input[type=range]").press("End")
    assert 0.25 < reading("loss") == pytest.approx(objective.loss([2, reading("value"), 0.5]))
    assert page.locator("math").first.bounding_box()["height"] > 0


@pytest.mark.parametrize("target", [2, 3], ids=["least squares", "svm"])
def test_users_words_stay_text(run, opened, awkward, target):
    awkward.write_csv("table.csv")
    left_out = ["--exclude", awkward.columns[2]] if target == 3 else []
    run(["fit", "table.csv", "--target", awkward.columns[target], "--report", "a.html", *left_out])
    page = opened("a.html")
    assert page.locator("h1").text_content().endswith(awkward.columns[target])
    assert page.locator("img, b").count() == 0
    drawn = " ".join(page.locator("figure svg text").all_text_contents())
    labels = set(awkward["종류"]) if target == 3 else []
    assert [name for name in ["면적", "$a_{ coût$", *labels] if name not in drawn] == []


def test_control_characters_do_not_reach_the_terminal(awkward):
    X = awkward[:, :2].rename({"면적": "\x1b[2J\n"})
    text = str(zg.explain(zg.LinearRegression().fit(X, awkward[:, 2]), X, awkward[:, 2]))
    assert "\x1b" not in text
    assert r"\x1b[2J\n" in text


def test_a_notebook_gets_one_element(awkward):
    X, y = awkward[:, :2], awkward["종류"]
    html = zg.explain(zg.SVC().fit(X, y), X, row=0)._repr_html_().strip()
    assert html.startswith("<article")
    assert html.endswith("</article>")


def test_text_needs_no_extra_and_a_page_names_it(run):
    run("example houses -o houses.csv")
    run("fit houses.csv --target price -o houses.zg")
    script = """
import sys
sys.modules.update(matplotlib=None, jinja2=None, sklearn=None)
from zerogap.cli import main
command = ["explain", "houses.zg", "houses.csv"]
assert (main(command), main([*command, "-o", "houses.html"])) == (0, 1)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert "The normal equations" in done.stdout
    assert "zerogap[report]" in done.stderr


def test_formulas_become_mathml():
    scripts = "<msubsup><mi>r</mi><mrow><mi>i</mi></mrow><mrow><mn>2</mn></mrow></msubsup>"
    assert to_mathml("rᵢ² < -1") == f"<math><mrow>{scripts}<mo>&lt;</mo><mn>−1</mn></mrow></math>"


@pytest.mark.parametrize(
    "name",
    ["parabola", "descent", "residuals", "qq", "leverage", "boundary", "histogram", "confusion"],
)
def test_each_plot_draws_on_the_given_axes(name, awkward):
    X, plot, ax = awkward[:, :2], getattr(zg.plots, name), Figure().add_subplot()
    fits = [(zg.LinearRegression(), awkward[:, 2]), (zg.SVC(), awkward["종류"])]
    (model, y), (other, z) = fits[:: -1 if name in ("boundary", "histogram", "confusion") else 1]
    assert plot(model.fit(X, y), X, y, ax=ax) is ax
    assert ax.has_data()
    with pytest.raises(zg.InputError, match="This plot is for"):
        plot(other.fit(X, z), X, z, ax=ax)


@pytest.mark.filterwarnings("error:Glyph")
@pytest.mark.parametrize("installed_later", [False, True])
def test_a_saved_plot_finds_a_font_for_korean(awkward, installed_later, monkeypatch):
    if not subprocess.getoutput("fc-list :lang=ko 2>/dev/null"):
        pytest.skip("no Korean font is installed")
    if installed_later:
        bundled = [font for font in fontManager.ttflist if font.fname.startswith(get_data_path())]
        removed = replace(
            bundled[0], name="A Sans", fname="removed.ttf", style="normal", weight=400
        )
        monkeypatch.setattr(fontManager, "ttflist", [removed, *bundled])
    drawing._font_for.cache_clear()
    drawing._list_new_fonts.cache_clear()
    X = awkward[:, :2]
    model = zg.LinearRegression().fit(X, awkward[:, 2])
    ax = zg.plots.contributions(model, X, row=1, ax=Figure().add_subplot())
    ax.figure.savefig(io.BytesIO(), format="png")
    assert [text.get_text() for text in ax.get_yticklabels()] == [*X.columns, "intercept"]
