import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import visrec_torch


@pytest.fixture
def write(tmp_path):
    """Writes files under `tmp_path`. `None` is an image of 100 × 80 unlike any other, and a dict is JSON."""
    rng = np.random.default_rng(0)

    def write(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.fromarray(rng.integers(0, 255, (80, 100), np.uint8)).save(path, "png")
            else:
                path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return tmp_path

    return write


@pytest.fixture
def read(write, tmp_path):
    """What `check` makes of these files: each image's part and labels, and each skipped file's reason."""
    pytest.importorskip("hydra")

    def read(kind, files, root=".", **overrides):
        found = visrec_torch.check(kind, write(files) / root, **overrides)

        def name(entry):
            return Path(entry["path"]).relative_to(tmp_path).as_posix()

        def labels(item):
            return item["label"] if "label" in item else list(zip(item["labels"], item["boxes"], strict=True))

        items = {name(item): (item["part"], labels(item)) for item in found["items"]}
        return items, {name(one): one["reason"] for one in found["skipped"]}

    return read
