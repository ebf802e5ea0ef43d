"""Every row of `registry.MODELS`, through everything that can be done with a model.

A new row needs no test here, and fails these until each part of the product knows it.
"""

import json
import pickle
import subprocess
import sys
from dataclasses import fields, replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.metrics.pairwise import rbf_kernel

import zerogap as zg
from zerogap.cli import main
from zerogap.cli.fit.options import Parameters, Running
from zerogap.data.dataset import Block, InMemory
from zerogap.fitted import as_fitted
from zerogap.model import Affine, CoreModel
from zerogap.registry import MODELS, Fold
from zerogap.runtime.progress import Control

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(60, 3)), columns=["a", "b", "c"])
SIGNAL = X.to_numpy() @ [1.0, -2.0, 0.5] + 0.3 * RANDOM.normal(size=60)
TARGETS = {
    "regression": SIGNAL,
    "classification": np.where(SIGNAL > 0, "yes", "no"),
    "novelty_detection": None,
}
# They mean nothing on a command line, or are there only for scikit-learn's sake.
PYTHON_ONLY = {"copy_X", "decision_function_shape", "dual", "multi_class", "random_state"}
PYTHON_ONLY |= {
    "cv",
    "scoring",
    "gcv_mode",
    "store_cv_results",
    "alpha_per_target",
    "kernel_params",
}
PYTHON_ONLY |= {"precompute", "selection", "verbose"}
PYTHON_ONLY |= {"solver_options"}
IGNORED = {"QuantileRegressor": {"solver"}}
# scikit-learn's default penalty makes every coefficient of a quantile regression zero here.
ALPHAS = {"quantile": {"alpha": 0.0}, "quantile_lasso": {"alpha": 0.02}}


@pytest.fixture(params=MODELS.values(), ids=MODELS.keys())
def spec(request):
    return request.param


@pytest.fixture
def y(spec):
    return TARGETS[spec.task]


@pytest.fixture
def estimator(spec, y):
    # KernelRidge's own default is scikit-learn's, which is not the command line's.
    chosen = {"kernel": "rbf"} if "kernel" in spec.parameters else {}
    return getattr(zg, spec.estimator)(**chosen, **ALPHAS.get(spec.kind, {})).fit(X, y)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch, y):
    """Runs a command line that must succeed, in a folder that holds the table."""
    monkeypatch.chdir(tmp_path)
    (X if y is None else X.assign(y=y)).to_csv("data.csv", index=False)

    def run(line):
        code, (out, err) = main(line.split()), capsys.readouterr()
        assert code == 0, err
        return out

    return run


@pytest.fixture
def fit_line(spec):
    return f"fit data.csv --model {spec.name}" + (" --target y" if spec.needs_targets else "")


def assert_same_predictions(found, expected, tolerance=1e-9):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=tolerance)
    else:
        assert list(found) == list(expected)


def test_the_row_describes_its_estimator(spec, estimator):
    assert is_classifier(estimator) == spec.classifies
    assert is_regressor(estimator) == (spec.task == "regression")
    ignored = IGNORED.get(spec.estimator, set())
    assert estimator.get_params().keys() - PYTHON_ONLY - ignored <= spec.parameters
    core = as_fitted(estimator).core
    assert isinstance(core, CoreModel) and core.n_features == 3 and core.solver
    assert (MODELS[core.kind].module, MODELS[core.kind].task) == (spec.module, spec.task)
    assert (core.classes is not None) == spec.classifies


def test_every_estimator_has_a_row():
    names = {name for name in zg.__all__ if hasattr(getattr(zg, name), "get_params")}
    searches = {"SVCCV", "SVRCV"}  # They choose among the models of other rows.
    assert names - searches == {spec.estimator for spec in MODELS.values()}


def test_every_parameter_has_an_option(spec):
    assert spec.parameters <= {field.name for field in fields(Parameters) + fields(Running)}


def test_the_decision_form_gives_the_public_scores(estimator):
    form = as_fitted(estimator).core.decision_form()
    if isinstance(form, Affine):
        values = X.to_numpy() @ form.coef.T
    else:
        assert np.array_equal(form.coefficients_of(0), form.dual_coef[0])
        values = rbf_kernel(X, form.vectors, gamma=form.kernel.gamma) @ form.dual_coef.T
    scores = getattr(estimator, "decision_function", estimator.predict)(X)
    np.testing.assert_allclose((values + form.intercept)[:, 0], scores, atol=1e-10)


def test_it_is_verified_on_its_own_data_only(estimator, y):
    assert zg.verify(estimator, X, y).ok
    assert not zg.verify(estimator, X * 1.5, y).ok


def test_it_survives_a_file_and_a_pickle(estimator, y, tmp_path):
    zg.save(estimator, tmp_path / "model.zg")
    for copy in (zg.load(tmp_path / "model.zg"), pickle.loads(pickle.dumps(estimator))):
        assert type(copy) is type(estimator)
        assert np.array_equal(copy.predict(X), estimator.predict(X))
        assert as_fitted(copy).core.solver == as_fitted(estimator).core.solver
        assert zg.verify(copy, X, y).ok


