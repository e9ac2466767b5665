"""The config files that a command can see, which say what its settings may be."""

import re
from collections.abc import Iterator
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from visrec_torch.run import CONFIG_PACKAGE

# The key in ${key} or ${oc.select:key,default}, up to any interpolation within it.
_REFERENCE = re.compile(r"\$\{\s*(?:[\w.]+:\s*['\"]?)?(\.*[\w-][\w.-]*)")


def _yaml_texts(folder: Traversable, depth: int = 3) -> Iterator[str]:
    for entry in folder.iterdir() if folder.is_dir() else ():
        if entry.name.endswith(".yaml") and entry.is_file():
            yield entry.read_bytes().decode("utf-8-sig", "replace")
        elif depth and entry.is_dir() and not entry.name.startswith("."):
            yield from _yaml_texts(entry, depth - 1)


def config_folders(hydra: DictConfig | None) -> list[Traversable]:
    """The library's own, and those that the user named."""
    sources = hydra.runtime.config_sources if hydra else ()
    return [files(CONFIG_PACKAGE), *(Path(source.path) for source in sources if source.schema == "file")]


def known_readers(hydra: DictConfig | None) -> set[str]:
    """The `_target_` of each kind of data."""
    texts = [text for folder in config_folders(hydra) for text in _yaml_texts(folder / "data", 0)]
    return {target for text in texts for target in re.findall(r"^_target_: *['\"]?([\w.]+)", text, re.MULTILINE)}


class Variables:
    """Says whether a key is there for other settings to refer to, as `model.C` is."""

    def __init__(self, config: DictConfig, hydra: DictConfig) -> None:
        self.hydra = hydra
        self.in_use = set(_REFERENCE.findall(repr(OmegaConf.to_container(config))))
        self.given = [override.partition("=")[0].lstrip("+") for override in hydra.overrides.task]

    def __call__(self, key: str) -> bool:
        if any(_refers_to(reference, key) for reference in self.in_use):
            return True
        if any(given == key or given.startswith(f"{key}.") for given in self.given):
            return False
        # A file's own variable falls out of use when an override replaces what referred to it.
        groups = {"experiment", "data", *(name.partition("@")[0] for name in self.hydra.runtime.choices)}
        for folder in config_folders(self.hydra):
            texts = [*_yaml_texts(folder, 0), *(text for group in groups for text in _yaml_texts(folder / group))]
            if any(_refers_to(reference, key) for text in texts for reference in _REFERENCE.findall(text)):
                return True
        return False


def _refers_to(reference: str, key: str) -> bool:
    if reference.startswith("."):  # relative to wherever it stands
        return reference.strip(".").partition(".")[0] == key.rpartition(".")[2]
    return f"{reference}.".startswith(f"{key}.")
