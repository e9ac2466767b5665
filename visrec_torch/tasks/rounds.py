"""Training without an optimiser, as Lightning epochs that a stopped run resumes from."""

import logging
import os
import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy

from visrec_torch import processes
from visrec_torch.errors import InputError
from visrec_torch.files import replacing
from visrec_torch.progress import meter, say
from visrec_torch.tensors import choose_device


class _Together(DDPStrategy):
    """DDP's processes and devices, without its wrapper, which refuses a module that has no gradients."""

    def configure_ddp(self) -> None:
        pass


class RoundTask(LightningModule):
    """Each epoch calls `run_round`, and the results of the finished rounds are the whole checkpoint."""

    round_count: int
    outcome: Any

    def __init__(self) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.finished: list[dict[str, Any]] = []

    def run_round(self, number: int) -> dict[str, Any]:
        """Return tensors and plain values. Those under "metrics" go to the trainer's loggers."""
        raise NotImplementedError

    def run(self, checkpoint: Path, accelerator: str | None = None, **trainer_options: Any) -> None:
        """Run the rounds that `checkpoint` does not hold yet."""
        if accelerator not in (None, "auto", "cpu", "cuda", "gpu"):
            raise InputError(f"trainer.accelerator must be auto, cpu or cuda, not {accelerator!r}.")
        self.checkpoint = checkpoint
        logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
        logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
        if processes.launched():
            local = int(os.environ["LOCAL_WORLD_SIZE"])
            devices = trainer_options.get("devices")
            trainer_options |= {
                "strategy": _Together(process_group_backend="gloo"),
                "devices": devices if isinstance(devices, list) else local,
                "num_nodes": processes.count() // local,
                "use_distributed_sampler": False,  # it would repeat examples; `processes` shares them out
            }
        with warnings.catch_warnings(), meter("Training", self.round_count) as self.show_progress:
            warnings.filterwarnings("ignore", module="lightning")  # advice on optimisers and data loaders
            trainer = Trainer(
                accelerator=choose_device("cuda" if accelerator == "gpu" else accelerator).type,
                max_epochs=self.round_count,
                enable_checkpointing=False,  # ModelCheckpoint waits for an optimiser's step
                enable_progress_bar=False,
                enable_model_summary=False,
                **trainer_options,
            )
            trainer.fit(self, [0], ckpt_path=checkpoint if checkpoint.exists() else None, weights_only=True)

    def configure_optimizers(self) -> None:
        return None

    def training_step(self, *batch: Any) -> None:
        with torch.no_grad():
            self.finished.append(self.run_round(len(self.finished)))
        self.show_progress(len(self.finished))
        final = self.outcome.metrics if len(self.finished) == self.round_count else {}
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

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.finished = checkpoint["finished"]
        say(f"Resuming after round {len(self.finished)} of {self.round_count}.")
