"""`detect_pretrained` on four sets of the kind that users bring, beside YOLOv5n.

YOLOv5n is skipped unless the variable YOLOV5 names a checkout of it that runs here and holds `yolov5n.pt`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from timing import Timed, command, existing, race, report, run_cases

import visrec_torch
from visrec_torch.data.formats.yolo import read_yolo
from visrec_torch.metrics import AveragePrecision


def train(root, folder, *settings):
    """The whole command. `folder` holds its cache and its run."""
    words = "experiment=detect_pretrained", "data=yolo", f"data.root={root}", f"output_dir={folder}/run"
    return command("visrec", "train", *words, "overwrite=true", *settings, VISREC_CACHE=f"{folder}/cache")


def accuracy(folder, root):
    """From the saved model and the test images' pixels."""
    model, scenes = visrec_torch.load(f"{folder}/run"), read_yolo(root).test
    answers, aps = [model([scene.load()])[0] for scene in scenes], {0.5: [], 0.75: []}
    for iou, values in aps.items():
        for label, name in enumerate(model.classes):
            metric = AveragePrecision(iou=iou)
            for scene, answer in zip(scenes, answers, strict=True):
                of_class = {key: value[answer["labels"] == label] for key, value in answer.items()}
                metric.update(of_class, {"boxes": scene.only({name}).boxes})
            values.append(float(metric.compute()))
    return ", ".join(f"AP {fmean(values):.3f} at IoU {iou}" for iou, values in aps.items())


def train_yolo(root, folder):
    """Its own script for 30 epochs at 320 pixels, which tests only at the end. Gives its AP at IoU 0.5."""
    copy = shutil.copytree(root, Path(folder, "set"))  # it writes beside the labels
    with (copy / "data.yaml").open("a") as description:
        description.write(f"\npath: {json.dumps(str(copy))}\n")
    words = "train.py --weights yolov5n.pt --epochs 30 --imgsz 320 --batch-size 16 --device cpu --workers 0"
    words = [*words.split(), "--noval", "--noplots", "--cache", "--data", copy / "data.yaml", "--project", folder]
    subprocess.run([sys.executable, *words], cwd=os.environ["YOLOV5"], capture_output=True, check=True)
    return float(Path(folder, "exp", "results.csv").read_text().splitlines()[-1].split(",")[6])


def yolo_detector():
    """With its own resizing to 640 pixels and its NMS."""
    return torch.hub.load(os.environ["YOLOV5"], "custom", f"{os.environ['YOLOV5']}/yolov5n.pt", source="local")


def compare(name, args):
    root = existing(args.data / "boxes" / name).resolve()
    with tempfile.TemporaryDirectory() as folder:
        first, again = (Timed(partial(train, root, folder)) for _ in range(2))
        note = accuracy(folder, root)
        report(f"detect_pretrained again, {name}", again, {"the first time": first.seconds}, 3, note, "command")
        if "YOLOV5" in os.environ:
            theirs = Timed(partial(train_yolo, root, folder))
            note = f"its AP is {theirs.result:.3f}"
            report(f"detect_pretrained, {name}", first, {"YOLOv5n": theirs.seconds}, 2, note, "command")


def fast(args):
    for name in ("raccoons", "blood-cells", "cards", "aquarium"):
        root = existing(args.data / "boxes" / name)
        with tempfile.TemporaryDirectory() as folder:
            seconds = Timed(partial(train, root, folder, "model.backbone=fast")).seconds
            note, model = f"{accuracy(folder, root)}, trained in {seconds:.0f} s", visrec_torch.load(f"{folder}/run")
        if "YOLOV5" not in os.environ:
            print(f"The fast backbone on {name}: {note}", flush=True)
            continue
        images, peer = [scene.load() for scene in read_yolo(root).test[:10]], yolo_detector()
        forms = {"Python": model, "TorchScript": torch.jit.script(model)}
        *ours, theirs = race(
            *(partial(one_by_one, form, [[image] for image in images]) for form in forms.values()),
            partial(one_by_one, peer, [image.permute(1, 2, 0).numpy() for image in images]),
        )
        for interface, timed in zip(forms, ours, strict=True):
            report(f"fast backbone, ten of {name}", timed, {"YOLOv5n": theirs.seconds}, 1, note, interface)


def one_by_one(detector, inputs):
    """As the frames of a video come."""
    return [detector(one) for one in inputs]


def twenty(args):
    """Every eighth of the raccoons' training images, with all the test images."""
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(existing(args.data / "boxes" / "raccoons"), Path(folder, "set"))
        for number, path in enumerate(sorted((root / "images" / "train").iterdir())):
            if number % 8:
                path.unlink()
                (root / "labels" / "train" / f"{path.stem}.txt").unlink()
        train(root, folder)
        print(f"Raccoons from 20 images: {accuracy(folder, root)}", flush=True)


def raccoons(args):
    compare("raccoons", args)


def blood_cells(args):
    compare("blood-cells", args)


def cards(args):
    compare("cards", args)


def aquarium(args):
    compare("aquarium", args)


if __name__ == "__main__":
    run_cases(__doc__, raccoons, blood_cells, cards, aquarium, fast, twenty)
