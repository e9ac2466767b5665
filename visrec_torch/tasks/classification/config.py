"""What an experiment's `model` section describes."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from torch import Tensor, nn

from visrec_torch.classifiers import ImageClassifier, VectorClassifier
from visrec_torch.data.dataset import Dataset
from visrec_torch.data.examples import Learner
from visrec_torch.errors import InputError
from visrec_torch.features import Chain, Concatenate, Frame, Mirror
from visrec_torch.features.images import Images

Change = Callable[[Images], Images]
# Further measurements on one fold's models and test rows. It returns metrics, and details for the report.
Study = Callable[[dict[str, Any], Dataset, Tensor, int], tuple[dict[str, float], dict[str, Any]]]


@dataclass
class Feature:
    """`extract` needs no training, so it runs once for the whole set. `learn` is fitted in each fold."""

    extract: nn.Module
    learn: Learner | None = None


@dataclass
class Method:
    """A learner on some of the features, side by side. `None` means all of them."""

    learner: Learner
    features: Sequence[str] | None = None
    title: str | None = None


@dataclass
class ClassificationConfig:
    """Methods to compare on the same folds.

    Attributes:
        frame: the crop and size of the images. Without it, the experiment takes vectors.
        mirror: train on mirror images too, and average the two scores of a test image.
        copies: further changes to the training images, each of which adds a copy of them all.
        cache: keep extracted features on disk. Those of `copies` are random, and never kept.
        half: hold features that need no training as float16, in half the memory. They must be of moderate size.
        feature_folds: the most times that features are learnt. Beyond it, neighbouring folds share features that
            are learnt on the examples which none of them tests.
        keep: the method to save. Without it, the one that validates best.
    """

    features: dict[str, Feature]
    methods: dict[str, Method]
    frame: Frame | None = None
    mirror: bool = False
    copies: Sequence[Change] = ()
    cache: bool = False
    half: bool = False
    folds: int = 5
    feature_folds: int = 10
    keep: str | None = None
    studies: dict[str, Study] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, count in (("folds", self.folds), ("feature_folds", self.feature_folds)):
            if not isinstance(count, int) or count < 2:
                raise InputError(f"model.{name} must be a whole number from 2 up, not {count!r}.")
        if self.frame is None and self.changes:
            raise InputError("model.mirror and model.copies are for images, and this experiment takes vectors.")
        if not self.methods or self.keep not in (None, *self.methods):
            raise InputError(f"model.keep must name one of the methods: {', '.join(self.methods)}.")
        for method in self.methods:
            if unknown := set(self.features_of(method)) - set(self.features):
                raise InputError(f"The method {method} uses {unknown.pop()!r}, which is not in model.features.")

    @classmethod
    def from_settings(cls, settings: dict[str, Any], instantiate: Callable[[Any], Any]) -> "ClassificationConfig":
        """Keys that are no attribute are variables that other settings refer to, such as `C`."""
        names = {attribute.name for attribute in fields(cls)}
        parts = instantiate({key: value for key, value in settings.items() if key in names})
        parts["features"] = {name: Feature(**feature) for name, feature in parts["features"].items()}
        extractors: dict[str, Any] = {}
        for name, feature in parts["features"].items():  # features with the same settings are extracted once
            key = json.dumps(settings["features"][name]["extract"], sort_keys=True)
            feature.extract = extractors.setdefault(key, feature.extract)
        parts["methods"] = {name: Method(**method) for name, method in parts["methods"].items() if method}
        return cls(**parts)

    @property
    def changes(self) -> list[Change]:
        """What makes each copy. The mirror comes first."""
        return [*([Mirror()] if self.mirror else []), *self.copies]

    @property
    def views(self) -> int:
        """How many versions of a test image are scored."""
        return 2 if self.mirror else 1

    def features_of(self, method: str) -> Sequence[str]:
        return self.methods[method].features or list(self.features)

    def assemble(self, dataset: Dataset, method: str, learnt: dict[str, nn.Module], head: nn.Module) -> nn.Module:
        """A method's whole model, from its fitted parts."""
        parts = [
            Chain(self.features[name].extract, learnt[name]) if name in learnt else self.features[name].extract
            for name in self.features_of(method)
        ]
        features = parts[0] if len(parts) == 1 else Concatenate(parts)
        if self.frame is None:
            return VectorClassifier(dataset.classes, features, head, len(dataset.load(0))).eval()
        return ImageClassifier(dataset.classes, features, head, self.frame, self.mirror).eval()
