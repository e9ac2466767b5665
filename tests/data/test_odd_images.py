import io
import json
import shutil
import struct
import zlib

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from PIL.PngImagePlugin import PngInfo
from typer.testing import CliRunner

import visrec_torch
from visrec_torch import InputError, read_image
from visrec_torch.cli import app
from visrec_torch.data.depth import choose_range
from visrec_torch.data.images import to_pil
from visrec_torch.data.samples import make_sample

SAMPLE = make_sample("objects").select(["dotted", "striped"])
PHOTO = to_pil(SAMPLE.items[0, :, :64])


def directory(entries):
    """TIFF's header and one directory, of tags with their types, counts and four bytes."""
    rows = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + rows + bytes(4)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (directory([(0x112, 3, 1, b"\6"), (0x11A, 2, 3, b"72")]), 1),  # XResolution as text
        (directory([(0x112, 3, 1, b"\3"), (0x8769, 4, 1, b"\xff\xff")]), 2),  # points past the end
        (directory([(0x112, 2, 4, b"top")]), 0),
        (directory([(0x112, 3, 1, b"\x63")]), 0),
        (directory([(0x112, 3, 1, b"\1")])[:13], 0),
        (b"not EXIF at all", 0),
    ],
)
def test_odd_metadata_never_stops_good_pixels(kind, exif, turns, tmp_path):
    PHOTO.save(tmp_path / "clean", kind)
    PHOTO.save(tmp_path / "odd", kind, exif=b"Exif\0\0" + exif)
    assert torch.equal(read_image(tmp_path / "odd"), read_image(tmp_path / "clean").rot90(-turns, (1, 2)))


def test_a_png_with_megabytes_of_metadata(tmp_path):
    notes = PngInfo()
    notes.add(b"zTXt", b"history\0\0" + zlib.compress(b"x" * 3_000_000))
    PHOTO.save(tmp_path / "a.png", pnginfo=notes)
    assert torch.equal(read_image(tmp_path / "a.png"), SAMPLE.items[0, :, :64])


@pytest.mark.parametrize("white_is_zero", [False, True])
@pytest.mark.parametrize("bits", [12, 16])
def test_deep_grey_tiffs(bits, white_is_zero, tmp_path):
    greys = np.arange(0, 256, 17)
    values = (2**bits - 1) * (255 - greys if white_is_zero else greys) // 255
    packed = (
        int("".join(f"{value:012b}" for value in values), 2).to_bytes(24)
        if bits == 12
        else values.astype("<u2").tobytes()
    )
    tags = {256: 16, 257: 1, 258: bits, 259: 1, 262: 1 - white_is_zero, 273: 110, 278: 1, 279: len(packed)}
    (tmp_path / "a.tif").write_bytes(directory([(tag, 3, 1, struct.pack("<H", v)) for tag, v in tags.items()]) + packed)
    assert read_image(tmp_path / "a.tif")[0, 0].tolist() == greys.tolist()


def test_the_range_follows_the_sensor_or_the_band_that_is_used():
    assert choose_range([]) == choose_range([(300, 60_000)]) == (0, 65535)
    assert choose_range([(90, 3000)] * 99 + [(0, 65535)]) == (0, 4095)
    assert choose_range([(10, 40)]) == (0, 255)
    assert choose_range([(29_000, 29_500), (29_400, 30_000)]) == (28_900, 30_100)


