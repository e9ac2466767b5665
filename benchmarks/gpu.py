"""On a GPU: each job's time, its waits for the device and its kernel launches. It needs no data, peer or Hydra."""

import warnings
from functools import partial
from pathlib import Path

import inputs
import torch
from timing import race, run_cases
from torch.profiler import ProfilerActivity, profile

import visrec_torch
from visrec_torch import features
from visrec_torch.sklearn import SVC, SVCCV, LinearSVC
from visrec_torch.solvers.kmeans import kmeans
from visrec_torch.subspace import fit_pca

RELEASED = Path(__file__).parents[1] / "tests" / "released"


def count(name, job, images=None):
    job()
    (timed,) = race(job, repeats=5, patience=1.0)
    with warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        job()
        torch.cuda.set_sync_debug_mode("default")
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        job()
        torch.cuda.synchronize()
    launches = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in trace.events())
    rate = f"{images / timed.seconds:7.0f} images/s" if images else ""
    figures = f"{1000 * timed.seconds:8.1f} ms {len(waits):5} waits {launches:6} launches {timed.megabytes:6.0f} MB"
    print(f"{name:42} {figures} {rate}", flush=True)


def fits(args):
    for classes in (10, 100):
        x, y = inputs.clusters(args.seed, 3600, 1024, classes, class_sep=4)
        model = SVC(kernel="linear", C=10)
        count(f"SVC fit, {classes * (classes - 1) // 2} linear pairs", partial(model.fit, x, y))
        count("and predict", partial(model.predict, x))
    for rows in (3000, 30_000):
        x, y = inputs.clusters(args.seed, rows, 120)
        count(f"SVC fit, RBF, {rows} × 120", partial(SVC().fit, x, y))
        count(f"LinearSVC fit, {rows} × 120", partial(LinearSVC().fit, x, y))
        count(f"k-means, {rows} × 120", partial(kmeans, torch.tensor(x).float().cuda(), rows // 100, torch.Generator()))
    count("SVCCV fit, 1,755 × 252, 125 fits", partial(SVCCV().fit, *inputs.clusters(args.seed, 1755, 252)))
    for number in (40, 400):
        pixels = torch.stack(inputs.pictures(args.seed, number, 64, 64))[:, 0].float().cuda()
        count(f"robust PCA fit, {number} images", partial(fit_pca, pixels, 8))


def real_fits(args):
    x, y, _ = inputs.coil(args.data)
    count("SVC fit, COIL's 4,950 pairs", partial(SVC(kernel="linear", C=10).fit, x, y))
    x, y = inputs.a9a(args.data)
    count("SVC fit, a9a", partial(SVC(C=1, gamma=0.05).fit, x.toarray(), y))


def models(args):
    jobs = {
        "HOG scan": (visrec_torch.load(RELEASED / "hog_detector.safetensors", min_height=96), 480, 640),
        "Haar components": (visrec_torch.load(RELEASED / "haar_components.safetensors", min_height=96), 480, 640),
        "car": (visrec_torch.load("car"), 375, 500),
        "SIFT": (features.SIFT(), 480, 640),
        "dense SIFT": (features.DenseSIFT(), 480, 640),
    }
    for name in ("classify", "gender_svm", "bag_of_keypoints", "robust_pca"):
        jobs[name] = visrec_torch.load(RELEASED / f"{name}.safetensors"), 200, 260
    for name, (model, height, width) in jobs.items():
        images = torch.stack(inputs.pictures(args.seed, 6, height, width)).cuda().repeat(10, 1, 1, 1)
        for batch in (images[:1], images[:6], images):
            count(f"{name}, {len(batch)} of {width} × {height}", partial(model.cuda(), batch), len(batch))


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    run_cases(__doc__, fits, real_fits, models)
