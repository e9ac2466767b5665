"""What every format of boxes ends with: from its images' labels to a set of scenes."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from visrec_torch.data.formats.tree import Tree
from visrec_torch.data.images import SIDEWAYS
from visrec_torch.data.links import linked_groups_of
from visrec_torch.data.parts import held_out_part, later_part
from visrec_torch.data.relatives import name_subjects
from visrec_torch.data.scenes import Marked, Scene, SceneSet
from visrec_torch.data.skipped import Skipped, counted, describe_skipped, refuse_if_in_doubt
from visrec_torch.data.survey import Survey, range_for, relatives_among, survey_images
from visrec_torch.errors import InputError

type Box = tuple[float, float, float, float]
_FEWEST_UNLABELLED = 5  # images of a test part that has no box at all, from which it is taken to lack its labels


@dataclass(slots=True)
class Labels:
    """What one file says of one image.

    Attributes:
        recorded_size: the width and height that the labelling tool saw, as it wrote them.
        fractions: whether the boxes are in fractions of the image, and not in pixels.
    """

    image: Path
    file: Path
    objects: list[Marked] = field(default_factory=list)
    part: str | None = None
    recorded_size: tuple[object, object] = (None, None)
    fractions: bool = False


def box_around(xs: Sequence[float], ys: Sequence[float]) -> Box:
    if any(map(math.isnan, [*xs, *ys])):  # `min` would pass over it
        raise ValueError("a coordinate is NaN")
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(box: Sequence[float], degrees: float) -> Box:
    """The upright box around one that is turned about its centre."""
    x1, y1, x2, y2 = box
    if degrees % 180 == 0:
        return x1, y1, x2, y2
    cos = abs(math.cos(math.radians(degrees)))
    sin = abs(math.sin(math.radians(degrees)))
    x = (x1 + x2) / 2
    y = (y1 + y2) / 2
    across = abs(x2 - x1) / 2
    down = abs(y2 - y1) / 2
    across, down = across * cos + down * sin, across * sin + down * cos
    return x - across, y - down, x + across, y + down


def _in_pixels(labels: Labels, survey: Survey) -> list[Marked]:
    """On the upright image. The size that the tool saw tells if it ignored EXIF, or saw another size."""
    objects, (width, height) = labels.objects, survey.size
    try:
        seen = (1.0, 1.0) if labels.fractions else tuple(float(str(side)) for side in labels.recorded_size)
    except ValueError:
        return objects
    if not (objects and all(0 < side < math.inf for side in seen)) or seen == survey.size:
        return objects
    if not labels.fractions and (seen[0] > seen[1]) != (width > height) and survey.orientation in SIDEWAYS:
        objects = [(name, _upright(box, seen, survey.orientation), hard) for name, box, hard in objects]
        seen = seen[::-1]
    zoom = width / seen[0], height / seen[1]
    if labels.fractions or abs(zoom[0] / zoom[1] - 1) < 0.02:
        return [(name, [v * by for v, by in zip(box, zoom * 2, strict=True)], hard) for name, box, hard in objects]
    if seen[::-1] != survey.size or any(box[2] > width + 1 or box[3] > height + 1 for _, box, _ in objects):
        sizes = f"{seen[0]:g} × {seen[1]:g}, but {labels.image.name} is {width} × {height}"
        raise InputError(
            f"{labels.file} is for an image of {sizes}. Label it again or, if its boxes are right, correct the size."
        )
    return objects  # the tool only swapped the two sides


def _upright(box: Sequence[float], size: Sequence[float], orientation: int) -> Box:
    """From stored pixels of this size, for one of EXIF's orientations that swap the axes."""
    xs = [size[1] - y if orientation in (6, 7) else y for y in box[1::2]]
    ys = [size[0] - x if orientation in (7, 8) else x for x in box[::2]]
    return min(xs), min(ys), max(xs), max(ys)


def _overlap(a: Sequence[float], b: Sequence[float]) -> float:
    """Intersection over union."""
    common = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return common and common / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common)


