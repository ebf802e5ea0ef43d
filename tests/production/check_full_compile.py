"""After `zerogap compile`, other fits than its own compile nothing.

It takes minutes, so it runs only by name: pytest tests/production/check_full_compile.py
"""

FITS = """
import warnings
import numpy as np, pandas as pd
from numba.core import event
from scipy import sparse
from sklearn import datasets
from sklearn.preprocessing import StandardScaler
import zerogap as zg
from zerogap.cli import main

warnings.simplefilter("ignore")
rng = np.random.default_rng(1)
digits, digit = datasets.load_digits(return_X_y=True)
cancer, is_benign = datasets.load_breast_cancer(return_X_y=True, as_frame=True)
diabetes, progress = datasets.load_diabetes(return_X_y=True, as_frame=True)
tall, label = datasets.make_classification(9000, 12, random_state=0)
words = sparse.random(2600, 5000, 0.004, "csr", np.float32, random_state=0)
topic = words @ rng.normal(size=5000)
one_hot = StandardScaler().fit_transform(pd.get_dummies(pd.DataFrame(digits[:, 20:28]).astype(str)))
classes = [
    (digits.astype("uint8"), digit), (sparse.csc_matrix(digits / 16), digit % 3),
    ((cancer - cancer.mean()) / cancer.std(), is_benign), (tall.astype("float32"), label),
    (one_hot, digit > 4), (words, topic > 0),
]
numbers = [(diabetes, progress), (tall[:, ::2], tall[:, 1]), (words, topic)]
numbers.append((digits[:40], digit[:40]))
with event.install_recorder("numba:compile") as compiles:
    for X, y in classes:
        for model in (
            zg.SVC(C=30, class_weight="balanced"), zg.NuSVC(kernel="poly", probability=True),
            zg.SVC(n_centers=60), zg.SVC(kernel="linear", C=0.01), zg.LinearSVC("l1", C=0.1),
            zg.LinearSVC(C=0.1, loss="hinge"), zg.LinearSVC(), zg.OneClassSVM(nu=0.1),
            zg.SVCCV(Cs=[0.5, 4], gammas=[0.01], cv=3),
        ):
            zg.verify(model.fit(X, y), X, y)
            model.decision_function(X[:3])
    for X, y in numbers:
        for model in (
            zg.LinearRegression(), zg.Ridge(3), zg.RidgeCV(cv=3), zg.LassoCV(alphas=8, eps=0.05),
            zg.QuantileRegressor(quantile=0.9, alpha=0.001), zg.LinearSVR(C=0.1), zg.NuSVR(),
            zg.KernelRidge(kernel="cosine"), zg.KernelRidge(kernel="rbf", n_centers=50),
        ):
            model.fit(X, y, rng.integers(1, 4, len(y))).predict(X)
    for number in int, np.float32, np.int32:  # A parameter's type must not reach compiled code.
        one, two, zero = number(1), number(2), number(0)
        tol = np.float32(1e-3) if number is np.float32 else one
        for X, y in (tall[:150], label[:150]), (tall[:3000], label[:3000]), (words, topic > 0):
            for model in (
                zg.SVC(C=two, gamma=one, coef0=one, kernel="poly", tol=tol, cache_size=number(200)),
                zg.SVR(C=two, gamma=one, epsilon=zero, tol=tol, max_iter=np.int32(10**6)),
                zg.SVR(C=two, epsilon=zero, tol=tol, n_centers=np.int32(20)),
                zg.SVR(kernel="linear", epsilon=zero, tol=tol), zg.NuSVR(nu=one, tol=tol),
                zg.LinearSVC(C=one, tol=tol, intercept_scaling=two, class_weight={0: two}),
                zg.LinearSVC("l1", C=one, tol=tol, intercept_scaling=two, fit_intercept=np.True_),
                zg.LinearSVR(C=one, epsilon=zero, tol=tol, random_state=np.int32(1)),
                zg.Ridge(one, tol=tol), zg.KernelRidge(one, kernel="rbf", gamma=one),
                zg.ElasticNet(one / np.float32(50), l1_ratio=one, tol=tol), zg.Lasso(one),
                zg.QuantileRegressor(quantile=np.float32(0.5), alpha=one),
            ):
                model.fit(X, y * 1)
    zg.SVC(n_centers=250).fit(np.vstack([tall, tall + 0.1]), np.tile(label, 2))
    zg.ElasticNet(1e-3, l1_ratio=0.1).fit(rng.normal(size=(500, 1800)), tall[:500, 0])
    for rows in words, sparse.csr_array(words, dtype=float):
        zg.KernelRidge().fit(rows, np.c_[topic, topic**2])
    zg.SVC(kernel="precomputed").fit(digits @ digits.T / 1000, digit > 4)
    zg.SVR().fit(rng.normal(size=(900, 700)), tall[:900, 0])
    zg.SVC(C=np.inf).fit(digits[:300], digit[:300] > 4)
    str(zg.explain(zg.SVC().fit(cancer, is_benign), cancer, is_benign))
    penguins = zg.datasets.penguins()
    zg.ols("body_mass_g ~ bill_length_mm | island + year", penguins, cluster="species").summary()
    zg.ols("body_mass_g ~ sex * bill_depth_mm", penguins, cov_type="HC3").diagnostics()
    zg.quantile("body_mass_g ~ sex", penguins).summary()
    datasets.dump_svmlight_file(digits, digit, "digits.txt", zero_based=False)
    assert main(["svm-train", "-q", "-b", "1", "digits.txt", "digits.model"]) == 0
    assert main(["svm-predict", "-b", "1", "digits.txt", "digits.model", "answers.txt"]) == 0
    assert main(["fit", str(zg.datasets.path("penguins")), "--target", "sex", "--tune"]) == 0
print([(one.data["dispatcher"].__name__, one.data["args"]) for _, one in compiles.buffer])
"""


def test_no_fit_compiles(python, image):
    print(python("-m", "zerogap", "compile", NUMBA_CACHE_DIR=""))
    assert python("-c", FITS, NUMBA_CACHE_DIR="").splitlines()[-1] == "[]"
