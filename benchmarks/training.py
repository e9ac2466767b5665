"""Every training command, whole and with an empty cache, on a real set and on a quarter of it."""

import json
import tempfile
from functools import partial
from pathlib import Path
from zlib import crc32

from timing import Timed, command, existing, report, run_cases

GROWTH = 4
SETS = {
    ("folder", "caltech-12"): ["classify", "classify_pretrained", "bag_of_keypoints", "weak_geometry"],
    ("lfw", "lfw"): ["gender_svm", "gender_best"],
    ("coil100", "coil-100"): ["coil_tournament", "coil_robust", "robust_pca"],
    ("eth80", "eth80-cropped256"): ["set_kernels"],
    ("inria", "INRIAPerson"): ["hog_detector", "haar_components"],
    ("yolo", "boxes/raccoons"): ["dpm", "dpm_viewpoint", "detect_pretrained"],
    ("video", "pets2009-s2l1/vtest.avi"): ["self_training"],
    ("libsvm", "libsvm/a9a"): ["svm"],
}


def part_of(kind, root, folder):
    """The settings that name a share of a set. Its files are linked into `folder`."""
    if kind == "video":
        return [f"data.root={root}", f"data.train_frames=[1,{795 // GROWTH}]"]
    if kind == "libsvm":
        (folder / root.name).write_text("".join(root.read_text().splitlines(True)[::GROWTH]))
        (folder / f"{root.name}.t").write_text("".join(Path(f"{root}.t").read_text().splitlines(True)[::GROWTH]))
        return [f"data.root={folder / root.name}"]
    for path in filter(Path.is_file, root.rglob("*")):
        name = path.stem.partition("__")[0]  # COIL's views of one object stay together
        if name.endswith(("names", "data")) or crc32(name.encode()) % GROWTH == 0:
            link = folder / path.relative_to(root)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    return [f"data.root={folder}"]


def train(experiment, kind, settings, args):
    with tempfile.TemporaryDirectory() as folder:
        words = f"experiment={experiment}", f"data={kind}", f"output_dir={folder}/run", *settings
        done = command("visrec", "train", *words, f"trainer.accelerator={args.device}", VISREC_CACHE=folder)
        metrics = json.loads(Path(folder, "run", "metrics.json").read_text())
    done.output = ", ".join(
        f"{key} {value:.3f}" for key, value in metrics.items() if key.startswith(("accuracy", "ap"))
    )
    return done


def case(experiment, kind, name):
    def compare(args):
        root = existing(args.data / name).resolve()
        with tempfile.TemporaryDirectory() as folder:
            small = Timed(partial(train, experiment, kind, part_of(kind, root, Path(folder)), args))
        whole = Timed(partial(train, experiment, kind, [f"data.root={root}"], args))
        # A kernel SVM's work grows with the square of the examples.
        floor = 1 / GROWTH if experiment in ("svm", "set_kernels") else 1 / 1.2
        note = f"a quarter takes {small.seconds:.0f} s and {small.megabytes:.0f} MB; {whole.result.output}"
        reference = {f"{GROWTH} × a quarter": GROWTH * small.seconds}
        report(f"train {experiment}, {root.name}", whole, reference, floor, note, "command")

    compare.__name__ = experiment
    return compare


if __name__ == "__main__":
    run_cases(__doc__, *(case(one, *source) for source, experiments in SETS.items() for one in experiments))
