"""Hard-negative mining: the loop that all detectors share.

A training image has far too many negative windows to store. So the current model searches the images, the windows
that it scores highest are kept, and it is fitted again (Felzenszwalb et al. 2010, section 4). What a search keeps is
in `rigid/training.py` and `dpm/mining.py`.
"""

from collections.abc import Callable, Sequence

from visrec_torch._utils import processes
from visrec_torch._utils.progress import meter

# A negative under −1 has no hinge loss. One just under it may have some after the next fit, so it counts as hard too.
HARD_NEGATIVE_SCORE = -1.05


def mine_hard_negatives[Mined](
    scene_count: int,
    batch_size: int,
    search: Callable[[list[int]], Sequence[Mined]],
    keep: Callable[[int, Mined], None],
    refit: Callable[[], None],
) -> None:
    """Search the scenes in batches, and let the model be fitted again after each.

    Args:
        scene_count: scenes are numbered from 0 to under this.
        batch_size: scenes that each process searches in a batch.
        search: gives the windows that it mined from each of some scenes.
        keep: stores one scene's windows. Every process stores all of them, in the scenes' order.
        refit: called after each batch.
    """
    batch_size *= processes.count()
    with meter("Mining", scene_count) as show:
        for first in range(0, scene_count, batch_size):
            numbers = range(first, min(first + batch_size, scene_count))
            for number, mined in zip(numbers, processes.shared(search, numbers), strict=True):
                keep(number, mined)
            refit()
            show(numbers.stop)
