"""What every benchmark shares: its arguments, a fair timer, peak memory and the table. It needs Linux."""

import argparse
import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path

import torch


@dataclass
class Row:
    """`ratio` is the reference's time over ours, and `floor` the least that it may be."""

    name: str
    interface: str
    ratio: float
    floor: float
    against: str
    seconds: float
    megabytes: float
    note: str = ""

    def __str__(self):
        verdict = "SHORT" if self.ratio < self.floor else ""
        return (
            f"{self.name:44} {self.interface:12} {self.ratio:7.2f} {self.floor:6.2f} {verdict:5} {self.against:18} "
            f"{self.seconds:8.3f} {self.megabytes:6.0f}  {self.note}"
        )


HEADER = f"{'job':44} {'interface':12} {'ratio':>7} {'floor':>6} {'':5} {'against':18} {'seconds':>8} {'MB':>6}"
rows = []


class Missing(Exception):
    """Something that a case needs is not on this machine."""


def existing(path):
    if not path.exists():
        raise Missing(path)
    return path


def has_peer(module):
    """Whether a peer imports: one can be installed and still not."""
    try:
        import_module(module)
    except ImportError:
        return False
    return True


def arguments(description, names):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(names)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of real data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1, help="of the generated inputs")
    parser.add_argument("--rows", type=Path, help="a file for the rows, as JSON")
    return parser.parse_args()


def run_cases(description, *cases):
    """Run the cases that the command line names, or all. Each is a function of the parsed arguments."""
    named = {case.__name__: case for case in cases}
    args = arguments(description, named)
    for name in args.names or named:
        try:
            with torch.no_grad():
                named[name](args)
        except Missing as missing:
            print(f"{name} is skipped: there is no {missing}.", flush=True)
    if args.rows:
        args.rows.write_text(json.dumps([asdict(row) for row in rows]))


def _resident(key, process="self"):
    """Megabytes. A process that has ended has none."""
    found = re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return int(found[1]) / 1024 if found else 0


class Timed:
    """A job's shortest time, its result, and the memory that it added at its peak."""

    def __init__(self, job):
        self.job, self.times = job, []
        if torch.cuda.is_initialized():
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.again()
            self.megabytes = (torch.cuda.max_memory_allocated() - before) / 2**20
        else:
            ctypes.CDLL(None).malloc_trim(0)
            Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
            before = _resident("VmRSS")
            self.again()
            self.megabytes = _resident("VmHWM") - before
        if isinstance(self.result, Finished):
            self.megabytes = self.result.megabytes

    def again(self):
        start = time.perf_counter()
        self.result = self.job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter() - start)

    @property
    def seconds(self):
        return min(self.times)


def race(*jobs, repeats=9, patience=3.0):
    """Time the jobs in turns, so that a busy moment hits all alike. A slow one is repeated less."""
    timed = [Timed(job) for job in jobs]
    for turn in range(repeats - 1):
        for one in timed:
            if sum(one.times) < patience or (turn == 0 and one is timed[0]):  # its first run may have compiled
                one.again()
    return timed


def report(name, ours, references, floor=1.0, note="", interface="Python"):
    """One row, against the fastest of the `references`: names with their seconds."""
    against = min(references, key=references.get)
    ratio = references[against] / ours.seconds
    rows.append(Row(name, interface, ratio, floor, against, ours.seconds, ours.megabytes, note))
    print(rows[-1], flush=True)


@dataclass
class Finished:
    output: str
    megabytes: float


def command(*words, **variables):
    """Run Python, or a `visrec` command, to its end."""
    program = Path(sys.executable).with_name("visrec") if words[0] == "visrec" else sys.executable
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        line = [program, *map(str, words[words[0] == "visrec" :])]
        child = subprocess.Popen(line, stdout=output, stderr=errors, env=os.environ | variables)
        peak = 0
        while child.poll() is None:  # `wait4` would count the memory of this process too
            peak = max(peak, _resident("VmHWM", child.pid))
            time.sleep(0.01)
        output.seek(0), errors.seek(0)
        if child.returncode:
            raise RuntimeError(errors.read())
        return Finished(output.read(), peak)
