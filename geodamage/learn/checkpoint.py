"""The checkpoint beside a model that is still training."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from geodamage.errors import InputError
from geodamage.learn.trainer import Trainer
from geodamage.progress import log
from geodamage.store.card import FORMAT_VERSION
from geodamage.store.provenance import Provenance
from geodamage.store.staging import staged

# Saving may take up this share of the time.
OVERHEAD = 0.02


@dataclass
class Checkpoint:
    path: Path
    job: Provenance
    due: float = 0.0

    def save(self, trainer: Trainer, sized_for: str) -> None:
        if (began := time.monotonic()) >= self.due:
            with staged(self.path) as draft, draft.open("wb") as file:
                torch.save(
                    trainer.checkpoint()
                    | {"job": self.job.text, "sized_for": sized_for, "version": FORMAT_VERSION},
                    file,
                )
            self.due = began + (time.monotonic() - began) / OVERHEAD

    def read(self) -> dict[str, Any]:
        try:
            return torch.load(self.path, "cpu", weights_only=True)
        except Exception as error:
            raise InputError(
                f"{self.path} is not a checkpoint. Delete it to start afresh."
            ) from error

    def restore(self, trainer: Trainer) -> None:
        saved = self.read()
        is_current = self.job.is_current(self.path, Provenance.parse(saved.get("job")), False)
        if is_current and saved.get("version") == FORMAT_VERSION:
            trainer.restore(saved)
            log.info(f"Resuming after epoch {len(trainer.state.history)}.")
        else:
            log.warning(f"The data or geodamage has changed since {self.path}: starting afresh.")
