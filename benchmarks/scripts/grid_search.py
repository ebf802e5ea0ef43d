"""Will a flight be late? A grid search over a pipeline, in two worker processes."""

import sys

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.metrics import classification_report
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

flights = pd.read_csv(sys.argv[1])
late = flights.pop("arr_delay") > 0
X_train, X_test, y_train, y_test = train_test_split(flights, late, stratify=late, random_state=0)

features = make_column_transformer(
    (OneHotEncoder(handle_unknown="ignore"), ["carrier", "origin"]), remainder=StandardScaler()
)
grid = {"svc__C": [1, 10], "svc__gamma": [0.02, 0.2]}
search = GridSearchCV(make_pipeline(features, SVC()), grid, cv=3, n_jobs=2).fit(X_train, y_train)

print(search.best_estimator_[-1], search.best_params_)
print(f"cross-validated accuracy: {search.best_score_:.3f}")
print(classification_report(y_test, search.predict(X_test)))
