"""A round of training, packaged to run away from the engine."""

import logging
import time
from dataclasses import replace

import torch

from dseta.model_core.arrays.memory import release_memory
from dseta.model_core.events.messages import Stage, Verdict
from dseta.model_core.releases.release import Release, version_of
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.rounds import Outcome, run_round
from dseta.streams.trainer import SILENT_S

log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


class Job:
    """It reads only closed segments and trains only copies, so the engine and the workers go on meanwhile."""

    def __init__(self, stage: Stage, context: TrainingContext, live: Release) -> None:
        self.stage, self.time = stage, context.time
        self._context, self._live = context, live
        self._cancelled = False
        self._allowed_s = context.settings.hourly_timeout_s if stage == "hourly" else SILENT_S
        self._counted_from = time.monotonic()

    @property
    def overdue_s(self) -> float:
        return time.monotonic() - self._counted_from - self._allowed_s

    def run(self) -> Outcome:
        """Never raises: a round that fails is a refusal, and the old model serves on."""
        torch.set_num_threads(1)  # its operators are too small to share out
        try:
            return run_round(self.stage, replace(self._context, tick=self._tick), self._live)
        except _Stopped as stop:
            return self.failure(str(stop))
        except Exception as error:
            log.exception("%s training failed", self.stage)
            return self.failure(f"it failed with {error!r}")
        finally:
            self.cancel()  # any thread that it left running
            if self.stage != "hourly":  # the next hour will use what this one freed
                release_memory()

    def _tick(self) -> None:
        if self._cancelled:
            raise _Stopped("it was stopped")
        if self.stage != "hourly":
            self._counted_from = time.monotonic()
        elif self.overdue_s > 0:
            raise _Stopped(f"it took over {self._allowed_s:g} s")

    def cancel(self) -> None:
        self._cancelled = True

    def failure(self, reason: str) -> Outcome:
        version = version_of(self.stage, self.time)
        return Outcome(Verdict(self.time, self.stage, version, self._live.model.kind, 0, False, reason))
