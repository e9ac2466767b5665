"""Whole commands, start-up included and with no cached feature, beside scripts that do the same work with peers."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import best_time, report, run_cases

HERE = Path(__file__).parent


def compare(experiment, kind, root, script, metric, args):
    def python(*words):
        environment = os.environ | {"VISREC_CACHE": folder}
        return subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True, env=environment)

    with tempfile.TemporaryDirectory() as folder:
        words = f"experiment={experiment}", f"data={kind}", f"data.root={root}", f"trainer.accelerator={args.device}"
        ours, _ = best_time(lambda: python(HERE.parent / "train.py", *words, f"output_dir={folder}/run"), repeats=1)
        theirs, done = best_time(lambda: python(HERE / "peers" / script, root), repeats=1)
        figure = json.loads(Path(folder, "run", "metrics.json").read_text())[metric]
    report(experiment, ours, {"script": theirs}, f"{metric} {figure:.4f}, the script's {done.stdout.strip()}")


def gender(args):
    compare("gender_svm", "lfw", args.data / "lfw", "gender.py", "error", args)


def classify(args):
    compare("classify", "folder", args.data / "caltech-12", "classify.py", "accuracy", args)


if __name__ == "__main__":
    run_cases(__doc__, gender, classify)
