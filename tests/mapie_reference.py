"""MAPIE's conformal sets, and a small classifier on which to compare ours with them."""

import numpy as np
from mapie.classification import SplitConformalClassifier
from sklearn.linear_model import LogisticRegression


def three_class_model(size):
    """A model fitted on the first 300 of `size` cases, then all the inputs and labels."""
    random = np.random.default_rng(0)
    y = random.integers(3, size=size)
    x = random.normal(np.eye(3)[y])
    return LogisticRegression().fit(x[:300], y[:300]), x, y


def mapie_sets(model, alpha, held_out, labels, new):
    mapie = SplitConformalClassifier(model, 1 - alpha, "lac", prefit=True)
    return mapie.conformalize(held_out, labels).predict_set(new)[1][..., 0]
