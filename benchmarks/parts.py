"""Part models: the release-5 files and ours, default against exact, views, training, and FFLD2.

FFLD2 is skipped unless the variable FFLD2 names its `test` program, and FFLD2_MODEL a 2D car model of its own.
"""

import os
import re
import subprocess
import tempfile
import time
from functools import cache, partial

import torch
from timing import best_time, report, run_cases

import visrec_torch
from visrec_torch.data.annotations import read_voc
from visrec_torch.tasks.measuring import Measured, measure_viewpoints
from visrec_torch.tasks.part_models import PartTask

CLASSES = ("car", "bicycle", "person")


@cache
def voc(data, name):
    return read_voc(data / "VOC2007").select([name])


def test_ap(args, model, name):
    measured = Measured()
    measured.add_boxes(model.to(args.device), voc(args.data, name).test, "voc07")
    return measured.metrics["ap"]


def seconds(args, model, scenes):
    """For one pass over decoded images."""
    images = [scene.load().to(args.device) for scene in scenes]
    model.to(args.device)(images[:3])
    return best_time(partial(model, images), 3)[0]


def accuracy(args):
    for name in CLASSES:
        release = args.data / "models" / "voc-release5" / "VOC2007" / f"{name}_final.mat"
        for title, source in (("release 5", release), ("ours", name)):
            fast, exact = (test_ap(args, visrec_torch.load(source, exact=exact), name) for exact in (False, True))
            print(f"AP of {name}, {title}: {fast:.3f}, exact {exact:.3f}", flush=True)


def views(args):
    dataset = voc(args.data, "car")
    metrics = measure_viewpoints(visrec_torch.load("car").to(args.device), dataset, dataset.test).metrics
    print({key: round(metrics[key], 3) for key in ("ap", "ap_plain", "ap/tilted", "ap_plain/tilted")})
    viewed, exact = (
        seconds(args, visrec_torch.load("car", **{key: True}), dataset.test[:20]) for key in ("viewpoints", "exact")
    )
    print(f"Views take {viewed / exact:.1f} times as long as the plain exact mode.")


def ffld2_seconds(scene):
    """By its own clock, for features and detection, without its start-up and its transform of the filters."""
    command = [os.environ["FFLD2"], "-m", os.environ["FFLD2_MODEL"], "--interval", "5", scene.source.resolve()]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    output = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | threads, cwd=tempfile.gettempdir()
    )
    return sum(map(int, re.findall(r"Computed .* in (\d+) ms", output.stdout))) / 1000


def speed(args):
    scenes, model = voc(args.data, "car").test[:20], visrec_torch.load("car")
    modules = {"module": model, "TorchScript": torch.jit.script(model), "exact": visrec_torch.load("car", exact=True)}
    ours = {name: seconds(args, module, scenes) / len(scenes) for name, module in modules.items()}
    theirs = (
        sum(min(ffld2_seconds(scene) for _ in range(2)) for scene in scenes) / len(scenes)
        if "FFLD2" in os.environ
        else None
    )
    for name, own in ours.items():
        report(f"one VOC image, {name}", own, {"FFLD2": theirs} if theirs else {"exact": ours["exact"]})
    image = scenes[0].load().to(args.device)
    small, large = (best_time(partial(model, [own]))[0] for own in (image, image.repeat(1, 3, 3)))
    batch = best_time(partial(model, image.expand(16, -1, -1, -1)), 2)[0]
    print(f"Nine times the pixels take {large / small:.1f}× as long. A batch runs at {16 / batch:.0f} images a second.")


def training(args):
    """From an empty cache, with validation, and without the test."""
    real, spent = PartTask.run_round, []

    def timed(task, number):
        start, result = time.perf_counter(), real(task, number)
        spent.append(time.perf_counter() - start)
        return result

    PartTask.run_round = timed
    for name in ("car", "person"):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["VISREC_CACHE"] = folder
            options = {"data.classes": [name], "trainer.accelerator": args.device}
            run = visrec_torch.train("dpm", "voc", args.data / "VOC2007", output_dir=folder, **options)
            exact = seconds(args, visrec_torch.load(folder, exact=True), voc(args.data, name).train)
            print(f"{name}: AP {run.metrics['ap']:.3f}. Training {sum(spent[:-1]):.0f} s, an exact pass {exact:.0f} s.")
            spent.clear()


if __name__ == "__main__":
    run_cases(__doc__, speed, accuracy, views, training)
