"""A search over C and gamma, against GridSearchCV."""

from benchmarks.libraries import OURS, SKLEARN, each, estimator
from benchmarks.tables import Table, Trial

_PEERS_PROCESSES = 2
_WARM_UP_ROWS = 500


def _grid(name, X):
    if name == "svmguide1":  # The grid of LIBSVM's guide.
        return [2.0**power for power in range(-5, 16, 2)], [
            2.0**power for power in range(3, -16, -2)
        ]
    gamma = 1 / (X.shape[1] * X.var())
    return [0.25, 1, 4, 16, 64], [gamma / 16, gamma / 4, gamma, gamma * 4]


def _search(library, task):
    from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold

    from benchmarks import data

    name, rows, model = task
    X, y, _ = data.load(name, rows)
    cv = (StratifiedKFold if model == "SVC" else KFold)(5, shuffle=True, random_state=0)
    # Both settle a tied vote as LIBSVM does, which is scikit-learn's faster way.
    options = {"break_ties": False} if model == "SVC" else {}

    def search(Cs, gammas):
        if library == OURS:
            return estimator(OURS, f"{model}CV", Cs=Cs, gammas=gammas, cv=cv, **options)
        plain, grid = estimator(library, model, **options), {"C": Cs, "gamma": gammas}
        return GridSearchCV(plain, grid, cv=cv, n_jobs=_PEERS_PROCESSES)

    Cs, gammas = _grid(name, X)
    every = len(y) // _WARM_UP_ROWS if library != OURS else 1  # Ours must load all its code.
    return Trial(
        lambda: search(Cs, gammas).fit(X, y),
        judge=lambda found: {"Best score": f"{found.best_score_:.4f}"},
        answer=lambda found: found.cv_results_["mean_test_score"],
        warm_up=lambda: search(Cs, gammas[:1]).fit(X[::every], y[::every]),
    )


def _agreement(task, results):
    if SKLEARN not in results:
        return {}
    differences = abs(results[OURS].answer - results[SKLEARN].answer)
    return {"Cells": len(differences), "Largest difference in a cell": f"{differences.max():.1e}"}


TABLES = [
    Table(
        "tuning",
        "Tuning C and gamma",
        "`SVCCV` or `SVRCV` against `GridSearchCV(n_jobs=2)` over scikit-learn's `SVC` or `SVR`: "
        "the same grid, the same five folds, and the final fit. svmguide1 has the grid of LIBSVM's "
        'guide; the others have C from 1/4 to 64, and gamma from 1/16 to 4 times "scale".',
        {
            "svmguide1": ("svmguide1", None, "SVC"),
            "dna": ("dna", None, "SVC"),
            "letter-5000": ("letter", 5000, "SVC"),
            "diamonds-5000": ("diamonds", 5000, "SVR"),
            "vowel": ("vowel", None, "SVC"),
            "ames": ("ames", None, "SVR"),
        },
        each(_search, (OURS, SKLEARN)),
        compare=_agreement,
    )
]
