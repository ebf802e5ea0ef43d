"""The loss over two coefficients at a time, which is as many as a picture can hold."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from zerogap.arrays import Floats
from zerogap.explanation.document import sentences
from zerogap.explanation.drawing import short_name
from zerogap.explanation.least_squares.problem import TargetProblem
from zerogap.language import tr

_MOST_ELONGATED = 30  # A condition number. Beyond it, contours are too thin to read.
_SINGULAR = 1e10
_ANGLES = np.linspace(0, 2 * np.pi, 73)
_START = (1.0, 0.4)  # Along the least eigenvector, and the greatest.
_CONTOURS = (0.2, 0.4, 0.6, 0.8, 1.0)  # Their sizes, beside that through the start.


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The loss near the fit, exactly, as two coefficients leave their fitted values."""

    fit: Floats
    loss: float
    gradient: Floats
    hessian: Floats

    @classmethod
    def of(cls, problem: TargetProblem, pair: list[int]) -> "Quadratic":
        """`pair` are positions among the shown coefficients. The features are centred, so the
        intercept stands for the prediction at their means."""
        Z, fit = problem.centred[:, pair], problem.fit[problem.shown[pair]]
        penalties = problem.alpha * (np.array(pair) >= problem.first)
        if problem.first and pair[0] == 0:
            fit[0] += fit[1] * problem.means[pair[1]]
        weighted = Z.T * problem.weights
        gradient = weighted @ problem.residuals(problem.fit) + penalties * fit
        return cls(fit, problem.loss(problem.fit), gradient, weighted @ Z + np.diag(penalties))

    def __call__(self, point: Floats) -> float:
        move = point - self.fit
        return max(float(self.loss + move @ (self.gradient + self.hessian @ move / 2)), 0.0)


@dataclass(frozen=True, eq=False)
class Valley:
    """Gradient descent on a `Quadratic`, whose columns are divided by `scales`."""

    loss: Quadratic
    scales: Floats
    start: Floats
    titles: list[str]
    note: str

    @property
    def minimum(self) -> Floats:
        return self.loss.fit - np.linalg.solve(self.loss.hessian, self.loss.gradient)

    @property
    def eigenvalues(self) -> Floats:
        scaled = self.loss.hessian / np.outer(self.scales, self.scales)
        return np.linalg.eigvalsh(scaled).astype(float)

    def path(self, rate: float, n_steps: int) -> Floats:
        points, minimum = [self.start], self.minimum
        for _ in range(n_steps):
            gradient = self.loss.hessian @ (points[-1] - minimum)
            points.append(points[-1] - rate * gradient / self.scales**2)
        return np.array(points)

    def contours(self) -> list[Floats]:
        root = np.linalg.cholesky(self.loss.hessian).T
        radius = np.linalg.norm(root @ (self.start - self.minimum))
        ellipse = np.linalg.solve(root, radius * np.array([np.cos(_ANGLES), np.sin(_ANGLES)])).T
        return [self.minimum + size * ellipse for size in _CONTOURS]


def valley_of(problem: TargetProblem) -> Valley | None:
    """Of two leading coefficients whose contours can be read; None if no two are determined."""
    pair = _pair(problem)
    if pair is None:
        return None
    loss, names = Quadratic.of(problem, pair), [problem.shown_names[k] for k in pair]
    titles = [tr("coefficient of {name}", name=short_name(name)) for name in names]
    start, scales, notes = problem.theta[problem.shown[pair]], np.ones(2), []
    if problem.first:
        notes.append(tr("The columns are centred here, which widens the valley."))
        if pair[0] == 0:
            titles[0] = tr("prediction at the mean")
            start[0] += start[1] * problem.means[pair[1]]
    if np.linalg.cond(loss.hessian) > _MOST_ELONGATED:
        scales = np.sqrt(loss.hessian.diagonal() / problem.weights.sum())
        notes.append(tr("The steps are taken on columns scaled alike, and so are the axes."))
    if len(problem.names) > 2 + (problem.first and pair[0] > 0):
        notes.append(tr("The other coefficients stay at the fit."))
    if not problem.is_given or np.allclose(start, loss.fit, rtol=1e-6, atol=0):
        # Along the valley and up one side: from most other places, one step hides the rest.
        values, vectors = np.linalg.eigh(loss.hessian / np.outer(scales, scales))
        offset = vectors * np.sign(vectors.sum(axis=0) + 0.5 * vectors[0]) @ _START
        start = loss.fit - offset * np.sqrt((loss.loss or 1.0) / values[0]) / scales
    # A picture is wider than it is tall, so the valley's length goes across.
    order = np.argsort((loss.hessian.diagonal() / scales**2).astype(np.float32), kind="stable")
    loss = Quadratic(
        loss.fit[order], loss.loss, loss.gradient[order], loss.hessian[order][:, order]
    )
    return Valley(loss, scales[order], start[order], [titles[k] for k in order], sentences(*notes))


def _pair(problem: TargetProblem) -> list[int] | None:
    features = sorted(problem.ranked_features)
    pairs = [sorted(pair) for pair in combinations(problem.ranked_features, 2)]
    pairs += [[0, k] for k in features if problem.first]
    gram = (problem.centred.T * problem.weights) @ problem.centred
    gram += np.diag(problem.alpha * (problem.shown >= problem.first))
    sizes = np.sqrt(gram.diagonal()).clip(np.finfo(float).tiny)
    correlations = gram / sizes / sizes[:, None]
    for most in _MOST_ELONGATED, _SINGULAR:
        for pair in pairs:
            if np.linalg.cond(correlations[np.ix_(pair, pair)]) <= most:
                return pair
    return None
