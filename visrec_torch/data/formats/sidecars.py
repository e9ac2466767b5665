"""Pairing images with label files that are named after them, one for each image."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from visrec_torch._utils.files import read_bytes
from visrec_torch.data.formats.tree import Tree, as_written, folded, image_stem
from visrec_torch.data.skipped import Skipped
from visrec_torch.errors import InputError

NO_IMAGE = "labels without an image"
_IMAGE_FOLDERS, _LABEL_FOLDERS = {"jpegimages", "images", "image", "imgs", "img"}, {"annotations", "labels"}


class _Images:
    """The ways to look for a label's image, from the surest to the least sure."""

    def __init__(self, tree: Tree, images: Sequence[Path]) -> None:
        self.tree = tree
        self.in_folder: dict[tuple[str, ...], dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in images:
            self.in_folder[tree.place(path)[:-1]][image_stem(path.name)].append(path)
        # Folders by their path with one name left blank, as Annotations/train and JPEGImages/train share it.
        self.parallel = defaultdict(list)
        for folder in self.in_folder:
            for depth in range(len(folder)):
                self.parallel[folder[:depth], folder[depth + 1 :]].append(folder)
        self.ways: list[Callable[[tuple[str, ...]], list[tuple[str, ...]]]] = [
            lambda folder: [folder],
            lambda folder: self._parallel_to(folder, _IMAGE_FOLDERS),
            self._parallel_to,
            lambda folder: list(self.in_folder),
        ]

    def _parallel_to(self, folder: tuple[str, ...], names: set[str] | None = None) -> list[tuple[str, ...]]:
        return [
            other
            for depth in range(len(folder))
            for other in self.parallel.get((folder[:depth], folder[depth + 1 :]), ())
            if names is None or other[depth].lower() in names
        ]

    def near(self, label: Path, stems: set[str]) -> tuple[int, dict[str, list[Path]]]:
        """The first way that finds any of the stems of one folder's labels, and what it finds.

        One way serves the whole folder, so that a label whose own image is gone cannot take a namesake elsewhere.
        """
        part = self.tree.part_of(label)
        for number, way in enumerate(self.ways):
            images_by_stem: dict[str, list[Path]] = defaultdict(list)
            for folder in way(self.tree.place(label)[:-1]):
                images = self.in_folder.get(folder, {})
                for stem in stems & images.keys():
                    if part is None or self.tree.part_of(images[stem][0]) in (part, None):
                        images_by_stem[stem] += images[stem]
            if images_by_stem:
                return number, images_by_stem
        return len(self.ways), {}


def only_image(label: Path, images: Sequence[Path], name: str = "") -> Path:
    """Of images with one stem, that which the label names or is spelt as."""
    for fits in (lambda path: folded(path.name) == folded(name), lambda path: path.stem == label.stem):
        images = [path for path in images if fits(path)] or images
    if len(images) > 1:
        raise InputError(f"{label} may be for {images[0]} or for {images[1]}. Rename or remove one of them.")
    return images[0]


def only_label(image: Path, labels: Sequence[Path]) -> Path:
    for other in labels[1:]:
        if read_bytes(other).split() != read_bytes(labels[0]).split():
            raise InputError(f"{image} has two label files that differ, {labels[0]} and {other}. Remove one of them.")
    return labels[0]


def pair_with_images(
    tree: Tree, labels: Mapping[Path, str], images: Sequence[Path]
) -> tuple[dict[Path, Path], list[Skipped]]:
    """Each label file's image, in the labels' order, and the labels that have none.

    A label is for the image with its own stem, beside it or in a parallel folder, and never in another part.

    Args:
        labels: each file, with the image's name that it records, or "". That name goes stale when files are renamed,
            so it only chooses among images with the stem, or stands in where there is none.
    """
    finder, by_folder = _Images(tree, images), defaultdict(list)
    for label, written in labels.items():
        by_folder[label.parent].append((label, as_written(written).name))
    claims: dict[Path, list[tuple[tuple[int, bool], Path]]] = defaultdict(list)
    for folder, label_files in by_folder.items():
        stems = {folded(label.stem) for label, _ in label_files}
        way, images_by_stem = finder.near(
            label_files[0][0], stems | {image_stem(name) for _, name in label_files if name}
        )
        usual = way == 1 and not _LABEL_FOLDERS.isdisjoint(name.lower() for name in tree.place(folder))
        for label, name in label_files:
            by_stem = images_by_stem.get(folded(label.stem))
            by_name = images_by_stem.get(image_stem(name))
            if by_stem and by_name and image_stem(name) not in stems:
                raise InputError(
                    f"{label} is named after {by_stem[0]}, but says that it is for {by_name[0]}. Correct one of these."
                )
            if candidates := by_stem or by_name:
                claims[only_image(label, candidates, name)].append(((0 if usual else way, not by_stem), label))
    image_of = {}
    for image, rivals in claims.items():
        surest = min(rank for rank, _ in rivals)
        image_of[only_label(image, [label for rank, label in rivals if rank == surest])] = image
    rivals_too = {label for rivals in claims.values() for _, label in rivals}
    return {label: image_of[label] for label in labels if label in image_of}, [
        Skipped(label, "labels for an image that has a nearer label file" if label in rivals_too else NO_IMAGE)
        for label in labels
        if label not in image_of
    ]
