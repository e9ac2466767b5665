import hashlib
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from visrec_torch import InputError, read_image
from visrec_torch.data.download import Download, locate
from visrec_torch.data.folder import read_folder
from visrec_torch.data.folds import assign_folds
from visrec_torch.data.formats.libsvm import read_libsvm
from visrec_torch.data.public import read_coil100, read_eth80, read_lfw

GREY = np.arange(60, dtype=np.uint8).reshape(6, 10) * 4


@pytest.mark.parametrize("form", ["L", "RGB", "RGBA", "P", "CMYK", "16-bit", "turned"])
def test_every_form_of_an_image_reads_the_same(form, tmp_path):
    image, exif, path = Image.fromarray(GREY), Image.Exif(), tmp_path / "a.tiff"
    if form == "turned":
        image, exif[0x0112], path = image.rotate(90, expand=True), 6, tmp_path / "a.png"
    else:
        image = Image.fromarray(GREY.astype(np.uint16) * 257) if form == "16-bit" else image.convert(form)
    image.save(path, exif=exif)
    np.testing.assert_array_equal(read_image(path), [GREY] * 3)


def test_a_folder_skips_clutter_and_groups_copies(photos):
    for name in (".DS_Store", "across/Thumbs.db", "across/._a0.png", "across/notes.txt"):
        (photos / name).write_text("x")
    shutil.copy(photos / "across/a0.png", photos / "across/COPY.PNG")
    dataset = read_folder(photos)
    assert dataset.labels.bincount().tolist() == [11, 10]
    assert dataset.groups[0] == dataset.groups[1]
    assert len(dataset.groups.unique()) == 20
    assert "notes.txt" in dataset.summary()[1]


@pytest.mark.parametrize("seed", range(5))
def test_folds_keep_groups_whole_and_classes_even(seed):
    groups = torch.randint(150, (400,), generator=torch.Generator().manual_seed(seed))
    labels = groups % 3
    folds = assign_folds(labels, groups, 5, seed)
    assert all(len(folds[groups == group].unique()) == 1 for group in groups.unique())
    counts = torch.bincount(5 * labels + folds).view(3, 5)
    assert (counts.amax(1) - counts.amin(1)).max() <= 2


@pytest.mark.parametrize("text", ["+1 1:0.5 3:2\n-1 2:1\n", "\ufeff1.0\t1:.5 3:2 # a note\r\n\r\n-1 2:1e0 "])
def test_libsvm_text(text, tmp_path):
    (tmp_path / "a").write_bytes(text.encode())
    dataset = read_libsvm(tmp_path / "a")
    assert dataset.items.tolist() == [[0.5, 0, 2], [0, 1, 0]]
    assert dataset.targets == ["1", "-1"]


@pytest.mark.parametrize(
    ("text", "cause"), [("1 1:2\n2 1:nan", "NaN.*row 2"), ("a,b\n1,2", "not LIBSVM"), ("", "no rows")]
)
def test_bad_libsvm_text_names_its_cause(text, cause, tmp_path):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_libsvm(tmp_path / "a")


def test_a_download_is_kept_only_with_the_right_checksum(photos, tmp_path):
    archive = tmp_path / "set.zip"
    shutil.make_archive(tmp_path / "set", "zip", photos)
    with pytest.raises(InputError, match="checksum"):
        locate(None, "photos", Download(archive.as_uri(), "set.zip", "sha256:00"))
    checksum = "sha256:" + hashlib.sha256(archive.read_bytes()).hexdigest()
    assert len(read_folder(locate(None, "photos", Download(archive.as_uri(), "set.zip", checksum)))) == 20


def test_public_sets(real_data):
    lfw, coil, eth = (
        read_lfw(real_data / "lfw"),
        read_coil100(real_data / "coil-100"),
        read_eth80(real_data / "eth80-cropped256"),
    )
    assert (len(lfw), len(set(lfw.subjects)), lfw.classes) == (1958, 1859, ["female", "male"])
    assert (len(coil), int(coil.test.sum()), len(coil.classes)) == (7200, 3600, 100)
    assert (len(eth), len(set(eth.subjects)), len(eth.classes)) == (400, 80, 8)
