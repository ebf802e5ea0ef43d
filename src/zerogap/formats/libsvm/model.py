"""A model as LIBSVM and LIBLINEAR see it.

Its features go by index, so a row may have any width. Its classes come in the order in which the
training data named them, where a core model's are sorted. Its file records neither the settings nor
the training rows, which are recovered from the data when it is verified or explained.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.data.products import dense
from zerogap.data.validation import as_matrix
from zerogap.errors import InputError
from zerogap.fitted import Fitted, LibsvmIndices
from zerogap.formats.libsvm.data import LibsvmData, select_features
from zerogap.kernels.functions import Kernel
from zerogap.model import CoreModel
from zerogap.svm.calibration import Calibration
from zerogap.svm.models import KernelModel
from zerogap.svm.multiclass import pair_numbers, votes


@dataclass(frozen=True, kw_only=True, eq=False)
class LibsvmModel:
    """A model whose features go by LIBSVM's indices, as `zg.load` reads it from a model file.

    It predicts as svm-predict or LIBLINEAR's predict does, ties included.

    Attributes
    ----------
    model_ : core model
        The coefficients, with a column for each of `features` and the classes sorted.
    features : ndarray of int
        The index of each of the model's columns. For a precomputed kernel, the serial numbers.
    labels : ndarray of int or None
        The classes in the file's order, which settles ties.
    classes_ : ndarray or None
        The sorted classes of a classifier.
    laplace_scale : float or None
        The scale of a regression's errors, from ``svm-train -b 1``.
    density_marks : ndarray or None
        Quantiles of a one-class model's decision values on its training rows, from ``-b 1``.
    logistic : bool
        Whether this is LIBLINEAR's logistic regression, whose decision values are log-odds.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import zerogap as zg
    >>> path = pathlib.Path(tempfile.mkdtemp(), "model")
    >>> lines = ["solver_type L2R_LR", "nr_class 2", "label 1 0", "nr_feature 1", "bias -1"]
    >>> _ = path.write_text("\\n".join([*lines, "w", "2", ""]))
    >>> model = zg.load(path)
    >>> model.labels, model.classes_
    (array([1, 0]), array([0, 1]))
    """

    model_: Any  # Any core model.
    features: Indices
    labels: Indices | None = None
    laplace_scale: float | None = None
    density_marks: Floats | None = None
    logistic: bool = False

    def _as_fitted(self) -> Fitted:
        return Fitted(self.model_, LibsvmIndices(self))

    @property
    def classes_(self) -> Array | None:
        """The sorted classes of a classifier."""
        core: CoreModel = self.model_
        return core.classes

    @property
    def order(self) -> Indices:
        """The place in `classes_` of each of the `labels`."""
        assert self.labels is not None
        return self.labels.argsort().argsort()

    @property
    def is_calibrated(self) -> bool:
        """Whether the model has probabilities for `predict_proba`."""
        core = self.model_
        return self.logistic or (isinstance(core, KernelModel) and core.calibration is not None)

    @property
    def is_bare(self) -> bool:
        """Whether it was read from a file that records neither its settings nor its rows."""
        return self.model_.iterations is None

    def predict(self, X: Any, *, calibrated: bool = False) -> Array:
        """Predict each row's class or target. A one-class model gives +1 or -1.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, any width)
            The first column is feature 1, or feature 0 if the model has one. Features beyond the
            last column count as zero.
        calibrated : bool, default=False
            Take the most probable class if the model has probabilities, as ``-b 1`` does.

        Returns
        -------
        ndarray of shape (n_rows,)
            One prediction a row.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import zerogap as zg
        >>> path = pathlib.Path(tempfile.mkdtemp(), "model")
        >>> lines = ["solver_type L2R_LR", "nr_class 2", "label 1 0", "nr_feature 1", "bias -1"]
        >>> _ = path.write_text("\\n".join([*lines, "w", "2", ""]))
        >>> zg.load(path).predict([[3.0], [-3.0]])
        array([1, 0])
        """
        if calibrated and self.is_calibrated and self.classes_ is not None:
            return np.asarray(self.classes_[self.predict_proba(X).argmax(1)])
        model, X = self.aligned(X)
        if self.labels is None:
            return np.asarray(model.predict(X))
        if len(self.labels) == 1:
            return self.labels.repeat(X.shape[0])
        labels, ranking = self.labels, self._ranking()
        return np.asarray(model.from_decisions(X, lambda batch: labels[ranking(batch).argmax(1)]))

    def decision_function(self, X: Any) -> Floats:
        """Compute the scores of a classifier or a one-class model, in scikit-learn's convention.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, any width)
            The first column is feature 1, or feature 0 if the model has one. Features beyond the
            last column count as zero.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_classes)
            Of two classes, one score that is positive for ``classes_[1]``.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import zerogap as zg
        >>> path = pathlib.Path(tempfile.mkdtemp(), "model")
        >>> lines = ["solver_type L2R_LR", "nr_class 2", "label 1 0", "nr_feature 1", "bias -1"]
        >>> _ = path.write_text("\\n".join([*lines, "w", "2", ""]))
        >>> zg.load(path).decision_function([[3.0], [-3.0]])
        array([ 6., -6.])
        """
        model, X = self.aligned(X)
        return np.asarray(model.decision_function(X))

    def predict_proba(self, X: Any) -> Floats:
        """Compute class probabilities, for a logistic regression or an SVM trained with ``-b 1``.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_rows, any width)
            The first column is feature 1, or feature 0 if the model has one. Features beyond the
            last column count as zero.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            A column for each of the sorted `classes_`.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> import zerogap as zg
        >>> path = pathlib.Path(tempfile.mkdtemp(), "model")
        >>> lines = ["solver_type L2R_LR", "nr_class 2", "label 1 0", "nr_feature 1", "bias -1"]
        >>> _ = path.write_text("\\n".join([*lines, "w", "2", ""]))
        >>> zg.load(path).predict_proba([[0.0]])
        array([[0.5, 0.5]])
        """
        if not self.is_calibrated:
            raise InputError("This model has no probabilities: train it with -b 1.")
        model, X = self.aligned(X)
        if self.logistic:
            return np.asarray(model.from_decisions(X, _normalised_sigmoids))
        return np.asarray(model.predict_proba(X))

    def aligned(self, X: Any) -> tuple[Any, Matrix]:
        """The core model and X, with the same columns. X may also be `LibsvmData`.

        :meta private:
        """
        model, (X, features), wanted = self.model_, self._with_features(X), self.features
        if isinstance(model, KernelModel) and model.kernel.is_precomputed:
            if features[-1] < wanted[-1]:
                raise InputError(
                    f"The model needs kernel values up to number {wanted[-1]}, "
                    f"but the rows end at {features[-1]}."
                )
        elif isinstance(model, KernelModel) and _counts_new_features(model.kernel):
            wanted = np.union1d(features, wanted)
            if len(wanted) > len(self.features):
                vectors = select_features(model.support_vectors, self.features, wanted)
                model = replace(model, support_vectors=vectors, n_features=len(wanted))
        return model, select_features(X, features, wanted)

    def recovered(self, X: Any, y: Any) -> tuple[Any, Matrix]:
        """As `aligned`, for a bare model's training data, with the rows, settings and multipliers
        that its file leaves out.

        :meta private:
        """
        # Imported here, since predicting needs no solver.
        from zerogap.svm.certify import has_other_classes, support_is_in
        from zerogap.svm.recovery import with_proof, with_rows, with_settings
        from zerogap.svm.subproblems import prepare

        model, (X, features) = self.model_, self._with_features(X)
        if self.logistic or not (isinstance(model, KernelModel) or model.settings.is_primal):
            raise InputError(
                "Of LIBLINEAR's solvers, only 1, 2, 3, 5, 11, 12 and 13 can be checked."
            )
        if model.settings.kernel == "precomputed":
            model, X = _by_serial_numbers(model, self.features, X, features)
        else:
            model, X = _with_all_features(model, self.features, X, features)
        training = prepare(X, y, None, model.settings)
        if has_other_classes(model, training.classes):
            return model, X
        if not isinstance(model, KernelModel):
            return with_proof(model, training), X
        y = training.y if training.classes is None else training.classes[training.y]
        if not model.kernel.is_precomputed:
            model = with_rows(model, X, y)
        return with_settings(model, X, y) if support_is_in(model, X) else model, X

    def _with_features(self, X: Any) -> tuple[Matrix, Indices]:
        if isinstance(X, LibsvmData):
            return X.X, X.features
        matrix = as_matrix(X)
        return matrix, np.arange(matrix.shape[1]) + min(self.features[0], 1)

    def _ranking(self) -> Callable[[Floats], Array]:
        """From decision values to a column for each of the `labels`; the first largest wins."""
        order = self.order
        if isinstance(self.model_, KernelModel):
            pairs, signs = pair_order(order)
            return lambda decisions: votes(decisions[:, pairs] * signs, len(order))
        if len(order) == 2:  # A decision of zero goes to the second.
            sign = order[0] - order[1]
            return lambda decisions: np.hstack([decisions * sign > 0, decisions * sign <= 0])
        return lambda decisions: decisions[:, order]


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


def _counts_new_features(kernel: Kernel) -> bool:
    """Whether a feature that is zero in every support vector still changes the kernel's values."""
    return not kernel.is_given and (kernel.spec.base.is_distance or kernel.spec.uses_norms)


