"""A model's decision values as a graph: standard operators in float64.

ONNX's own SVM and linear-model operators compute in float32, which flips rows near the boundary.
"""

from typing import Any

import numpy as np

from zerogap.arrays import Floats
from zerogap.errors import InputError
from zerogap.io.onnx.graph import Graph, Tensor
from zerogap.matrix.products import dense
from zerogap.svm.kernels.functions import FAR_FROM_ORIGIN, Kernel
from zerogap.svm.models import KernelModel

# An ONNX file must stay below 2 GiB.
_MOST_NUMBERS = 250_000_000


def raw_decisions(model: Any, X: Tensor) -> Tensor:
    """A row for each row of X, and a column for each sub-problem or target."""
    planes = model.planes if hasattr(model, "planes") else np.atleast_2d(model.coef)
    if planes is None and len(model.support) == 0:
        planes = np.zeros((len(model.intercept), model.n_features))
    if planes is not None:
        return X.affine(planes.T, np.ravel(model.intercept))
    size = len(model.support) * (model.support_vectors.shape[1] + len(model.intercept))
    if size > _MOST_NUMBERS:
        raise InputError(
            f"This model would take {size:,} numbers in ONNX, whose arrays are dense; "
            f"the limit is {_MOST_NUMBERS:,}. Export it --to libsvm instead."
        )
    return _kernel_values(model, X).affine(model.coefficients, model.intercept)


def _kernel_values(model: KernelModel, X: Tensor) -> Tensor:
    kernel, vectors = model.kernel, model.support_vectors
    if callable(kernel.name):
        raise InputError("A kernel that is a Python function cannot be exported.")
    if kernel.name == "precomputed":
        return X.take(model.support)
    vectors = dense(vectors).astype(np.float64)
    if kernel.of_distances:
        return (_distances(kernel, X, vectors) * -kernel.gamma).then("Exp")
    if kernel.name == "linear":
        return X.then("MatMul", vectors.T)
    inner = X.affine(kernel.gamma * vectors.T, kernel.coef0)
    return (
        inner.then("Tanh") if kernel.name == "sigmoid" else inner.then("Pow", float(kernel.degree))
    )


def _distances(kernel: Kernel, X: Tensor, vectors: Floats) -> Tensor:
    centre = vectors.mean(0)
    norms = ((vectors - centre) ** 2).sum(1)
    if kernel.name == "laplacian" or kernel.gamma * norms.max() > FAR_FROM_ORIGIN:
        return _feature_by_feature(kernel, X, vectors)
    X = X.then("Sub", centre)
    return X.affine(-2 * (vectors - centre).T, norms) + (X * X).summed()


def _feature_by_feature(kernel: Kernel, X: Tensor, vectors: Floats) -> Tensor:
    """A loop, since all the differences at once would take rows × vectors × features numbers."""
    body, shape = Graph(X.graph), (None, len(vectors))
    so_far = body.input(None, float, shape)
    gaps = body.input(None, float, (None, 1)) - body.input(None, float, shape[1:])
    body.output(
        None, so_far + (gaps * gaps if kernel.name == "rbf" else gaps.then("Abs")), float, shape
    )
    columns = X.then("Transpose").then("Unsqueeze", [2])
    zeros = X.take([0]) * np.zeros(len(vectors))
    return zeros.then("Scan", columns, vectors.T, body=body.finished(), num_scan_inputs=2)
