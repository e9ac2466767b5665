"""Groups of examples that are linked, directly or through others."""

import numpy as np


def linked_groups(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of `count` items, shared by the two of each of the `pairs` `[P, 2]`."""
    import scipy.sparse  # inference reaches this module, and must start quickly

    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (count, count))
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]
