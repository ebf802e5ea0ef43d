"""The order of the classes: ours are sorted, and a file's come as the training data named them."""

from dataclasses import replace

import numpy as np

from zerogap.arrays import Array, Floats, Indices
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers
from zerogap.svm.probability import Calibration


def file_order(y: Array) -> Indices:
    """The labels by first appearance, except that +1 always comes before a lone -1."""
    classes, first_rows = np.unique(y, return_index=True)
    labels = classes[::-1] if classes.tolist() == [-1, 1] else classes[first_rows.argsort()]
    return labels.astype(np.intp)


def pair_order(order: Indices) -> tuple[Indices, Floats]:
    """With the classes taken in `order`: each pair's former number, and -1 if its sides swap."""
    earlier, later = order[np.array(np.triu_indices(len(order), 1))]
    former = pair_numbers(len(order))[earlier, later - (later > earlier)]
    return former, np.where(earlier < later, 1.0, -1.0)


def reordered(model: KernelModel, order: Indices) -> KernelModel:
    """The same classifier with its classes taken in `order`."""
    assert model.classes is not None
    if (order == np.arange(len(order))).all():
        return replace(model, calibration=model.sigmoids)
    pairs, signs = pair_order(order)
    groups = np.split(np.arange(len(model.support)), model.n_support.cumsum()[:-1])
    blocks = []
    for numbers, former in zip(pair_numbers(len(order)), order, strict=True):
        others = order[order != former]
        slots = others - (others > former)
        blocks.append(model.dual_coef[np.ix_(slots, groups[former])] * signs[numbers, None])
    rows, sigmoids = np.concatenate([groups[former] for former in order]), model.sigmoids
    return replace(
        model,
        classes=model.classes[order],
        intercept=model.intercept[pairs] * signs,
        support=model.support[rows],
        support_vectors=model.support_vectors[rows],
        n_support=model.n_support[order],
        dual_coef=np.hstack(blocks),
        calibration=sigmoids and Calibration(sigmoids.slope[pairs], sigmoids.offset[pairs] * signs),
        planes=None,
    )
