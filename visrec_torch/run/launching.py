"""`trainer.devices=N`: the same job in N processes, which torchrun's agent starts and watches."""

import json
import logging
import math
import os
import signal
import socket
import sys
import uuid
from typing import Any

import torch

from visrec_torch._utils.tensors import choose_device
from visrec_torch.errors import InputError, signals_restored

WORKER = "VISREC_WORKER"


def process_count(trainer: dict[str, Any]) -> int:
    devices = trainer.get("devices", 1)
    accelerator = trainer.get("accelerator")
    on_cuda = accelerator in ("cuda", "gpu") or (accelerator in (None, "auto") and choose_device().type == "cuda")
    if devices in ("auto", -1):
        return max(1, torch.cuda.device_count()) if on_cuda else 1
    if not isinstance(devices, int | list) or (isinstance(devices, int) and devices < 1):
        raise InputError(f"trainer.devices must be a number of processes or a list of GPUs, not {devices!r}.")
    if isinstance(devices, list) and not on_cuda:
        raise InputError(f"trainer.devices={devices} names GPUs, but this runs on the CPU. Give a number of processes.")
    numbers = range(devices) if isinstance(devices, int) else devices
    gpus = torch.cuda.device_count() if on_cuda and choose_device("cuda") else math.inf
    if len(set(numbers)) < max(1, len(numbers)) or not all(0 <= number < gpus for number in numbers):
        raise InputError(
            f"trainer.devices={devices} needs a GPU for each process, and there are {gpus}. "
            "For processes on the CPU, add trainer.accelerator=cpu."
        )
    return len(numbers)


def launch(job: str, settings: dict[str, Any], count: int) -> None:
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch

    config = LaunchConfig(
        1,
        1,
        count,
        run_id=uuid.uuid4().hex,
        rdzv_backend="c10d",
        rdzv_endpoint="localhost:0",
        max_restarts=0,
        local_addr="localhost",
    )
    added = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)), "PYTHONPATH": os.pathsep.join(sys.path)}
    if any(name == "lo" for _, name in socket.if_nameindex()):  # the processes of one machine need no network
        added["GLOO_SOCKET_IFNAME"] = "lo"
    before = os.environ.copy()
    os.environ.update(added | {WORKER: "1"})
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    try:
        with signals_restored():  # -P: the working folder may be someone else's run, with code in it
            elastic_launch(config, sys.executable)("-P", "-m", "visrec_torch.run.worker", job, json.dumps(settings))
    except SignalException as stop:
        signal.raise_signal(stop.sigval)  # the processes have ended, and now the caller's own handler has its turn
        raise InputError(f"The run was stopped by {stop.sigval.name}. The same command resumes it.") from None
    except ChildFailedError as error:
        number, failure = error.get_first_failure()
        raise InputError(
            f"Process {number} of {count} failed with status {failure.exitcode}. The same command resumes the run."
        ) from None
    finally:
        os.environ.clear()
        os.environ.update(before)