def test_it_is_explained_under_its_title(estimator, y):
    title = as_fitted(estimator).spec.title
    assert title in str(zg.explain(estimator, X, y))
    assert str(zg.explain(estimator, X, y, row=0))


def test_its_family_fits_it_from_arrays_a_dataset_and_a_path(spec, y):
    settings, family, rows = spec.settings(tol=1e-9), spec.family, X.to_numpy()
    block = Block(rows, np.zeros(len(rows)) if y is None else y)
    model = family.fit(rows, y, None, settings)
    assert family.verify(model, rows, y, None).ok
    streamed = family.fit_dataset(InMemory(block, None), settings)
    ((on_path, proved),) = family.fit_path(Fold(block, rows, Control(), None), [replace(settings)])
    assert proved
    away = rows + 0.1  # A one-class model has training rows on its very boundary.
    assert_same_predictions(streamed.predict(away), model.predict(away), 1e-5)
    assert_same_predictions(on_path.predict(rows), model.predict(rows), 1e-5)


def test_the_commands_take_it(spec, estimator, run, fit_line):
    as_is = " --no-standardise" if spec.standardises else ""
    if spec.task == "regression" and "C" in spec.parameters:  # These follow the target's spread.
        for name in {"C", "epsilon", "tol"} & spec.parameters:
            as_is += f" --{name} {getattr(spec.settings(), name)}"
    as_is += f" --alpha {estimator.alpha}" if spec.kind in ALPHAS else ""
    facts = json.loads(run(f"{fit_line}{as_is} -o model.zg --json"))
    assert facts["model"] == spec.name and facts["certificate"]["ok"]
    assert spec.title in run(fit_line)
    assert "Optimal" in run("verify model.zg data.csv")
    assert as_fitted(estimator).spec.title in run("explain model.zg data.csv")

    if "rule" in spec.parameters:  # A table's folds are not scikit-learn's runs of rows.
        estimator.set_params(alphas=[facts["parameters"]["alpha"]]).fit(X, SIGNAL)
    new = X + 0.1
    new.to_csv("new.csv", index=False)
    run("predict model.zg new.csv -o predictions.csv")
    expected = estimator.predict(new)
    assert_same_predictions(pd.read_csv("predictions.csv").prediction, expected, 1e-6)

    run("export model.zg --to onnx -o model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (exported,) = session.run(["prediction"], {name: new[name].to_numpy() for name in new})
    assert_same_predictions(exported, expected, 1e-6)
    run("export model.zg --to libsvm -o model.txt")
    assert np.isfinite(zg.load("model.txt").predict(new.to_numpy())).all()


@pytest.mark.parametrize(
    "spec", [s for s in MODELS.values() if s.needs_targets], ids=lambda s: s.kind
)
def test_the_command_line_tunes_or_cross_validates_it(spec, run, fit_line):
    tuned = spec.parameters.intersection(spec.searched)
    facts = json.loads(run(f"{fit_line} --cv 3 --json" + (" --tune" if tuned else "")))
    assert set(facts.get("tuning", {}).get("best", ())) == tuned
    score = facts["held_out_score"]
    error = score.get("rmse", score.get("mean_pinball_loss"))
    assert score["accuracy"] > 0.8 if spec.classifies else error < SIGNAL.std() / 2


@pytest.mark.parametrize("spec", [s for s in MODELS.values() if s.streams], ids=lambda s: s.kind)
def test_one_that_streams_fits_the_same_from_a_file(run, fit_line):
    held, streamed = (
        json.loads(run(f"{fit_line} --json{more}")) for more in ("", " --memory 1e-4")
    )
    assert streamed["streamed"] and not held["streamed"]
    assert streamed["coefficients"] == pytest.approx(held["coefficients"], rel=1e-3)


def test_load_refuses_another_class_than_the_expected(tmp_path):
    zg.save(zg.Ridge().fit([[0.0], [1.0]], [0.0, 1.0]), tmp_path / "model.zg")
    assert type(zg.load(tmp_path / "model.zg", zg.Ridge)) is zg.Ridge
    with pytest.raises(zg.InputError, match="holds Ridge, and not SVC"):
        zg.load(tmp_path / "model.zg", zg.SVC)


@pytest.mark.parametrize("other", [zg.SVC, "model.zg", None])
def test_what_is_no_fitted_model_is_refused(other):
    with pytest.raises(zg.InputError, match=r"is a class|takes zerogap's models"):
        zg.verify(other, X, SIGNAL)


def test_the_table_and_the_help_import_no_solver():
    script = (
        "import sys; from zerogap.cli import main; main(['fit', '--help']);"
        "assert 'zerogap.registry' in sys.modules;"
        "assert not {'numpy', 'numba', 'polars'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
