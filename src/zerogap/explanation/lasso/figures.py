"""The picture of a lasso's cross-validation."""

from typing import TYPE_CHECKING

from zerogap.explanation.drawing import BLUE, ORANGE
from zerogap.explanation.sparsity import along_alpha
from zerogap.language import tr
from zerogap.lasso.model import ValidationCurve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def validation(ax: "Axes", curve: ValidationCurve, ratio: int, alpha: float) -> None:
    alphas, means, errors = curve.alphas[ratio], curve.means[ratio], curve.standard_errors[ratio]
    ax.fill_between(alphas, means - errors, means + errors, color=BLUE, alpha=0.2, linewidth=0)
    ax.plot(alphas, means, color=BLUE)
    ax.axhline((means + errors)[means.argmin()], color=ORANGE, linewidth=0.8)
    along_alpha(ax, alpha, tr("held-out mean squared error"))
