"""Whole commands, start-up included and with no cached feature, beside scripts that do the same work with peers."""

import json
import tempfile
from functools import partial
from pathlib import Path

import inputs
from timing import command, existing, race, report, run_cases

from visrec_torch.data.images import to_pil
from visrec_torch.data.video import write_video

HERE = Path(__file__).parent


def compare(experiment, kind, root, script, metric, args):
    def train():
        with tempfile.TemporaryDirectory() as folder:
            words = f"experiment={experiment}", f"data={kind}", f"data.root={root}", f"output_dir={folder}/run"
            done = command(HERE.parent / "train.py", *words, f"trainer.accelerator={args.device}", VISREC_CACHE=folder)
            done.output = json.loads(Path(folder, "run", "metrics.json").read_text())[metric]
        return done

    ours, theirs = race(train, partial(command, HERE / "peers" / script, existing(root)), repeats=2, patience=60)
    note = f"{metric} {ours.result.output:.4f}, the script's {theirs.result.output.strip()}"
    report(f"train {experiment}, {root.name}", ours, {"a script of peers": theirs.seconds}, 2, note, "command")


def gender(args):
    compare("gender_svm", "lfw", args.data / "lfw", "gender.py", "error", args)


def classify(args):
    compare("classify", "folder", args.data / "caltech-12", "classify.py", "accuracy", args)


def start(args):
    with tempfile.TemporaryDirectory() as folder:
        to_pil(inputs.pictures(args.seed, 1, 96, 96)[0]).save(f"{folder}/picture.jpg")
        jobs = partial(command, "visrec", "predict", "person", folder), partial(command, "-c", "import torch")
        ours, bare = race(*jobs, patience=20)
    report("predict, one small image", ours, {"import torch": bare.seconds}, 1 / 1.2, interface="command")


def streaming(args):
    pictures, peaks = [to_pil(picture) for picture in inputs.pictures(args.seed, 10, 360, 640)], []
    with tempfile.TemporaryDirectory() as folder:
        for frames in (150, 1500):
            write_video(Path(folder, "film.mp4"), ((n / 25, pictures[n % 10]) for n in range(frames)))
            model = HERE.parent / "tests" / "released" / "hog_detector.safetensors"
            peaks.append(
                command("visrec", "predict", model, f"{folder}/film.mp4", "--json", "--draw", folder).megabytes
            )
    print(f"predict's peak on 150 and 1,500 frames: {peaks[0]:.0f} and {peaks[1]:.0f} MB", flush=True)


if __name__ == "__main__":
    run_cases(__doc__, start, classify, gender, streaming)
