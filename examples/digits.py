"""Classify scikit-learn's handwritten digits by a vote among the nearest neighbours."""

import numpy as np
from sklearn.datasets import load_digits

import rankone

images, labels = load_digits(return_X_y=True)
known, unknown = images[::2], images[1::2]

distances, indices = rankone.nearest(unknown, known, k=3)
guesses = np.array([np.bincount(votes).argmax() for votes in labels[::2][indices]])
accuracy = np.mean(guesses == labels[1::2])
print(f"{accuracy:.1%} of {len(unknown)} digits are classified correctly")

# Sorting all the distances gives the same neighbours, ties included.
for image, found in zip(unknown, indices, strict=True):
    by_sorting = np.argsort(np.linalg.norm(known - image, axis=1), kind="stable")
    assert np.array_equal(found, by_sorting[:3])
assert accuracy > 0.97
