"""A three-layer perceptron whose output for a row has the same bits at every batch size."""

from itertools import pairwise

import numpy as np

import rankone

rng = np.random.default_rng(0)
weights = [
    rng.standard_normal((k, n), np.float32) / k**0.5 for k, n in pairwise([784, 256, 128, 10])
]
biases = [rng.standard_normal(w.shape[1], np.float32) for w in weights]
layers = list(zip(map(rankone.pack, weights), biases, ["relu", "tanh", None], strict=True))


def forward(x):
    for w, bias, activation in layers:
        x = rankone.dense(x, w, bias, activation)
    return x


inputs = rng.standard_normal((256, 784), np.float32)
outputs = forward(inputs)
for size in range(1, len(inputs) + 1):
    assert forward(inputs[-size:]).tobytes() == outputs[-size:].tobytes()
print(f"every row has the same bits in batches of 1 to {len(inputs)}")

hidden = np.tanh(np.maximum(inputs @ weights[0] + biases[0], 0) @ weights[1] + biases[1])
assert np.allclose(outputs, hidden @ weights[2] + biases[2], atol=1e-4)
