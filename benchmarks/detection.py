"""Detectors beside OpenCV's HOG and FFLD2, and against their own exact mode.

FFLD2 is skipped unless the variable FFLD2 names its `test` program, and FFLD2_MODEL a 2D car model of its own.
"""

import os
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import inputs
import torch
import trained
from timing import Missing, Timed, race, report, run_cases

import visrec_torch
from visrec_torch.data.images import to_pil

PEER = cv2.HOGDescriptor()
PEER.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())


def one_by_one(model, images):
    """As the peers take them."""
    return [model([image]) for image in images]


def report_both(name, timed, peers, floors):
    """TorchScript has no fused loops, and so its own floor."""
    report(name, timed[0], peers, floors[0])
    report(name, timed[1], peers, floors[1], interface="TorchScript")


def beside_opencv(name, model, images, zoom, floors, args):
    arrays = [cv2.resize(image.permute(1, 2, 0).numpy(), None, fx=zoom, fy=zoom) for image in images]
    images = [image.to(args.device) for image in images]
    *ours, theirs = race(
        partial(one_by_one, model.to(args.device), images),
        partial(one_by_one, torch.jit.script(model), images),
        lambda: [PEER.detectMultiScale(array, winStride=(8, 8), scale=1.05) for array in arrays],
        repeats=20,
    )
    report_both(name, ours, {"OpenCV": theirs.seconds}, floors)


def scan(args):
    model = visrec_torch.load(trained.pedestrians(args.data).output_dir, min_height=96)
    for count, height, width, floor in ((8, 240, 320, 2), (8, 480, 640, 3.5), (1, 1440, 1920, 3.5)):
        images = inputs.photos(args, count, height, width)
        beside_opencv(f"HOG scan, {count} of {width} × {height}", model, images, 1, (floor, 1), args)


def self_trained(args):
    """OpenCV gets frames enlarged twice, which it needs to find these people."""
    frames = [image for image, _ in trained.pets(args.data)][21::4]
    beside_opencv("self-trained, five PETS frames", trained.self_trained(args.data).model, frames, 2, (2, 2), args)


def ffld2_seconds(path):
    """By its own clock, for features and detection, without its start-up and its transform of the filters."""
    words = [os.environ["FFLD2"], "-m", os.environ["FFLD2_MODEL"], "--interval", "5", path.resolve()]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ | threads, cwd=tempfile.gettempdir())
    return sum(map(int, re.findall(r"Computed .* in (\d+) ms", done.stdout))) / 1000


def parts(args):
    if "FFLD2" not in os.environ:
        raise Missing("FFLD2")
    model = visrec_torch.load("car").to(args.device)

    def compare(name, paths, floors):
        images = [visrec_torch.read_image(path).to(args.device) for path in paths]
        ours = race(partial(model, images), partial(torch.jit.script(model), images), repeats=5)
        theirs = sum(min(ffld2_seconds(path) for _ in range(3)) for path in paths)
        report_both(f"part model, {name}", ours, {"FFLD2": theirs}, floors)

    with tempfile.TemporaryDirectory() as folder:
        for height, width in ((240, 320), (760, 1012)):
            to_pil(inputs.photos(args, 1, height, width)[0]).save(Path(folder, "picture.jpg"))
            compare(f"{width} × {height}", [Path(folder, "picture.jpg")], (3, 1))
    compare("ten VOC images", [scene.source for scene in trained.voc(args.data, "car").test[-10:]], (3, 1.5))


def views(args):
    images = [image.to(args.device) for image in inputs.photos(args, 3, 375, 500)]
    models = (visrec_torch.load("car", **{key: True}).to(args.device) for key in ("viewpoints", "exact"))
    viewed, exact = race(*(partial(model, images) for model in models))
    report("part model with views, 500 × 375", viewed, {"exact, no views": exact.seconds}, 1 / 7)


def part_training(args):
    """From an empty cache, with validation, and without the test."""
    from visrec_torch.tasks.dpm import DPMTask

    real, spent, scenes = DPMTask.run_round, [], trained.voc(args.data, "car").train

    def timed(task, number):
        start, result = time.perf_counter(), real(task, number)
        spent.append(time.perf_counter() - start)
        return result

    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, VISREC_CACHE=folder):
        options = {"data.classes": ["car"], "trainer.accelerator": args.device, "output_dir": folder}
        with patch.object(DPMTask, "run_round", timed):
            ours = Timed(partial(trained.run_of, "dpm", "voc", args.data / "VOC2007", **options))
        ours.times, model = [sum(spent[:-1])], visrec_torch.load(folder, exact=True).to(args.device)
        exact = Timed(partial(model, [scene.load().to(args.device) for scene in scenes]))
        report(
            "dpm training, 180 images",
            ours,
            {"an exact pass": exact.seconds},
            0.5,
            f"AP {ours.result.metrics['ap']:.3f}",
        )


if __name__ == "__main__":
    run_cases(__doc__, scan, self_trained, parts, views, part_training)
