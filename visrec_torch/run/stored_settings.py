"""The settings that released versions wrote into run folders, and what each is today."""

from typing import Any

_DATA = "visrec_torch.data."
_RENAMED = {
    f"{_DATA}annotations.read_coco": f"{_DATA}formats.coco.read_coco",
    f"{_DATA}annotations.read_voc": f"{_DATA}formats.voc.read_voc",
    f"{_DATA}annotations.read_yolo": f"{_DATA}formats.yolo.read_yolo",
    f"{_DATA}vectors.read_digits": f"{_DATA}digits.read_digits",
    f"{_DATA}vectors.read_libsvm": f"{_DATA}formats.libsvm.read_libsvm",
}
_FACES = r"^([^/]+)/|^(\d{5})(?=_\d{6}|[a-z]{2}\d{3})|^(.+)_\d+\.\w+$"  # which `subject: faces` stands for


def as_current(data: dict[str, Any]) -> dict[str, Any]:
    """The `data` section of a run of any version."""
    current = data | {"_target_": _RENAMED.get(data["_target_"], data["_target_"])}
    return current | ({"subject": "faces"} if data.get("subject") == _FACES else {})


def as_released(settings: dict[str, Any]) -> dict[str, Any]:
    """A run is known by the hash of these, so that the same command still finds its folder."""

    def spelt(section: dict[str, Any]) -> dict[str, Any]:
        return section | ({"subject": _FACES} if section.get("subject") == "faces" else {})

    data = spelt(settings.get("data") or {})
    for old, new in _RENAMED.items():
        if data.get("_target_") == new:  # and these had no subject
            data = {key: value for key, value in data.items() if (key, value) != ("subject", None)} | {"_target_": old}
    if settings.get("load", {}).get("longest", 0) is None:  # which `evaluate` has gained
        settings = settings | {"load": {key: value for key, value in settings["load"].items() if key != "longest"}}
    return spelt(settings) | {"data": data}
