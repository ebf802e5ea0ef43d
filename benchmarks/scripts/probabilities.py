"""The chance that a loan goes bad, and the applicants who are unlike any seen before."""

import sys

import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

loans = pd.read_csv(sys.argv[1])
bad = loans.pop("Class") == "bad"
X = pd.get_dummies(loans.drop(columns=["addr_state", "sub_grade"]))
X_train, X_test, y_train, y_test = train_test_split(X, bad, stratify=bad, random_state=0)
scaler = StandardScaler().fit(X_train)
X_train, X_test = scaler.transform(X_train), scaler.transform(X_test)

model = CalibratedClassifierCV(SVC(class_weight="balanced"), ensemble=False)
chances = model.fit(X_train, y_train).predict_proba(X_test)[:, 1]
print(f"AUC {roc_auc_score(y_test, chances):.3f}, Brier {brier_score_loss(y_test, chances):.4f}")
print("the first applicants:", chances[:5].round(3))

is_novel = OneClassSVM(nu=0.1).fit(X_train).predict(X_test) == -1
print(f"{is_novel.sum()} of {len(is_novel)} applicants are novel")
