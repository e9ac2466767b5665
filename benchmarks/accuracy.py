"""The figures of accuracy that no experiment's own run gives."""

import cv2
import numpy as np
import torch
import trained
from detection import PEER
from features import grey_array
from timing import existing, run_cases

import visrec_torch
from visrec_torch._utils.files import find_images
from visrec_torch.features import SIFT
from visrec_torch.features.resizing import resize
from visrec_torch.metrics import AveragePrecision
from visrec_torch.metrics.matching import match
from visrec_torch.tasks.detectors.evaluation import Evaluation
from visrec_torch.tasks.dpm import evaluate_viewpoints


def correct_matches(first, second, homography):
    """Those that pass the ratio test at 0.8 and land within 3 pixels."""
    distances, nearest = torch.cdist(first[1], second[1]).topk(2, largest=False)
    expected = cv2.perspectiveTransform(first[0][None, :, :2].numpy().copy(), homography)[0]
    close = np.linalg.norm(expected - second[0][nearest[:, 0], :2].numpy(), axis=1) < 3
    return int((close & (distances[:, 0] < 0.8 * distances[:, 1]).numpy()).sum())


def matches(args):
    images = [visrec_torch.read_image(path) for path in find_images(existing(args.data / "graf"))]
    ours = [(one["keypoints"], one["descriptors"]) for one in SIFT()(images)]
    theirs = [cv2.SIFT_create().detectAndCompute(grey_array(image), None) for image in images]
    theirs = [(torch.tensor([point.pt for point in points]), torch.from_numpy(values)) for points, values in theirs]
    homographies = [np.loadtxt(path) for path in sorted((args.data / "graf").glob("H1to*"))]
    for name, (first, *others) in (("ours", ours), ("OpenCV", theirs)):
        print(name, "correct:", [correct_matches(first, *view) for view in zip(others, homographies, strict=True)])


def opencv(image, zoom):
    """With a low threshold and boxes cut down to the person, both of which raise its AP."""
    array = cv2.resize(image.permute(1, 2, 0).numpy(), None, fx=zoom, fy=zoom)
    if array.shape[0] < 128 or array.shape[1] < 64:
        return {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}
    windows, scores = PEER.detectMultiScale(array, -0.5, (8, 8), (16, 16), 1.05)
    x, y, width, height = torch.tensor(np.array(windows)).view(-1, 4).T / zoom
    boxes = torch.stack([x + width * 0.1875, y + height / 8, x + width * 0.8125, y + height * 0.875], 1)
    return {"boxes": boxes, "scores": torch.tensor(np.array(scores)).flatten().float()}


def pedestrians(args):
    voc = trained.voc(args.data, "person").test
    sets = {
        "PETS, every 20th frame": (list(trained.pets(args.data)), 48),
        "VOC people": ([(scene.load(), {"boxes": scene.boxes, "difficult": scene.difficult}) for scene in voc], 96),
    }
    for name, (scenes, height) in sets.items():
        model = visrec_torch.load(trained.pedestrians(args.data).output_dir, min_height=height)
        ours, theirs = AveragePrecision(), AveragePrecision()
        for image, truth in scenes:
            ours.update(model([image])[0], truth)
            theirs.update(opencv(image, 96 / height), truth)
        print(f"AP on {name}: ours {ours.compute():.3f}, OpenCV {theirs.compute():.3f}")


def parts(args):
    def ap(source, name, exact):
        measured, model = Evaluation(), visrec_torch.load(source, exact=exact).to(args.device)
        measured.add_boxes(model, trained.voc(args.data, name).test, "voc07")
        return measured.metrics["ap"]

    for name in ("car", "bicycle", "person"):
        release = existing(args.data / "models" / "voc-release5" / "VOC2007" / f"{name}_final.mat")
        for title, source in (("release 5", release), ("ours", name)):
            print(
                f"AP of {name}, {title}: {ap(source, name, False):.3f}, exact {ap(source, name, True):.3f}", flush=True
            )


def views(args):
    dataset = trained.voc(args.data, "car")
    metrics = evaluate_viewpoints(visrec_torch.load("car").to(args.device), dataset, dataset.test).metrics
    print({key: round(metrics[key], 3) for key in ("ap", "ap_plain", "ap/tilted", "ap_plain/tilted")})


def enlarged(args):
    """`person` on VOC's test photos as they are, and as a camera with eight times the pixels a side would take them."""
    model, scenes = visrec_torch.load("person").to(args.device), trained.voc(args.data, "person").test
    empty, peopled = [s for s in scenes if not s.names], [s for s in scenes if s.names]
    for zoom in (1, 8):

        def detect(scene, zoom=zoom):
            image = resize(scene.load()[None], zoom * scene.size[1], zoom * scene.size[0])
            return torch.tensor(visrec_torch.predict(model, image)[0].boxes).view(-1, 4) / zoom

        false = [len(detect(scene)) for scene in empty]
        found = torch.cat([match(detect(s), s.boxes, s.difficult)[1][~s.difficult] for s in peopled])
        print(f"{zoom} times: {sum(false[:4])} false people in 4 photos, {sum(false)} in {len(false)}", end="; ")
        print(f"recall {found.float().mean():.3f} of {len(found)}", flush=True)


if __name__ == "__main__":
    run_cases(__doc__, matches, pedestrians, parts, views, enlarged)
