# The public names. Type checkers read this list, and so does `__init__.py`.
from typing import Any

from zerogap import datasets as datasets
from zerogap import plots as plots
from zerogap.api import load as load
from zerogap.api import save as save
from zerogap.api import verify as verify
from zerogap.errors import ConvergenceWarning as ConvergenceWarning
from zerogap.errors import InputError as InputError
from zerogap.errors import NotSeparableError as NotSeparableError
from zerogap.estimators.kernel_ridge import KernelRidge as KernelRidge
from zerogap.estimators.kernel_svm import SVC as SVC
from zerogap.estimators.kernel_svm import SVR as SVR
from zerogap.estimators.kernel_svm import NuSVC as NuSVC
from zerogap.estimators.kernel_svm import NuSVR as NuSVR
from zerogap.estimators.kernel_svm import OneClassSVM as OneClassSVM
from zerogap.estimators.lasso import ElasticNet as ElasticNet
from zerogap.estimators.lasso import Lasso as Lasso
from zerogap.estimators.lasso_cv import ElasticNetCV as ElasticNetCV
from zerogap.estimators.lasso_cv import LassoCV as LassoCV
from zerogap.estimators.lasso_path import enet_path as enet_path
from zerogap.estimators.lasso_path import lasso_path as lasso_path
from zerogap.estimators.least_squares import LinearRegression as LinearRegression
from zerogap.estimators.least_squares import Ridge as Ridge
from zerogap.estimators.linear_svm import LinearSVC as LinearSVC
from zerogap.estimators.linear_svm import LinearSVR as LinearSVR
from zerogap.estimators.quantile import QuantileRegressor as QuantileRegressor
from zerogap.estimators.ridge_cv import RidgeCV as RidgeCV
from zerogap.estimators.tuned_svm import SVCCV as SVCCV
from zerogap.estimators.tuned_svm import SVRCV as SVRCV
from zerogap.explanation.report import explain as explain
from zerogap.inference.comparison import compare as compare
from zerogap.inference.ols import ols as ols
from zerogap.inference.quantile import quantile as quantile
from zerogap.least_squares.objective import LeastSquares as LeastSquares
from zerogap.patch.hooks import patch_sklearn as patch_sklearn
from zerogap.patch.hooks import unpatch_sklearn as unpatch_sklearn

__version__: str

def _unpickle(version: int, stored: Any) -> Any: ...