def save_set(folder, encode, suffix=".png"):
    for number, (image, name) in enumerate(zip(SAMPLE.items, SAMPLE.targets, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        cv2.imwrite(folder / name / f"{number}{suffix}", encode(image.permute(1, 2, 0).numpy()[..., ::-1], name))
    return folder


def train(folder):
    return visrec_torch.train("classify", "folder", folder, output_dir=folder / ".run", model={"folds": 2})


@pytest.mark.parametrize(("channels", "suffix"), [(1, ".png"), (slice(None), ".png"), (slice(None), ".tif")])
def test_twelve_bits_in_sixteen_classify_as_their_eight_bit_twin(channels, suffix, tmp_path):
    def deep(pixels, name):
        pixels = (pixels[..., channels] * (4095 / 255)).round().astype(np.uint16)
        pixels[0, 0] = 65535  # a hot pixel
        return pixels

    def plain(pixels, name):
        pixels = pixels[..., channels].copy()
        pixels[0, 0] = 255
        return pixels

    ours, twin = train(save_set(tmp_path / "16", deep, suffix)), train(save_set(tmp_path / "8", plain, suffix))
    assert (ours.model.pixel_range, twin.model.pixel_range) == ((0, 4095), (0, 65535))
    assert ours.metrics["accuracy"] == twin.metrics["accuracy"] > 0.8
    paths = [
        next((tmp_path / bits / "dotted").glob(f"{min(n for n, t in enumerate(SAMPLE.targets) if t == 'dotted')}.*"))
        for bits in ("16", "8")
    ]
    array = cv2.imread(paths[0], cv2.IMREAD_UNCHANGED)
    with Image.open(paths[0]) as picture:
        found = visrec_torch.predict(
            ours.output_dir, [paths[0], array[..., ::-1] if array.ndim == 3 else array, picture]
        )
    expected = visrec_torch.predict(twin.output_dir, paths[1])[0]
    assert [one.score for one in found] == pytest.approx([expected.score] * 3, abs=1e-4)
    assert np.array_equal(found[0].picture(), expected.picture())


def test_classes_that_differ_only_in_level_stay_apart_in_every_command(tmp_path):
    rng = np.random.default_rng(0)
    folder = save_set(
        tmp_path, lambda _, name: rng.normal(30_000 + 200 * (name == "dotted"), 15, (40, 40)).astype(np.uint16)
    )
    run = train(folder)
    assert run.metrics["accuracy"] == 1
    assert {one.label for one in visrec_torch.predict(run.output_dir, folder / "dotted")} == {"dotted"}
    words = f"checkpoint={run.output_dir}", "data=folder", f"data.root={folder}", "data.classes=[dotted]"
    assert CliRunner().invoke(app, ["evaluate", *words, f"output_dir={tmp_path}/.test"]).exit_code == 0
    assert json.loads((tmp_path / ".test" / "metrics.json").read_text())["accuracy"] == 1


def test_a_detector_keeps_its_range_in_predict_and_index(tmp_path):
    def trained(name, dtype):
        (folder := tmp_path / name).mkdir()
        for number, scene in enumerate(make_sample("scenes").train):
            cv2.imwrite(folder / f"{number}.png", scene.source.permute(1, 2, 0).numpy().astype(dtype))
            rows = [f"0 {(a + c) / 2} {(b + d) / 2} {c - a} {d - b}" for a, b, c, d in (scene.boxes / 176).tolist()]
            (folder / f"{number}.txt").write_text("\n".join(rows))
        (folder / "train.txt").write_text("\n".join(f"{number}.png" for number in range(30)))
        (folder / "test.txt").write_text("\n".join(f"{number}.png" for number in range(30, 40)))
        return visrec_torch.train("hog_detector", "yolo", folder, output_dir=tmp_path / f"{name} run")

    run, twin = trained("set", np.uint16), trained("twin", np.uint8)
    assert run.model.pixel_range == (0, 255)
    assert run.metrics["ap"] == pytest.approx(twin.metrics["ap"], abs=0.05)
    expected = {one.path: one.scores[0] for one in visrec_torch.predict(run.model, tmp_path / "set") if one.scores}
    CliRunner().invoke(app, ["index", f"{tmp_path}/set", f"--index={tmp_path}/index", f"--model={run.output_dir}"])
    hits = json.loads(CliRunner().invoke(app, ["search", "0", f"--index={tmp_path}/index", "--json"]).stdout)
    assert {hit["path"]: hit["score"] for hit in hits} == pytest.approx(expected, abs=1e-3)
    assert len(hits) > 10


@pytest.mark.parametrize("kind", ["jpeg", "png"])
@pytest.mark.parametrize("lost", [1, 2, 3, 30, 300])
def test_what_check_keeps_of_cut_off_files_is_what_training_can_read(kind, lost, photos):
    buffer, path = io.BytesIO(), photos / "across" / "cut.jpg"
    PHOTO.resize((900, 700)).save(buffer, kind)
    path.write_bytes(buffer.getvalue()[:-lost])
    if skipped := visrec_torch.check("folder", photos)["skipped"]:
        assert [one["path"] for one in skipped] == [str(path)]
    else:
        assert lost < 30
        assert read_image(path).shape == (3, 700, 900)


def test_one_cut_off_jpeg_is_named_and_training_goes_on(tmp_path, capsys):
    folder = save_set(tmp_path, lambda pixels, _: pixels, ".jpg")
    path = shutil.copy(next(folder.glob("dotted/*")), folder / "dotted" / "cut.jpg")
    path.write_bytes(path.read_bytes()[:-200])
    assert train(folder).metrics["accuracy"] > 0.8
    assert "dotted/cut.jpg" in capsys.readouterr().err


def test_an_iterator_that_reuses_its_buffer(sample_run, tmp_path):
    model, frames = sample_run("gender_svm").model, SAMPLE.items[:3].permute(0, 2, 3, 1).numpy()
    expected = [one.score for one in visrec_torch.predict(model, list(frames))]
    assert len(set(expected)) == 3

    def camera(buffer):
        for frame in frames:
            buffer[:] = frame
            yield buffer

    pages = [Image.fromarray(frame) for frame in frames]
    pages[0].save(tmp_path / "a.tif", save_all=True, append_images=pages[1:])
    with Image.open(tmp_path / "a.tif") as tiff:
        for source in (camera(frames[0].copy()), ImageSequence.Iterator(tiff)):
            assert [one.score for one in visrec_torch.predict(model, source)] == expected


def test_a_stack_of_grey_arrays_is_never_one_colour_image(sample_run):
    model, greys = sample_run("gender_svm").model, SAMPLE.items[:6, 1].numpy().copy()
    expected = [one.score for one in visrec_torch.predict(model, list(greys))]
    for count in (2, 6):
        assert [one.score for one in visrec_torch.predict(model, greys[:count])] == pytest.approx(
            expected[:count], abs=1e-4
        )
    with pytest.raises(InputError, match="3 grey images or one in colour"):
        visrec_torch.predict(model, greys[:3])


def cut_off_picture():
    buffer = io.BytesIO()
    PHOTO.save(buffer, "jpeg")
    return Image.open(io.BytesIO(buffer.getvalue()[:-300]))


@pytest.mark.parametrize("experiment", ["gender_svm", "svm"])
@pytest.mark.parametrize(
    "source",
    [
        None,
        b"\xff\xd8",
        [None],
        3,
        {"a": 1},
        io.BytesIO(b"x"),
        np.array([["a"]]),
        np.zeros((9, 9), complex),
        cut_off_picture,
    ],
)
def test_what_is_no_input_is_an_input_error(source, experiment, sample_run):
    with pytest.raises(InputError):
        visrec_torch.predict(sample_run(experiment).model, source() if callable(source) else source)
