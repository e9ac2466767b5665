"""One look at each image of a set before training: whether it reads, and what splitting and scaling need."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from visrec_torch._utils.progress import track
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.depth import PixelRange, choose_range, deep_colour
from visrec_torch.data.images import UnreadableImage, in_own_range, in_threads, opened, orientation, upright_size
from visrec_torch.data.near_copies import THUMBNAIL_SIDE
from visrec_torch.data.relatives import find_relatives
from visrec_torch.data.skipped import UNREADABLE, Skipped

_KEPT = 4096  # thumbnails, of a few kilobytes each
_latest_thumbnails: dict[str, np.ndarray] = {}  # by digest


@dataclass(slots=True)
class Survey:
    """Attributes:
    size: the upright width and height.
    orientation: EXIF's number for how the stored pixels lie.
    digest: a hash of the file.
    thumbnail: a small grey square.
    used: the range of its values, if those are of 16 bits.
    """

    size: tuple[int, int]
    orientation: int
    digest: str
    thumbnail: np.ndarray
    used: PixelRange | None


def _survey(path: Path) -> Survey | Skipped:
    try:
        with opened(path) as (file, image):
            deep = deep_colour(image)  # first, since looking for a PNG's EXIF loads it
            if deep is None and image.format == "PNG":
                image.load()  # or `orientation` would swallow the error of a damaged one
            size = upright_size(image)
            turn = image.info.get("original_orientation") or orientation(image)
            image.draft("RGB", (2 * THUMBNAIL_SIDE, 2 * THUMBNAIL_SIDE))  # a JPEG then skips its fine detail
            picture, used = in_own_range(image, deep)
            thumbnail = picture.convert("L").resize(
                (THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR, reducing_gap=3
            )
            file.seek(0)
            return Survey(size, turn, hashlib.sha256(file.read()).hexdigest(), np.asarray(thumbnail), used)
    except UnreadableImage as error:
        return Skipped(path, f"{UNREADABLE}: {error.cause}")


def survey_images(paths: Sequence[Path]) -> tuple[dict[Path, Survey], list[Skipped]]:
    """Of those that can be read, in order, and the others."""
    results = list(track(in_threads(_survey, paths, 32), "Reading", len(paths)))
    readable = {path: result for path, result in zip(paths, results, strict=True) if isinstance(result, Survey)}
    _latest_thumbnails.clear()
    _latest_thumbnails.update((survey.digest, survey.thumbnail) for survey in islice(readable.values(), _KEPT))
    return readable, [result for result in results if isinstance(result, Skipped)]


def thumbnails_of(files: Sequence[tuple[str, Path]]) -> list[np.ndarray]:
    """Of those that can be read, each given by its digest and its path. The latest survey's are not decoded again."""
    known = {path: _latest_thumbnails.get(digest) for digest, path in files}
    if missing := [path for path, thumbnail in known.items() if thumbnail is None]:
        known |= {path: survey.thumbnail for path, survey in survey_images(missing)[0].items()}
    return [thumbnail for thumbnail in known.values() if thumbnail is not None]


def range_for(surveys: Iterable[Survey]) -> PixelRange:
    return choose_range([survey.used for survey in surveys if survey.used])


def relatives_among(paths: Sequence[Path], surveys: Sequence[Survey], kinds: Sequence[str]) -> list[int] | None:
    return find_relatives(paths, [one.digest for one in surveys], [one.thumbnail for one in surveys], kinds)


def examined(dataset: Dataset) -> Dataset:
    """Without its unreadable images, and with its range of values and its relatives found."""
    if not isinstance(dataset.items, Sequence):
        return dataset
    readable, unreadable = survey_images(dataset.items)
    rows = [row for row, path in enumerate(dataset.items) if path in readable]
    paths, dataset = [dataset.items[row] for row in rows], dataset.take(rows)
    surveys = [readable[path] for path in paths]
    tested = [False] * len(dataset) if dataset.test is None else dataset.test.tolist()
    dataset = replace(
        dataset,
        skipped=unreadable + dataset.skipped,
        pixel_range=range_for(survey for survey, test in zip(surveys, tested, strict=True) if not test),
        relatives=None if dataset.fixed_protocol else relatives_among(paths, surveys, dataset.targets),
    )
    dataset.digests = [survey.digest for survey in surveys]
    return dataset
