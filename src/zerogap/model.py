"""What every fitted core model offers, whichever family it belongs to.

A core model is a frozen dataclass of arrays. It knows nothing of column names, tables, formulas or
scikit-learn: those belong to its wrappers, which `zerogap.fitted` sees through.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

from zerogap.arrays import Array, Floats, Indices, Matrix
from zerogap.certificate import Certificate

if TYPE_CHECKING:
    from zerogap.kernels.functions import Kernel


class Affine(NamedTuple):
    """f(x) = coef·x + intercept, with one output for each target or sub-problem."""

    coef: Floats  # (outputs, features)
    intercept: Floats  # (outputs,)


class KernelExpansion(NamedTuple):
    """f(x) = Σ dual_coef·K(vector, x) + intercept, with one output for each pair of classes."""

    kernel: "Kernel"
    vectors: Matrix  # Grouped by class. With a precomputed kernel, of no columns.
    support: Indices  # The vectors' rows in the training data.
    n_support: Indices  # Per class; a single count where there are no classes.
    dual_coef: Floats  # In LIBSVM's layout: (classes - 1, vectors), or one row.
    intercept: Floats  # (outputs,)
    coefficients_of: Callable[[int], Floats]  # One output's, for every vector.
    coef: Floats | None = None  # (outputs, features), for a linear kernel.


@runtime_checkable
class CoreModel(Protocol):
    @property
    def kind(self) -> str:
        """Its key in `zerogap.registry.MODELS`."""

    @property
    def settings(self) -> Any:
        """The frozen dataclass, of its family's own type, that it was fitted with."""

    @property
    def n_features(self) -> int: ...

    @property
    def classes(self) -> Array | None:
        """The sorted labels of a classifier."""

    @property
    def certificate(self) -> Certificate | None:
        """None if another program trained it, or if its coefficients were edited."""

    @property
    def solver(self) -> str:
        """The route that the fit took. Empty where that was not recorded."""

    def predict(self, X: Any) -> Array: ...

    def decision_form(self) -> Affine | KernelExpansion:
        """Its function, in scikit-learn's signs: of two classes, the later one is positive."""
