"""The index: its hits, its cost beyond detection, a second run, and a page of hits as the index grows."""

import json
import shutil
import tempfile
from functools import partial
from pathlib import Path

import torch
import trained
from timing import Timed, command, race, report, run_cases

import visrec_torch
from visrec_torch.detection import PartDetector
from visrec_torch.search.queries import find_hits
from visrec_torch.search.store import open_index


def indexing(args):
    """The whole command, with its start-up, against the three joined detectors on decoded images."""
    scenes = trained.voc(args.data, "car").test
    with tempfile.TemporaryDirectory() as folder:
        for scene in scenes:
            shutil.copy(scene.source, folder)
        first, again = (
            Timed(partial(command, "visrec", "index", folder, "--index", f"{folder}/index")) for _ in range(2)
        )
        hits = json.loads(command("visrec", "search", "car", "--index", f"{folder}/index", "--json").output)[:20]
    model = PartDetector.joined([visrec_torch.load(name) for name in ("person", "car", "bicycle")]).to(args.device)
    alone = Timed(partial(model, [scene.load().to(args.device) for scene in scenes]))
    cars = {scene.source.name for scene in scenes if "car" in scene.names}
    note = f"{sum(Path(hit['path']).name in cars for hit in hits)} of the first {len(hits)} hits for car have one"
    report("index, 150 VOC images", first, {"detection alone": alone.seconds}, 0.8, note, "command")
    report("index, the same again", again, {"the first time": first.seconds}, 20, interface="command")


def first_page(args):
    def page(folder):
        with open_index(folder) as database:
            return find_hits(database, "car", limit=25)

    pages = []
    for count in (1000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            with open_index(folder, create=True) as database, database:
                database.executescript(
                    "INSERT INTO models VALUES (1, '', ''); INSERT INTO classes VALUES (1, 'car', 0)"
                )
                for number, score in enumerate(torch.randn(count).tolist(), 1):
                    database.execute("INSERT INTO files VALUES (?1, ?2, '', '', 9, 9, NULL)", (number, b"%d" % number))
                    hit = number, score, json.dumps([[0, 0, 5, 5, score]])
                    database.execute("INSERT INTO hits VALUES (NULL, ?, 1, 'car', ?, 0, NULL, NULL, ?)", hit)
            pages += race(partial(page, folder), repeats=50)
    report("a page of hits among 100,000 images", pages[1], {"among 1,000": pages[0].seconds}, 1 / 3)


if __name__ == "__main__":
    run_cases(__doc__, indexing, first_page)
