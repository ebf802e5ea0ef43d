"""House prices from a frame of mixed columns, by three penalised regressions."""

import sys

import numpy as np
import pandas as pd
from sklearn.linear_model import ElasticNetCV, LassoCV, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

houses = pd.read_csv(sys.argv[1])
y = np.log(houses.pop("Sale_Price"))
X = pd.get_dummies(houses, drop_first=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)

for model in (
    RidgeCV(alphas=np.logspace(-2, 4, 25)),
    LassoCV(cv=10, max_iter=10_000),
    ElasticNetCV(l1_ratio=[0.1, 0.5, 0.9], cv=10, max_iter=10_000),
):
    pipeline = make_pipeline(StandardScaler(), model).fit(X_train, y_train)
    print(f"{pipeline.steps[-1][0]}: alpha {model.alpha_:.3g}")
    print(f"R² on the test rows: {pipeline.score(X_test, y_test):.3f}")
    print(pd.Series(model.coef_, X.columns).nlargest(3).round(3).to_string())
