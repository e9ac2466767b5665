"""The index: its hits, its cost beyond detection, a second run, and a page of hits as the index grows."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from timing import best_time, run_cases

import visrec_torch
from visrec_torch.data.annotations import read_voc
from visrec_torch.detection import PartDetector
from visrec_torch.search.queries import find_hits
from visrec_torch.search.store import open_index

VISREC = Path(sys.executable).with_name("visrec")


def command(*words):
    start = time.perf_counter()
    output = subprocess.run([VISREC, *words], capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, output


def indexing(args):
    """The whole command, with its start-up, against the three joined detectors on decoded images."""
    scenes = read_voc(args.data / "VOC2007").test
    with tempfile.TemporaryDirectory() as folder:
        for scene in scenes:
            shutil.copy(scene.source, folder)
        first, again = (command("index", folder, "--index", f"{folder}/index")[0] for _ in range(2))
        hits = json.loads(command("search", "car", "--index", f"{folder}/index", "--json")[1])[:20]
    model = PartDetector.joined([visrec_torch.load(name) for name in ("person", "car", "bicycle")]).to(args.device)
    alone = best_time(partial(model, [scene.load().to(args.device) for scene in scenes]), 1)[0]
    cars = {scene.source.name for scene in scenes if "car" in scene.names}
    print(f"{sum(Path(hit['path']).name in cars for hit in hits)} of the first {len(hits)} hits for car have one.")
    print(f"Indexing takes {first:.1f} s, {first / alone:.2f}× detection alone. Again is {first / again:.0f}× as fast.")


def first_page(args):
    def page(folder):
        with open_index(folder) as database:
            return find_hits(database, "car", limit=25)

    seconds = []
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
            seconds.append(best_time(partial(page, folder), 50)[0])
    print(f"A page takes {1000 * seconds[1]:.2f} ms at 100,000 images, {seconds[1] / seconds[0]:.2f}× that at 1,000.")


if __name__ == "__main__":
    run_cases(__doc__, indexing, first_page)
