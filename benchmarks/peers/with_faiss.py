"""faiss's exact search, without an index."""

from functools import partial

import faiss
import numpy as np

from rankone.bench.cases import Array, Contender


def nearest(queries: Array, points: Array, k: int) -> Contender:
    call = partial(faiss.knn, queries, points, k)
    return Contender(call, lambda found: (np.sqrt(found[0]), found[1]))