def _merged(sources: Sequence[Labels], survey: Survey) -> list[Marked]:
    """The objects of all the files that label one image. Two files may add to each other, but not disagree."""
    objects = [(marked, sources[0].file) for marked in _in_pixels(sources[0], survey)]
    for labels in sources[1:]:
        added = []
        for name, box, hard in _in_pixels(labels, survey):
            rivals = [(marked, file) for marked, file in objects if _overlap(marked[1], box) > 0.7]
            if any(other == name and math.dist(edges, box) <= 2 for (other, edges, _), _ in rivals):
                continue
            # One that the later file has too is a neighbour, and no other version of this box.
            for marked, file in rivals:
                if file != labels.file and marked not in labels.objects:
                    raise InputError(
                        f"{file} and {labels.file} label one object of {labels.image.name} differently. "
                        "Remove one of them, or name the other as data.root."
                    )
            added.append(((name, box, hard), labels.file))
        objects += added
    return [marked for marked, _ in objects]


def assemble(
    tree: Tree,
    labelled: Iterable[Labels],
    skipped: Sequence[Skipped],
    subject: str | Mapping[Path, str] | None,
    notes: Sequence[str] = (),
    rule: str = "voc",
) -> SceneSet:
    """Reads each image once, drops what cannot be used, finds the relatives and sets the test part aside.

    Args:
        subject: who or what each image shows, or a regular expression that captures this from its path.
    """
    sources: dict[Path, list[Labels]] = {}
    parts: dict[Path, str | None] = {}
    for labels in labelled:
        sources.setdefault(labels.image, []).append(labels)
        parts[labels.image] = later_part(parts.get(labels.image), labels.part)
    boxed = {parts[image] for image, label_files in sources.items() if any(labels.objects for labels in label_files)}
    bare = {part for part, count in Counter(parts.values()).items() if count >= _FEWEST_UNLABELLED} - boxed
    unlabelled = {image for image, part in parts.items() if part in bare and part in ("val", "test")}
    surveys, unreadable = survey_images([image for image in sources if image not in unlabelled])
    skipped = [*unreadable, *skipped, *(Skipped(image, "in a part with no box at all") for image in sorted(unlabelled))]

    scenes, notes, clicks = [], list(notes), []
    for image, survey in surveys.items():
        objects = _merged(sources[image], survey)
        kept = [(name, box, hard) for name, box, hard in objects if box[0] != box[2] and box[1] != box[3]]
        clicks += [image.name] * (len(objects) - len(kept))
        scenes.append(scene := Scene.of(image, kept))
        scene.part = parts[image]
        scene.size = survey.size
        scene.digest = survey.digest
    if clicks:
        notes.append(f"Skipped {counted(len(clicks), 'box')} with no area, such as one in {clicks[0]}.")
    if (empty := sum(not scene.names for scene in scenes)) > len(scenes) / 2:
        notes.append(f"{empty} of the {len(scenes)} images have no box. Any object in those is taught as background.")
    name = tree.root.resolve().name
    if not any(scene.names for scene in scenes):
        refuse_if_in_doubt(name, skipped, len(scenes))
        causes = " ".join([*describe_skipped(skipped), *notes])
        raise InputError(f"{tree.root} holds no image with a box. {causes}".strip())

    paths, kinds = list(surveys), [""] * len(surveys)
    keys: list[Sequence[Hashable] | None] = [relatives_among(paths, list(surveys.values()), kinds)]
    if isinstance(subject, Mapping):
        keys.append([subject.get(path, path) for path in paths])
    elif subject is not None:
        keys.append(name_subjects(list(map(tree.name_of, paths)), kinds, subject, notes))
    groups = linked_groups_of(*filter(None, keys), [scene.digest for scene in scenes]) if any(keys) else None
    held = held_out_part({scene.part for scene in scenes if scene.names or scene.part not in ("val", "test")})
    tested = [held is not None and scene.part == held for scene in scenes]
    pixel_range = range_for(survey for survey, test in zip(surveys.values(), tested, strict=True) if not test)
    sizes = Counter(groups or ())
    for row, scene in enumerate(scenes):
        scene.pixel_range = pixel_range
        scene.group = f"relatives {groups[row]}" if groups and sizes[groups[row]] > 1 else None
    train, test = (
        [scene for scene, is_tested in zip(scenes, tested, strict=True) if is_tested == side] for side in (False, True)
    )
    return SceneSet(name, train, test, rule, notes=notes, skipped=skipped, relatives=groups)
