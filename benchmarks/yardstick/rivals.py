"""What an expert would fit today on sound sources: CatBoost with a task column, and a blend.

Needs `catboost`. The blend is the plain mean of CatBoost, a forest and a linear model, each
fitted on all rows with the task as a feature.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV

from benchmarks.yardstick.baselines import STRATEGIES, WIDE, _predict, encode
from benchmarks.yardstick.cases import Case, loss

RIVALS = (*STRATEGIES, "catboost", "blend")


def rival_losses(case: Case) -> dict[str, float]:
    if case.kind == "regression":
        classes, y = None, case.train["label"].to_numpy(float)
    else:
        classes, y = np.unique(case.train["label"].astype(str), return_inverse=True)
    x, new = encode(case)
    tasks = case.train["task"].to_numpy(str)
    width = None if classes is None else len(classes)
    losses = {
        name: loss(case, _predict(name, x, y, tasks == case.target, new, width), classes)
        for name in STRATEGIES
    }
    names = np.unique(tasks)
    x = np.c_[x, tasks[:, None] == names]
    new = np.c_[new, np.tile(names == case.target, (len(new), 1))]
    if classes is None:
        forest = ExtraTreesRegressor(100, min_samples_leaf=3, max_features=0.33, random_state=0)
        others = [m.fit(x, y).predict(new) for m in (RidgeCV(np.logspace(-2, 4, 13)), forest)]
    else:
        forest = ExtraTreesClassifier(100, min_samples_leaf=3, random_state=0)
        linear = LogisticRegression(C=0.3, max_iter=300)
        others = [m.fit(x, y).predict_proba(new) for m in (linear, forest)]
    boosted = catboost_prediction(case, y, classes is not None)
    blend = np.mean([boosted, *others], axis=0)
    return losses | {"catboost": loss(case, boosted, classes), "blend": loss(case, blend, classes)}


def catboost_prediction(case: Case, y: np.ndarray, has_classes: bool) -> np.ndarray:
    from catboost import CatBoostClassifier, CatBoostRegressor

    train = case.train.drop(columns="label")
    test = case.test.drop(columns="label").assign(task=case.target)[train.columns]
    words = [name for name in train if not pd.api.types.is_numeric_dtype(train[name])]

    def spelled(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**{name: frame[name].astype(object).map(str) for name in words})

    learner = CatBoostClassifier if has_classes else CatBoostRegressor
    model = learner(
        iterations=300,
        learning_rate=0.05,
        depth=5,
        rsm=min(1.0, WIDE / 3 / train.shape[1]),
        border_count=64,
        max_ctr_complexity=1,
        cat_features=words,
        thread_count=1,
        random_seed=0,
        verbose=False,
        allow_writing_files=False,
    ).fit(spelled(train), y)
    return model.predict_proba(spelled(test)) if has_classes else model.predict(spelled(test))
