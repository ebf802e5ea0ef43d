"""The HTML page in a real browser, the notebook's fragment, and the plots on their own."""

import io
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import sklearn.svm
from matplotlib import get_data_path
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager
from sklearn.metrics.pairwise import rbf_kernel

import zerogap as zg
from zerogap.explanation import drawing
from zerogap.explanation.document import Formula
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
    assert requests == [page.url.partition("#")[0]]
    page.close()


class Panel:
    """One control of a page."""

    def __init__(self, page, kind):
        self.page, self.find = page, page.locator(f"[data-kind={kind}]").locator

    def __getitem__(self, name):
        text = self.find(f"output[name={name}]").text_content()
        return float(text) if text[-1].isdigit() else text

    def set(self, **values):
        for name, value in values.items():
            self.find(f"input[name={name}]").fill(str(value))

    def path(self, name):
        return self.find(f".{name}").get_attribute("d")


@pytest.fixture
def houses(run, opened):
    run("example houses -o houses.csv")
    run("explain houses.csv --target price --at 2,0.5,0.5 -o houses.html")
    return opened("houses.html")


def test_the_derivation_folds_away_behind_the_result(houses):
    steps = houses.locator("details")
    assert houses.locator("#step-1 table").is_visible()
    assert not houses.locator("math").first.is_visible()
    steps.first.locator("summary").press("Enter")
    assert houses.locator("math").first.bounding_box()["height"] > 0
    assert houses.locator("details[open]").count() == 1
    houses.locator(".unfold").press("Space")
    assert houses.locator("details[open]").count() == steps.count() == 9
    assert houses.evaluate("document.documentElement.scrollWidth") <= 375
    houses.locator(".unfold").click()
    houses.get_by_role("link", name="The normal equations").click()
    houses.locator("details[open]", has_text="The normal equations").wait_for()


def test_the_slider_moves_the_loss(houses):
    panel, data = Panel(houses, "slider"), zg.datasets.houses()
    objective = zg.LeastSquares(data["area", "rooms"], data["price"])
    assert (panel["loss"], panel["slope"]) == (0.25, -0.5)
    panel.find("input").fill("10")
    assert (panel["value"], panel["loss"]) == (0.51, 0.2463)
    panel.find("select").select_option("area")
    panel.find("input").press("End")
    assert 0.25 < panel["loss"] == pytest.approx(objective.loss([2, panel["value"], 0.5]))


@pytest.mark.parametrize("first", [1, 0], ids=["intercept", "through the origin"])
def test_dragging_the_line_shows_the_loss_and_gradient_of_every_row(opened, tmp_path, first):
    rng = np.random.default_rng(0)
    x, weights = 5 + rng.normal(size=200), rng.integers(1, 4, 200)
    y, X = 2 * x + rng.normal(size=200), np.column_stack([np.ones(200), x])[:, 1 - first :]
    model = zg.Ridge(3, fit_intercept=bool(first)).fit(x[:, None], y, sample_weight=weights)
    zg.explain(model, x[:, None], y, weights).to_html(tmp_path / "line.html")
    page = opened(tmp_path / "line.html")
    panel, names, seen = Panel(page, "line"), ["intercept", "slope"][1 - first :], set()

    def check():
        theta = np.array([panel[name] for name in names])
        r = X @ theta - y
        assert panel["loss"] == pytest.approx((weights @ r**2 + 3 * theta[-1] ** 2) / 2, rel=1e-4)
        gradient = X.T @ (weights * r) + 3 * theta * (np.arange(len(theta)) == first)
        assert [panel[f"{name}_gradient"] for name in names] == pytest.approx(gradient, abs=0.2)
        seen.add((panel["loss"], panel.path("residuals")))

    check()
    panel.find(".frame").scroll_into_view_if_needed()
    box = panel.find(".frame").bounding_box()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 0.5 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 0.2 * box["height"])
    page.mouse.up()
    check()
    panel.find("input").last.press("ArrowLeft")
    check()
    panel.find("button").click()
    check()
    assert len(seen) == 4
    assert (panel["loss"], panel["slope"]) == (panel["least"], pytest.approx(model.coef_[0], 1e-5))


def test_a_learning_rate_crawls_converges_and_diverges(houses):
    panel, outcomes = Panel(houses, "frames"), []
    panel.find("input").press("Home")
    for _ in range(10):
        # Centred, area is at its best already, and rooms has curvature 1 and lacks 0.5.
        assert panel["loss"] == pytest.approx(0.125 + (1 - panel["rate"]) ** 30 / 8, rel=1e-4)
        outcomes.append(panel["outcome"])
        panel.find("input").press("ArrowRight")
    assert list(dict.fromkeys(outcomes)) == ["crawls", "converges", "will diverge"]


def test_your_own_w_and_b_against_the_best_margin(opened, tmp_path):
    X, y = [[2, 2], [3, 3], [0, 0], [-1, 0]], [1, 1, -1, -1]
    model = zg.SVC(kernel="linear", C=np.inf).fit(X, y)
    zg.explain(model, X, y, language="ko").to_html(tmp_path / "points.html")
    panel = Panel(opened(tmp_path / "points.html"), "plane")
    panel.set(w1=1, w2=0, b=-1)
    assert (panel["margin"], panel["short"], panel["objective"]) == (2, 0, 0.5)
    line = panel.path("line")
    panel.find("input[name=b]").press("ArrowRight")
    assert (panel["short"], panel["objective"]) == (1, "∞")
    assert panel.path("line") != line
    panel.find("button").press("Enter")
    assert [panel[name] for name in ("w1", "w2", "b", "objective")] == [0.5, 0.5, -1, 0.25]
    assert panel["margin"] == panel["best_margin"] == 2.82843


def test_the_sliders_for_c_and_gamma_show_real_fits(opened, tmp_path):
    X = np.random.default_rng(0).normal(size=(50, 2))
    y = X[:, 0] * X[:, 1] > 0
    zg.explain(zg.SVC(gamma=0.5).fit(X, y), X, y).to_html(tmp_path / "rbf.html")
    panel, boundaries = Panel(opened(tmp_path / "rbf.html"), "frames"), set()
    for name, key, C, gamma in ("C", "ArrowRight", 10, 0.5), ("gamma", "End", 10, 5):
        panel.find(f"input[name={name}]").press(key)
        assert (panel["C"], panel["gamma"], panel["proved"]) == (C, gamma, "yes")
        theirs = sklearn.svm.SVC(C=C, gamma=gamma, tol=1e-8).fit(X, y)
        beta, K = theirs.dual_coef_[0], rbf_kernel(theirs.support_vectors_, gamma=gamma)
        assert panel["primal"] == pytest.approx(np.abs(beta).sum() - beta @ K @ beta / 2, rel=1e-2)
        assert panel["wrong"] == np.count_nonzero(theirs.predict(X) != y)
        boundaries.add(panel.path("line"))
    assert len(boundaries) == 2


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
    markup = to_mathml(Formula("rᵢ² < -1"))
    assert markup == f"<math><mrow>{scripts}<mo>&lt;</mo><mn>−1</mn></mrow></math>"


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


def test_the_slider_for_nu_stops_where_a_rare_class_allows():
    X, y = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) < 3
    (control,) = zg.explain(zg.NuSVC(nu=0.1).fit(X, y), X, y).sections[-1].blocks
    nus = {frame["readings"]["nu"] for frame in control.build().data["frames"]}
    assert 0.1 in nus
    assert max(nus) < 2 * 3 / 30
