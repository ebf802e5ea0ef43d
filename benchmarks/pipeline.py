"""What a careful user of pandas and scikit-learn writes: TRAINING TEST TARGET MODEL [TEXT]."""

import sys

import pandas as pd
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

MODELS = {
    "svc": SVC(),
    "linear-svc": LinearSVC(),
    "least-squares": LinearRegression(),
    "svr": TransformedTargetRegressor(SVR(), transformer=StandardScaler()),
    "linear-svr": TransformedTargetRegressor(LinearSVR(), transformer=StandardScaler()),
}


def main(training, test, target, model, *texts):
    X, new = (pd.read_csv(path).dropna(subset=target) for path in (training, test))
    y, answers = X.pop(target), new.pop(target)
    usable = X.drop(columns=["rownames", *texts], errors="ignore").dropna(axis=1, how="all")
    numbers = list(usable.select_dtypes("number"))
    levels = [name for name in usable.drop(columns=numbers) if 2 * X[name].nunique() <= len(X)]
    for table in X, new:
        table[levels] = table[levels].astype(str)
        table[list(texts)] = table[list(texts)].fillna("")
    features = make_column_transformer(
        (
            make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler()),
            numbers,
        ),
        (OneHotEncoder(handle_unknown="ignore"), levels),
        *(
            (TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True), name)
            for name in texts
        ),
    )
    print(make_pipeline(features, MODELS[model]).fit(X, y).score(new, answers))


if __name__ == "__main__":
    main(*sys.argv[1:])
