"""The loop in which every detector mines its training scenes."""

from collections.abc import Callable, Sequence

from visrec_torch import processes
from visrec_torch.progress import meter

MARGIN = -1.05  # windows that score less do not shape an SVM


def mine[Catch](
    count: int,
    wave: int,
    search: Callable[[list[int]], Sequence[Catch]],
    keep: Callable[[int, Catch], None],
    settle: Callable[[], None],
) -> None:
    """Go through `count` scenes in waves, of which each process searches `wave` scenes.

    Every process then keeps every catch, in the scenes' order, and may `settle` by pruning or by fitting again.
    """
    wave *= processes.count()
    with meter("Mining", count) as show:
        for first in range(0, count, wave):
            numbers = range(first, min(first + wave, count))
            for number, catch in zip(numbers, processes.shared(search, numbers), strict=True):
                keep(number, catch)
            settle()
            show(numbers.stop)
