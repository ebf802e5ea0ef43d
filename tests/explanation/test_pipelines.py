"""`verify`, `explain` and the plots reach the model inside pipelines and searches."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal
from sklearn import svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder

import zerogap as zg
from zerogap.fitted import as_fitted
from zerogap.formats.libsvm.export import libsvm_files
from zerogap.formats.onnx import to_onnx

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal([5e4, 40], [2e4, 10], (60, 2)), columns=["income", "age"])
TARGET = X.income / 2e4 - X.age / 10 + RANDOM.normal(size=60)
LABELS = np.where(TARGET > -1.5, "yes", "no")
MIXED = X.assign(town=RANDOM.choice(["a", "b", "c"], 60), age=X.age.mask(X.index % 7 == 0))
SCALED = StandardScaler().fit_transform(X)


def scaled(model):
    return make_pipeline(StandardScaler(), model)


def encoded(encoder, model):
    parts = (encoder, ["town"]), (make_pipeline(SimpleImputer(), StandardScaler()), [0, 1])
    return make_pipeline(make_column_transformer(*parts), model)


COMPOSITES = {
    "flat": scaled(zg.SVC()),
    "nested": Pipeline([("skip", "passthrough"), ("rest", scaled(make_pipeline(zg.LinearSVC())))]),
    "search around": GridSearchCV(scaled(zg.SVC()), {"svc__C": [0.1, 10]}, cv=2),
    "search inside": scaled(GridSearchCV(zg.NuSVC(), {"nu": [0.3, 0.5]}, cv=2)),
    "tuned": scaled(zg.SVCCV(Cs=2, gammas=2, cv=2)),
    "components": make_pipeline(scaled(PCA(svd_solver="full")), zg.SVC()),
    "columns": encoded(OneHotEncoder(), zg.SVC()),
    "cross-fitted": encoded(TargetEncoder(cv=KFold(3)), zg.SVC()),
    "frames": make_pipeline(StandardScaler().set_output(transform="pandas"), zg.SVC()),
    "scikit-learn's": scaled(svm.SVC(tol=1e-6)),
}


@pytest.mark.parametrize("name", COMPOSITES)
def test_the_proof_and_the_explanation_go_through_the_transforms(name):
    rows = MIXED if name in ("columns", "cross-fitted") else X
    model = COMPOSITES[name].fit(rows, LABELS)
    assert zg.verify(model, rows, LABELS).ok
    assert not zg.verify(model, rows.assign(income=2 * rows.income), LABELS).ok
    assert not zg.verify(model, rows, LABELS[::-1]).ok
    assert zg.explain(model, rows, LABELS).ok
    assert model.predict(rows[5:6])[0] in str(zg.explain(model, rows[5:6], row=0))


def test_an_explanation_names_the_steps_and_their_columns():
    model = encoded(OneHotEncoder(), zg.Ridge()).fit(MIXED, TARGET.rename("spend"))
    text = " ".join(str(zg.explain(model, MIXED, TARGET.rename("spend"))).split())
    for words in "onehotencoder__town_b", "for spend", "made by the pipeline's columntransformer":
        assert words in text


def test_text_and_weights():
    texts = [f"w{row % 5} w{row % 3} {label}" for row, label in enumerate(LABELS)]
    weights = 1.0 + np.arange(60) % 4
    model = make_pipeline(TfidfVectorizer(), zg.SVC())
    model.fit(texts, LABELS, svc__sample_weight=weights)
    assert zg.verify(model, texts, LABELS, weights).ok
    assert not zg.verify(model, texts, LABELS).ok


def drawn(plot, *data):
    ax = getattr(zg.plots, plot)(*data, ax=Figure().subplots())
    shapes = [line.get_xydata() for line in ax.lines]
    shapes += [points.get_offsets() for points in ax.collections]
    shapes += [patch.get_path().vertices for patch in ax.patches]
    shapes += [image.get_array() for image in ax.images]
    return np.concatenate([np.ravel(shape) for shape in shapes])


@pytest.mark.parametrize(
    ("final", "y", "plots"),
    [
        (zg.LinearRegression(), TARGET, "parabola descent residuals qq leverage"),
        (zg.SVC(), LABELS, "boundary histogram confusion"),
    ],
)
def test_each_plot_is_that_of_the_final_model(final, y, plots):
    model = scaled(final).fit(X, y)
    for plot in plots.split():
        assert_array_equal(drawn(plot, model, X, y), drawn(plot, final, SCALED, y))
    assert_array_equal(drawn("contributions", model, X), drawn("contributions", final, SCALED))


def test_what_cannot_be_opened_is_named():
    unkept = GridSearchCV(zg.SVC(), {"C": [1]}, cv=2, refit=False)
    shuffling = encoded(TargetEncoder(cv=KFold(3, shuffle=True)), zg.SVC())
    for model, rows, message in [
        (scaled(zg.SVC()), X, "not fitted yet"),
        (GridSearchCV(zg.SVC(), {}), X, "not fitted yet"),
        (unkept.fit(SCALED, LABELS), SCALED, "refit=False"),
        (scaled(zg.SVC()).fit(X, LABELS), X[["age"]], "step 'standardscaler' cannot transform"),
        (shuffling.fit(MIXED, LABELS), MIXED, "other rows at each fit"),
    ]:
        with pytest.raises(zg.InputError, match=message):
            zg.verify(model, rows, LABELS)


def test_files_refuse_a_pipeline_and_a_search(tmp_path):
    pipeline = scaled(zg.SVC()).fit(X, LABELS)
    search = GridSearchCV(zg.SVC(), {"C": [1]}, cv=2).fit(SCALED, LABELS)
    save = partial(zg.save, path=tmp_path / "m.zg")
    exports = (lambda m: to_onnx(as_fitted(m)), lambda m: libsvm_files(as_fitted(m)))
    for write in save, *exports:
        for model, message in (pipeline, "Pipeline .* transforms"), (search, "best_estimator_"):
            with pytest.raises(zg.InputError, match=message):
                write(model)
    assert not list(tmp_path.iterdir())
