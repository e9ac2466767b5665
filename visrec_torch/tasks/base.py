"""Training without an optimiser, as Lightning epochs that a stopped run resumes from."""

import logging
import os
import pickle
import signal
import warnings
import zipfile
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from visrec_torch._utils import processes
from visrec_torch._utils.files import replacing
from visrec_torch._utils.progress import meter, say
from visrec_torch._utils.tensors import choose_device
from visrec_torch.data.fingerprints import Source, Training
from visrec_torch.data.kinds import Data
from visrec_torch.errors import InputError, signals_restored


class _Together(DDPStrategy):
    """DDP's processes and devices, without its wrapper, which refuses a module that has no gradients."""

    def configure_ddp(self) -> None:
        pass


def inspect_checkpoint(path: Path) -> Literal["whole", "damaged", "foreign"]:
    """Loading it runs no pickle."""
    with path.open("rb") as file:
        if not b"PK".startswith(file.read(2).rstrip(b"\0")):  # how a zip archive begins, even one that is cut off
            return "foreign"
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return "damaged"
    except (zipfile.BadZipFile, RuntimeError, EOFError):
        return "damaged"
    try:
        content = torch.load(path, "cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError):
        return "foreign"
    return "whole" if isinstance(content, dict) and "finished" in content else "foreign"


def _can_resume(checkpoint: Path) -> bool:
    """A damaged checkpoint costs only time, so the run starts again."""
    state = inspect_checkpoint(checkpoint) if checkpoint.exists() else None
    if state == "foreign":
        raise InputError(f"{checkpoint} is not a checkpoint of visrec_torch's. Move it away.")
    if state == "damaged":
        say(f"{checkpoint} is damaged or cut off, so the run starts again.")
    return state == "whole"


class TaskResult(Protocol):
    """What every task's result has. A report's sections read more of it."""

    @property
    def dataset(self) -> Data: ...

    @property
    def protocol(self) -> str: ...

    @property
    def metrics(self) -> dict[str, float]: ...


class Task(LightningModule):
    """One kind of training, and the evaluation of the models that it makes.

    Each epoch calls `run_round`, and the results of the finished rounds are the whole checkpoint. A subclass in this
    package is found by what it says of itself, and its constructor takes the config, the data and the seed.

    Attributes:
        name: what an experiment's file calls it, as `task`.
        config_class: of what that file's `model` section builds.
        metric_names: what its `metric` may be.
        evaluates: the classes of saved models that `evaluate` takes.
    """

    name: ClassVar[str]
    config_class: ClassVar[type]
    metric_names: ClassVar[tuple[str, ...]] = ("ap",)
    evaluates: ClassVar[tuple[type, ...]] = ()

    dataset: Any
    round_count: int
    result: Any  # a `TaskResult` with a `model`, after the last round
    warning = ""  # about the result, for the report and the terminal
    failure = ""  # why the result is of no use

    @classmethod
    def build_config(cls, settings: dict[str, Any], instantiate: Callable[[Any], Any]) -> Any:
        """From the `model` section. `instantiate` calls its `_target_`s."""
        config = instantiate(settings)
        if not isinstance(config, cls.config_class):
            raise InputError(f"For task={cls.name}, the _target_ of model must be a {cls.config_class.__name__}.")
        return config

    @classmethod
    def training_data(cls, dataset: Data) -> Data:
        """A set in the form that this task trains on. Another kind is an `InputError`."""
        raise NotImplementedError

    @classmethod
    def evaluation_data(cls, dataset: Data) -> tuple[Data, str]:
        """A set in the form that `evaluate` takes, and the section of `evaluate.yaml` that lists its report."""
        raise NotImplementedError

    @classmethod
    def evaluate(
        cls, model: Any, dataset: Any, device: torch.device, protocol: dict[str, float]
    ) -> tuple[TaskResult, list[Source]]:
        """Test a saved model on the set's own test part or, if it has none, on all. Also gives what was tested.

        Classes are matched by name. `protocol` is that of the model's `training_record`.
        """
        raise NotImplementedError

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.finished: list[dict[str, Any]] = []

    def training_record(self) -> Training:
        """What the model remembers of this task, for a later evaluation."""
        return Training.of([])

    def run_round(self, number: int) -> dict[str, Any]:
        """Return tensors and plain values. Those under "metrics" go to the trainer's loggers."""
        raise NotImplementedError

    def run(self, checkpoint: Path, accelerator: str | None = None, **trainer_options: Any) -> None:
        """Run the rounds that `checkpoint` does not hold yet, or as many as `max_time` allows."""
        self.checkpoint, devices = checkpoint, trainer_options.get("devices")
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
        # Left to guess, Lightning takes a scheduler's variables, such as SLURM_NTASKS, for processes of this run.
        trainer_options |= {"plugins": [LightningEnvironment()], "devices": devices if isinstance(devices, list) else 1}
        if processes.launched():
            local = int(os.environ["LOCAL_WORLD_SIZE"])
            trainer_options |= {
                "strategy": _Together(process_group_backend="gloo"),
                "plugins": [TorchElasticEnvironment()],
                "devices": devices if isinstance(devices, list) else local,
                "num_nodes": processes.count() // local,
                "use_distributed_sampler": False,  # it would repeat examples; `processes` shares them out
            }
        resumes = processes.by_first(lambda: _can_resume(checkpoint))
        with (
            warnings.catch_warnings(),
            meter("Training", self.round_count) as self.show_progress,
            signals_restored() as restore_signals,
        ):
            warnings.filterwarnings("ignore", module="lightning")  # advice on optimisers and data loaders
            try:
                trainer = Trainer(
                    accelerator=choose_device("cuda" if accelerator == "gpu" else accelerator).type,
                    max_epochs=self.round_count,
                    enable_checkpointing=False,  # ModelCheckpoint waits for an optimiser's step
                    enable_progress_bar=False,
                    enable_model_summary=False,
                    **trainer_options,
                )
            except MisconfigurationException as error:
                raise InputError(f"The trainer's settings are wrong: {error}") from None
            # Lightning would put off SIGTERM to the end of a round, and then exit with status 0.
            trainer.callbacks.insert(0, LambdaCallback(on_train_start=lambda *_: restore_signals()))  # type: ignore[attr-defined]
            try:
                trainer.fit(self, [0], ckpt_path=checkpoint if resumes else None, weights_only=True)
            except SIGTERMException:  # it came before the first round
                restore_signals()
                signal.raise_signal(signal.SIGTERM)
            except SystemExit as error:
                if isinstance(error.__context__, KeyboardInterrupt):
                    raise error.__context__ from None
                raise

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, *batch: Any) -> None:
        with torch.no_grad():
            self.finished.append(self.run_round(len(self.finished)))
        self.show_progress(len(self.finished))
        final = self.result.metrics if len(self.finished) == self.round_count else {}
        for logger in self.loggers:
            logger.log_metrics(self.finished[-1].get("metrics", {}) | final, step=self.current_epoch)
            logger.save()

    def on_train_epoch_end(self) -> None:
        if len(self.finished) < self.round_count:  # the last round builds the model, so it is never skipped
            with (
                replacing(self.checkpoint) if self.trainer.is_global_zero else nullcontext(self.checkpoint) as temporary
            ):
                self.trainer.save_checkpoint(temporary, weights_only=False)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["finished"] = self.finished
        checkpoint.get("callbacks", {}).pop("Timer", None)  # `max_time` counts from each start

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.finished = checkpoint["finished"]
        say(f"Resuming after round {len(self.finished)} of {self.round_count}.")
