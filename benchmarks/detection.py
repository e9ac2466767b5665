"""A person detector, trained on INRIA, beside OpenCV's HOG detector on images from elsewhere."""

from functools import cache, partial
from itertools import islice

import cv2
import numpy as np
import torch
from timing import best_time, report, run_cases

import visrec_torch
from visrec_torch.data.annotations import read_voc
from visrec_torch.data.video import read_frames
from visrec_torch.metrics import AveragePrecision

PEER = cv2.HOGDescriptor()
PEER.setSVMDetector(cv2.HOGDescriptor_getDefaultPeopleDetector())


@cache
def trained(data):
    """The run is kept under outputs/, so that only the first benchmark pays for it."""
    return visrec_torch.train("hog_detector", "inria", data / "INRIAPerson").output_dir


def opencv(image, zoom):
    """With a low threshold and boxes cut down to the person, both of which raise its AP."""
    array = cv2.resize(image.permute(1, 2, 0).numpy(), None, fx=zoom, fy=zoom)
    if array.shape[0] < 128 or array.shape[1] < 64:
        return {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0)}
    windows, scores = PEER.detectMultiScale(array, -0.5, (8, 8), (16, 16), 1.05)
    x, y, width, height = torch.tensor(np.array(windows)).view(-1, 4).T / zoom
    boxes = torch.stack([x + width * 0.1875, y + height / 8, x + width * 0.8125, y + height * 0.875], 1)
    return {"boxes": boxes, "scores": torch.tensor(np.array(scores)).flatten().float()}


def pets(data):
    truth = np.loadtxt(data / "pets2009-s2l1" / "gt.txt", delimiter=",")
    for frame, image in islice(read_frames(data / "pets2009-s2l1" / "vtest.avi"), 0, None, 20):
        rows = torch.tensor(truth[truth[:, 0] == frame.number + 1]).float()
        boxes = torch.cat([rows[:, 2:4], rows[:, 2:4] + rows[:, 4:6]], 1) - 1
        yield image, {"boxes": boxes, "difficult": rows[:, 6] == 0}


def accuracy(args):
    voc = read_voc(args.data / "VOC2007").select(["person"]).test
    sets = {
        "PETS, every 20th frame": (list(pets(args.data)), 48),
        "VOC people": ([(scene.load(), {"boxes": scene.boxes, "difficult": scene.difficult}) for scene in voc], 96),
    }
    for name, (scenes, height) in sets.items():
        model = visrec_torch.load(trained(args.data), min_height=height).to(args.device)
        ours, theirs = AveragePrecision(), AveragePrecision()
        for image, truth in scenes:
            ours.update({key: value.cpu() for key, value in model([image.to(args.device)])[0].items()}, truth)
            theirs.update(opencv(image, 96 / height), truth)
        print(f"AP on {name}: ours {ours.compute():.3f}, OpenCV {theirs.compute():.3f}")


def scan(args):
    model = visrec_torch.load(trained(args.data), min_height=96).to(args.device)
    frame = next(pets(args.data))[0]
    for size in ((480, 640), (240, 320), (1440, 1920)):
        array = cv2.resize(frame.permute(1, 2, 0).numpy(), size[::-1])
        images = [torch.from_numpy(array).permute(2, 0, 1).to(args.device)] * (1 if args.device == "cpu" else 32)
        theirs = best_time(partial(PEER.detectMultiScale, array, winStride=(8, 8), scale=1.05), 20, 3)[0]
        for name, module in (("module", model), ("TorchScript", torch.jit.script(model))):
            ours = best_time(partial(module, images), 20, 3)[0] / len(images)
            report(f"scan {size[1]} × {size[0]}, {name}", ours, {"OpenCV": theirs})


def self_trained(args):
    """On PETS, against OpenCV on frames enlarged twice, which it needs to find these people."""
    root, frames = args.data / "pets2009-s2l1", {"data.train_frames": [1, 399]}
    run = visrec_torch.train("self_training", "video", root / "vtest.avi", **frames, **{"data.labels": root / "gt.txt"})
    images = [image for image, _ in pets(args.data)][20::4]
    arrays = [cv2.resize(image.permute(1, 2, 0).numpy(), None, fx=2, fy=2) for image in images]
    theirs = best_time(lambda: [PEER.detectMultiScale(array, winStride=(8, 8), scale=1.05) for array in arrays])[0]
    ours = best_time(partial(run.model.to(args.device), [image.to(args.device) for image in images]))[0]
    report("self-trained, five frames", ours, {"OpenCV": theirs}, f"AP {run.metrics['ap']:.3f}")


if __name__ == "__main__":
    run_cases(__doc__, scan, accuracy, self_trained)
