"""Each experiment's model, trained on its sample, through each interface, on a small input and a larger one."""

import tempfile
from functools import partial
from pathlib import Path

import inputs
import torch
import trained
from sklearn.datasets import dump_svmlight_file
from timing import Timed, command, race, report, run_cases

import visrec_torch
from visrec_torch.data.images import to_pil

CLASSIFIERS = ["classify", "gender_svm", "gender_best", "coil_tournament", "coil_robust", "robust_pca"]
CLASSIFIERS += ["bag_of_keypoints", "weak_geometry", "set_kernels"]


def saved(examples, folder):
    """As a user would hand them to the command."""
    if isinstance(examples, torch.Tensor):
        dump_svmlight_file(examples.numpy(), [0] * len(examples), str(folder / "rows"), zero_based=False)
        return folder / "rows"
    for number, image in enumerate(examples):
        to_pil(image).save(folder / f"{number}.jpg", quality=90)
    return folder


def compare(name, source, sizes, growth, limit, args):
    """`sizes` names a small input and one `growth` times as large, which may take `limit` times as long."""
    model, jobs = visrec_torch.load(source).to(args.device), []
    with tempfile.TemporaryDirectory() as folder:
        visrec_torch.export(model, f"{folder}/model.pt")
        scripted = torch.jit.load(f"{folder}/model.pt").to(args.device)
    for examples in sizes.values():
        moved = examples.to(args.device) if torch.is_tensor(examples) else [one.to(args.device) for one in examples]
        scripted(moved)  # TorchScript profiles its first call
        jobs += partial(model, moved), partial(scripted, moved)
    timed, bare = race(*jobs, patience=2.0), Timed(partial(command, "-c", "import torch"))
    for (size, examples), module, script in zip(sizes.items(), timed[::2], timed[1::2], strict=True):
        report(f"{name}, {size}", script, {"the module": module.seconds}, 1 / 1.5, interface="TorchScript")
        with tempfile.TemporaryDirectory() as folder:
            ours = Timed(partial(command, "visrec", "predict", source, saved(examples, Path(folder))))
        report(f"{name}, {size}", ours, {"torch + the module": bare.seconds + module.seconds}, 0, interface="command")
    report(f"{name}, {size}", module, {f"{growth} × the small": growth * timed[0].seconds}, growth / limit)


def classifiers(args):
    images = inputs.pictures(args.seed, 100, 200, 260)
    for name in CLASSIFIERS:
        compare(name, trained.run_of(name).output_dir, {"10 images": images[:10], "100 images": images}, 10, 13, args)
    run = trained.run_of("svm")
    rows = torch.randn(50_000, run.model.width, generator=torch.Generator().manual_seed(args.seed))
    compare("svm", run.output_dir, {"5,000 rows": rows[:5000], "50,000 rows": rows}, 10, 13, args)


def backbone(args):
    """It downloads the network's weights."""
    images, run = inputs.pictures(args.seed, 30, 200, 260), trained.run_of("classify_pretrained")
    compare("classify_pretrained", run.output_dir, {"3 images": images[:3], "30 images": images}, 10, 13, args)


def detectors(args):
    sizes = {f"{4 * side} × {3 * side}": inputs.pictures(args.seed, 1, 3 * side, 4 * side) for side in (140, 420)}
    for name in ("hog_detector", "haar_components", "self_training"):
        compare(name, trained.run_of(name).output_dir, sizes, 9, 12, args)
    for name in ("person", "car"):
        compare(name, name, sizes, 9, 12, args)


if __name__ == "__main__":
    run_cases(__doc__, classifiers, backbone, detectors)
