"""The topics of news stories, from the tf-idf of their words and pairs of words."""

import sys

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.svm import LinearSVC

stories = pd.read_csv(sys.argv[1])
train, test = train_test_split(stories, random_state=0)
vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
X_train, X_test = vectorizer.fit_transform(train.text), vectorizer.transform(test.text)

search = GridSearchCV(LinearSVC(random_state=0), {"C": [0.1, 1, 10]}, scoring="f1_macro")
model = search.fit(X_train, train.topic).best_estimator_

print(model, f"accuracy: {model.score(X_test, test.topic):.3f}")
print(confusion_matrix(test.topic, model.predict(X_test)))
words = vectorizer.get_feature_names_out()
for topic, weights in zip(model.classes_, model.coef_, strict=True):
    print(f"{topic}: {', '.join(words[np.argsort(-weights)[:3]])}")
