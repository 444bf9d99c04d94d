"""A round of training, packaged to run away from the engine."""

import logging
import time
from dataclasses import replace

import torch

from model_core.memory import release_memory
from model_core.messages import Verdict
from model_core.release import Release, version_of
from model_core.training.course import Course
from model_core.training.rounds import Outcome, Stage, run_round
from streams.trainer import SILENT_S

log = logging.getLogger(__name__)


class _Stopped(Exception):
    pass


class Job:
    """It reads only closed segments and trains only copies, so the engine and the workers go on meanwhile."""

    def __init__(self, stage: Stage, course: Course, live: Release) -> None:
        self.stage, self.time = stage, course.time
        self._course, self._live = course, live
        self._cancelled = False
        self._allowed_s = course.settings.hourly_timeout_s if stage == "hourly" else SILENT_S
        self._counted_from = time.monotonic()

    @property
    def overdue_s(self) -> float:
        return time.monotonic() - self._counted_from - self._allowed_s

    def run(self) -> Outcome:
        """Never raises: a round that fails is a refusal, and the old model serves on."""
        torch.set_num_threads(self._course.settings.threads)
        try:
            return run_round(self.stage, replace(self._course, tick=self._tick), self._live)
        except _Stopped as stop:
            return self.failure(str(stop))
        except Exception as error:
            log.exception("%s training failed", self.stage)
            return self.failure(f"it failed with {error!r}")
        finally:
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
