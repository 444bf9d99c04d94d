"""What runs inside the learner's process, to strike at moments too short to hit from outside.

A trap is set by making a file of its name in the folder, and removes that file as it springs.
"""

import json
import math
import os
import signal
import threading

from dseta.model_core.accuracy.calibration import Calibration
from dseta.model_core.models.weights import fork
from dseta.model_core.releases.snapshot import Snapshot
from dseta.model_core.traffic.live import LiveTraffic
from dseta.model_core.training import stages
from dseta.serving.predictor import Served
from dseta.serving.publisher import Publisher
from dseta.streams.engine import Engine, engine, jobs
from dseta.streams.service import learner, lease
from dseta.streams.service.sinks import KafkaSink
from tests.support.faults.feed import SCENARIO

START = SCENARIO.time_of(0)


def install(folder, queries):
    learner.HUNG_S, lease.WAIT_S = 0, 3  # so that the run need not wait minutes

    def sprung(name):
        try:
            (folder / name).unlink()
        except FileNotFoundError:
            return False
        return True

    def kill_after(owner, method, trap):
        original = getattr(owner, method)

        def trapped(self, *arguments):
            result = original(self, *arguments)
            if sprung(trap(self, *arguments)):
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        setattr(owner, method, trapped)

    kill_after(Engine, "ingest", lambda *_: "write")
    # With the earlier day stored, and the latest hours not.
    kill_after(engine, "file_events", lambda *given: "import" if (given[-1].readings["time"] > START).any() else "none")
    kill_after(jobs.Job, "_tick", lambda job: "hourly" if job.stage == "hourly" else "night")
    kill_after(Publisher, "_send", lambda _, __, messages: "manifest" if type(messages) is list else "chunks")
    kill_after(KafkaSink, "deliver", lambda *_: "delivery")

    hourly, run_round, start = stages.hourly, jobs.run_round, Engine.__init__

    def faulty_hourly(context, last):
        if sprung("hang"):
            threading.Event().wait()
        if not sprung("wreck"):
            return hourly(context, last)
        model = fork(last)
        for weight in model.deep.weights().values():
            weight += 1
        return model

    def witness(name, release, context):
        """Notes a model's answers, before any worker can have it."""
        snapshot = Snapshot(release, LiveTraffic.empty(context.network, context.calendar), Calibration(), context.time)
        with (folder / f"{name}.jsonl").open("a") as file:
            print(json.dumps(Served(snapshot, math.inf).answer(queries)), file=file)

    def witnessed_round(stage, context, live):
        if (outcome := run_round(stage, context, live)).release:
            witness("guarded", outcome.release, context)
        return outcome

    def witnessed_start(self, *arguments):
        start(self, *arguments)
        if sprung("map"):
            for release in (live := self.snapshot().release, live.checkpoint):
                witness("carried", release, self.context("nightly", self.now))

    stages.hourly, jobs.run_round, Engine.__init__ = faulty_hourly, witnessed_round, witnessed_start
