"""What all training from boxes shares: the split, and its checks."""

from visrec_torch.data.scenes import SceneSet, split_scenes
from visrec_torch.detection.designs import usable_boxes
from visrec_torch.errors import InputError
from visrec_torch.progress import say
from visrec_torch.tasks.measuring import DetectionOutcome
from visrec_torch.tasks.rounds import RoundTask


class SceneTask(RoundTask):
    """Training from boxes. A fifth of the training images validate, which chooses the thresholds."""

    outcome: DetectionOutcome

    def __init__(self, dataset: SceneSet, seed: int) -> None:
        super().__init__()
        self.dataset, self.seed = dataset, seed
        self.seen, self.test = (dataset.train, dataset.test) if dataset.test else split_scenes(dataset.train, seed)
        tested = {key for scene in self.test for key in (scene.digest, scene.group) if key}
        if copies := sum(bool({scene.digest, scene.group} & tested) for scene in self.seen):
            say(f"{copies} training images are left out: they are in the test set too.")
            self.seen = [scene for scene in self.seen if not {scene.digest, scene.group} & tested]
        self.fitting, self.validation = split_scenes(self.seen, seed) if self.seen else ([], [])
        for name in dataset.classes:
            if len(usable_boxes(self.fitting, name)) == 0:
                raise InputError(
                    f"The class {name!r} has too few usable boxes to train on. Leave it out with data.classes."
                )
        if len(usable_boxes(self.validation)) == 0 or all(scene.crop for scene in self.fitting):
            raise InputError(
                f"{dataset.name} is too small: a detector needs objects in five images or more, and some background."
            )

    @property
    def trained_digests(self) -> list[str]:
        return [scene.digest for scene in self.seen]
