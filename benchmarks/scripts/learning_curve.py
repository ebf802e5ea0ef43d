"""How many diamonds does it take to learn their prices?"""

import sys

import numpy as np
import pandas as pd
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import learning_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

diamonds = pd.read_csv(sys.argv[1])
price = diamonds.pop("price")
model = TransformedTargetRegressor(
    make_pipeline(StandardScaler(), SVR(C=3, epsilon=0.05)), func=np.log, inverse_func=np.exp
)
sizes, train_scores, test_scores = learning_curve(
    model, pd.get_dummies(diamonds), price, train_sizes=[0.1, 0.3, 1.0], cv=3
)
for size, train, test in zip(sizes, train_scores, test_scores, strict=True):
    print(f"{size:6} rows: R² {train.mean():.3f} in training, {test.mean():.3f} held out")