def _normalised_sigmoids(decisions: Floats) -> Floats:
    if decisions.shape[1] == 1:
        decisions = np.hstack([-decisions, decisions])
    logs = -np.logaddexp(0.0, -decisions)
    logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
    return np.asarray(np.exp(logs))


def _with_all_features(
    model: Any, own: Indices, X: Matrix, features: Indices
) -> tuple[Any, Matrix]:
    """The file names no feature that is zero in every support vector."""
    wanted, arrays = np.union1d(own, features), {}
    if model.planes is not None:
        arrays["planes"] = dense(select_features(model.planes, own, wanted))
    if isinstance(model, KernelModel):
        arrays["support_vectors"] = select_features(model.support_vectors, own, wanted)
    return replace(model, n_features=len(wanted), **arrays), select_features(X, features, wanted)


def _by_serial_numbers(
    model: KernelModel, own: Indices, X: Matrix, features: Indices
) -> tuple[KernelModel, Matrix]:
    """The square kernel matrix, and the model with its `support` as rows of that."""
    serials = np.arange(X.shape[0]) + 1
    if features[0] == 0:
        serials = dense(X[:, [0]])[:, 0]
    if not np.isin(serials, features[features > 0]).all():
        raise InputError("Each row of a precomputed kernel must begin with 0:serial_number.")
    rows = {serial: row for row, serial in enumerate(serials.tolist())}
    support = np.array([rows.get(serial, -1) for serial in own[model.support].tolist()], np.intp)
    K = dense(X[:, np.searchsorted(features, serials)])
    return replace(model, n_features=len(serials), support=support), K
