"""Groups of examples that are linked, directly or through others."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np


def linked_groups(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, shared by the two of each of the `pairs` `[P, 2]`."""
    import scipy.sparse  # inference reaches this module, and must start quickly

    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def pairs_sharing(keys: Iterable[Hashable]) -> np.ndarray:
    """`[N, 2]`: each item, with the first that has the same key."""
    firsts: dict[Hashable, int] = {}
    return np.array([(row, firsts.setdefault(key, row)) for row, key in enumerate(keys)], int).reshape(-1, 2)


def linked_groups_of(*keys: Sequence[Hashable]) -> list[int]:
    """A number for each item, shared by those that agree in any one of these lists of keys."""
    return linked_groups(len(keys[0]), np.concatenate([pairs_sharing(column) for column in keys])).tolist()
