"""What every benchmark shares: its arguments, a fair timer and the table."""

import argparse
import time
from pathlib import Path

import torch


def run_cases(description, *cases, warm_up=lambda: None):
    """Run the cases that the command line names, or all. Each is a function of the parsed arguments."""
    named = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", help=f"any of: {', '.join(named)}")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="the folder of real data")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}, {args.device}")
    warm_up()
    for name in args.cases or named:
        named[name](args)


def best_time(job, repeats=5, patience=6.0):
    """The shortest of several runs, and the job's result. A slow job is repeated less."""
    times = []
    while len(times) < repeats and sum(times) < patience:
        start = time.perf_counter()
        result = job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times), result


def report(name, ours, peers, note=""):
    """One row: the ratio to the fastest peer, our seconds and each peer's."""
    others = ", ".join(f"{peer} {seconds:.3f}" for peer, seconds in peers.items())
    print(f"{name:40} {min(peers.values()) / ours:6.1f}×   ours {ours:.3f} s, {others}   {note}", flush=True)
