"""Two processes of one thread against one: the time of a mining round, and the metrics of whole runs."""

import json
import math
import os
import sys
import tempfile
from pathlib import Path

from timing import command, existing, race, run_cases

from visrec_torch._utils import processes
from visrec_torch.data.public_scenes import read_inria
from visrec_torch.detection.ground_truth import with_images
from visrec_torch.detection.rigid.config import HOGConfig
from visrec_torch.detection.rigid.training import WindowCache


def time_mining(root):
    scenes = read_inria(root).select(None).train
    crops, empty = [s for s in scenes if s.crop][:400], [s for s in scenes if not s.crop]
    examples = WindowCache(HOGConfig(C=0.01).banks(crops, ["person"])[0], ["person"], 512 * 2**20, 0.01, 2)
    examples.add_objects(with_images(crops, "cpu", "Objects"), ())
    with processes.together():
        for seed in range(2):
            examples.mine(empty[::4], lambda _: 96, seed)
            examples.fit()
        kept = list(examples.negatives), list(examples.counts)

        def one_round():
            examples.negatives, examples.counts = map(list, kept)
            examples.mine(empty, lambda _: 96, 2, 1)

        seconds = race(one_round, repeats=5, patience=math.inf)[0].seconds  # every process must repeat alike
    if processes.rank() == 0:
        print(seconds)


def mining(args):
    def seconds(count):
        torchrun = "-m", "torch.distributed.run", "--standalone", "--local-addr=localhost", f"--nproc-per-node={count}"
        return float(command(*torchrun, __file__, existing(args.data / "INRIAPerson"), OMP_NUM_THREADS="1").output)

    one, two = seconds(1), seconds(2)
    print(f"A mining round takes {one:.1f} s in one process and {two:.1f} s in two: {one / two:.2f}×.")


def agreement(args):
    for experiment, kind, root in (("gender_svm", "lfw", "lfw"), ("hog_detector", "inria", "INRIAPerson")):
        found = []
        for count in (1, 2):
            with tempfile.TemporaryDirectory() as folder:
                words = (
                    f"experiment={experiment}",
                    f"data={kind}",
                    f"data.root={args.data / root}",
                    f"output_dir={folder}",
                )
                command("visrec", "train", *words, f"trainer.devices={count}")
                found.append(json.loads(Path(folder, "metrics.json").read_text()))
        worst = max(found[0], key=lambda key: abs(found[0][key] - found[1][key]))
        print(
            f"{experiment}: {worst} differs most, {found[0][worst]:.4f} and {found[1][worst]:.4f}.",
            found[0].get("detection_rate", ""),
        )


if __name__ == "__main__":
    time_mining(sys.argv[1]) if "LOCAL_RANK" in os.environ else run_cases(__doc__, mining, agreement)
