"""A model's decision form is all that its exports and its one-row explanation need."""

from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest
from sklearn.metrics.pairwise import cosine_similarity, pairwise_kernels

import zerogap as zg
from zerogap.fitted import as_fitted
from zerogap.formats.libsvm import parse_model
from zerogap.formats.libsvm.export import libsvm_files
from zerogap.formats.onnx import to_onnx
from zerogap.kernels.functions import Kernel
from zerogap.kernels.specs import KERNELS
from zerogap.model import Affine, KernelExpansion
from zerogap.registry import MODELS

rng = np.random.default_rng(0)
X, VECTORS, COEF = rng.random((5, 3)), rng.random((8, 3)), rng.normal(size=(1, 8))
PARAMETERS = {"gamma": 0.7, "degree": 2, "coef0": 0.5}


@dataclass(frozen=True)
class Regression:
    """Of no family that the product knows."""

    form: Affine | KernelExpansion
    predict: object
    kind, solver, n_features = "new", "", 3
    settings = classes = certificate = None

    def decision_form(self):
        return self.form


def affine():
    return Regression(Affine(COEF[:, :3], np.array([2.0])), lambda X: X @ COEF[0, :3] + 2)


def expansion(name, matrix=None):
    def predict(X):
        if matrix:
            return matrix(X, VECTORS) @ COEF[0] + 2
        return pairwise_kernels(X, VECTORS, name, filter_params=True, **PARAMETERS) @ COEF[0] + 2

    form = KernelExpansion(
        kernel=Kernel(name, **PARAMETERS),
        vectors=VECTORS,
        support=np.arange(8),
        n_support=np.array([8]),
        dual_coef=COEF,
        intercept=np.array([2.0]),
        coefficients_of=lambda output: COEF[output],
    )
    return Regression(form, predict)


def tanimoto(A, B):
    return A @ B.T / (np.add.outer((A * A).sum(1), (B * B).sum(1)) - A @ B.T)


NEW_MODELS = {"affine": affine(), **{name: expansion(name) for name in KERNELS}}
NEW_MODELS["tanimoto"] = expansion("tanimoto", tanimoto)


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    spec = replace(MODELS["ridge"], kind="new", title="New", module="nowhere")
    monkeypatch.setitem(MODELS, "new", spec)


def through_onnx(model):
    return onnxruntime.InferenceSession(to_onnx(as_fitted(model))).run(None, {"X": X})[0]


@pytest.mark.parametrize("name", NEW_MODELS)
def test_a_new_model_is_explained_and_exported(name, table):
    model = NEW_MODELS[name]
    expected = model.predict(X)
    explanation = zg.explain(model, X, row=2)
    assert explanation.title == "New"
    assert table(explanation, "contribution")["sum"][-1] == pytest.approx(expected[2])
    assert through_onnx(model) == pytest.approx(expected)
    if name == "affine" or KERNELS[name].libsvm_name:
        read = parse_model(libsvm_files(as_fitted(model)).model, "model")
        assert read.predict(X) == pytest.approx(expected)
    else:
        with pytest.raises(zg.InputError, match="LIBSVM has no kernel"):
            libsvm_files(as_fitted(model))


def test_a_new_kernel_is_exported_by_its_own_formula(monkeypatch):
    spec = replace(
        KERNELS["linear"],
        name="new",
        outer=lambda ops, of: 1 * of.u / ops.sqrt(of.xx * of.zz),
        uses_norms=True,
    )
    monkeypatch.setitem(KERNELS, "new", spec)
    model = expansion("new", cosine_similarity)
    assert through_onnx(model) == pytest.approx(model.predict(X))
