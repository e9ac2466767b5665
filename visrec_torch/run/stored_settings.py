"""The settings that released versions wrote into run folders, and what each is today."""

from typing import Any

MOVED_TARGETS = {
    f"visrec_torch.{old}": f"visrec_torch.{new}"
    for old, new in {
        "classifiers.Prepared": "classifiers.TransformedLearner",
        "data.annotations.read_coco": "data.formats.coco.read_coco",
        "data.annotations.read_voc": "data.formats.voc.read_voc",
        "data.annotations.read_yolo": "data.formats.yolo.read_yolo",
        "data.footage.read_video": "data.video_dataset.read_video",
        "data.vectors.read_digits": "data.digits.read_digits",
        "data.vectors.read_libsvm": "data.formats.libsvm.read_libsvm",
        "detection.designs.BoostDesign": "detection.rigid.config.BoostConfig",
        "detection.designs.ComponentDesign": "detection.rigid.config.ComponentsConfig",
        "detection.designs.HOGDesign": "detection.rigid.config.HOGConfig",
        "detection.parts.latent.PartDesign": "detection.dpm.config.DPMConfig",
        "detection.self_training.SelfTraining": "detection.self_training.config.SelfTrainingConfig",
        "reports.detections.component_boxes": "reports.rigid.component_boxes",
        "reports.detections.templates": "reports.rigid.templates",
        **{
            f"reports.footage.{name}": f"reports.self_training.{name}"
            for name in ("curves", "models", "results", "rounds")
        },
        **{f"reports.parts.{name}": f"reports.dpm.{name}" for name in ("detections", "filters", "viewpoints")},
        **{f"reports.subspaces.{name}": f"reports.pca.{name}" for name in ("pictures", "results")},
        "tasks.robustness.Robustness": "tasks.classification.robustness.Robustness",
        "tasks.subspaces.SubspaceDesign": "subspace.config.PCAConfig",
    }.items()
}
_RELEASED_TARGETS = {new: old for old, new in MOVED_TARGETS.items()}
_FACES = r"^([^/]+)/|^(\d{5})(?=_\d{6}|[a-z]{2}\d{3})|^(.+)_\d+\.\w+$"  # which `subject: faces` stands for


def as_current(data: dict[str, Any]) -> dict[str, Any]:
    """The `data` section of a run of any version."""
    current = data | {"_target_": MOVED_TARGETS.get(data["_target_"], data["_target_"])}
    return current | ({"subject": "faces"} if data.get("subject") == _FACES else {})


def as_released(settings: dict[str, Any]) -> dict[str, Any]:
    """A run is known by the hash of these, so that the same command still finds its folder."""

    def with_pattern(section: dict[str, Any]) -> dict[str, Any]:
        return section | ({"subject": _FACES} if section.get("subject") == "faces" else {})

    data = with_pattern(settings.get("data") or {})
    if data.get("_target_") in _RELEASED_TARGETS:  # none of these readers had a subject
        data = {key: value for key, value in data.items() if (key, value) != ("subject", None)}
    if settings.get("load", {}).get("longest", 0) is None:  # which `evaluate` has gained
        settings = settings | {"load": {key: value for key, value in settings["load"].items() if key != "longest"}}
    return _with_released_targets(with_pattern(settings) | {"data": data})


def _with_released_targets(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_released_targets(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_released_targets, value))
    return _RELEASED_TARGETS.get(value, value) if isinstance(value, str) else value
