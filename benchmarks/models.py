"""Each experiment's model, trained on its sample, through each interface, on a small input and a larger one."""

import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import inputs
import torch
import trained
from sklearn.datasets import dump_svmlight_file
from timing import Timed, command, race, report, run_cases

import visrec_torch
from visrec_torch._utils.fusing import fusing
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


def exported(model, device):
    """Each file that the model exports to, opened again."""
    with tempfile.TemporaryDirectory() as folder:
        visrec_torch.export(model, f"{folder}/model.pt")
        forms = {"TorchScript": torch.jit.load(f"{folder}/model.pt").to(device)}
        with suppress(visrec_torch.InputError):
            visrec_torch.export(model, f"{folder}/model.pt2")
            forms[".pt2"] = torch.export.load(f"{folder}/model.pt2").module().to(device)
    return forms


def compare(name, source, sizes, growth, limit, args):
    """`sizes` names a small input and one `growth` times as large, which may take `limit` times as long."""
    model, seconds = visrec_torch.load(source).to(args.device), []
    forms, bare = exported(model, args.device), Timed(partial(command, "-c", "import torch"))
    for size, examples in sizes.items():
        batch = (examples if torch.is_tensor(examples) else torch.stack(examples)).to(args.device)
        for _ in range(2):  # TorchScript profiles its first call, and optimises in its second
            forms["TorchScript"](batch)
        jobs = (partial(form, batch) for form in (model, fusing(False)(lambda batch: model(batch)), *forms.values()))
        module, unfused, *others = race(*jobs, patience=1.5)
        for interface, timed in zip(forms, others, strict=True):
            note = f"{timed.seconds / module.seconds:.1f} times the module's time"
            report(f"{name}, {size}", timed, {"the module, unfused": unfused.seconds}, 1 / 1.5, note, interface)
        with tempfile.TemporaryDirectory() as folder:
            ours = Timed(partial(command, "visrec", "predict", source, saved(examples, Path(folder))))
        report(f"{name}, {size}", ours, {"torch + the module": bare.seconds + module.seconds}, 0, interface="command")
        seconds.append(module.seconds)
    report(f"{name}, {size}", module, {f"{growth} × the small": growth * seconds[0]}, growth / limit)


def classifiers(args):
    images = inputs.photos(args, 100, 200, 260)
    for name in CLASSIFIERS:
        compare(name, trained.run_of(name).output_dir, {"10 images": images[:10], "100 images": images}, 10, 13, args)
    run = trained.run_of("svm")
    rows = torch.randn(50_000, run.model.width, generator=torch.Generator().manual_seed(args.seed))
    compare("svm", run.output_dir, {"5,000 rows": rows[:5000], "50,000 rows": rows}, 10, 13, args)


def backbone(args):
    """It downloads the networks' weights."""
    images, run = inputs.photos(args, 30, 200, 260), trained.run_of("classify_pretrained")
    compare("classify_pretrained", run.output_dir, {"3 images": images[:3], "30 images": images}, 10, 13, args)
    compare("voc", "voc", {"1 image": images[:1], "10 images": images[:10]}, 10, 13, args)


def detectors(args):
    sizes = {f"{4 * side} × {3 * side}": inputs.photos(args, 1, 3 * side, 4 * side) for side in (140, 420)}
    for name in ("hog_detector", "haar_components", "self_training"):
        compare(name, trained.run_of(name).output_dir, sizes, 9, 12, args)
    for name in ("person", "car"):
        compare(name, name, sizes, 9, 12, args)


if __name__ == "__main__":
    run_cases(__doc__, classifiers, backbone, detectors)
