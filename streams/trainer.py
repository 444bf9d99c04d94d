"""First and nightly training in other processes, as under `torchrun`: the learner's side, and that of `dseta train`.

They meet in a folder that holds the order, a checkpoint of the store and, at the end, the model. The learner judges it.
"""

import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
import torch
from torch import distributed

from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.errors import DsetaError, InputError
from dseta.model_core.events.calendar import Calendar
from dseta.model_core.models.base import Model
from dseta.model_core.models.weights import header_of, model_of, weights_of
from dseta.model_core.releases.snapshot import decode_network
from dseta.model_core.settings import LearningSettings
from dseta.model_core.training import selection, stages
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.history import CarriedHistory, Segment
from dseta.replay_store.store import Store

SILENT_S = 3600  # training may take any time, but if it makes no step for this long it has hung


class Order(msgspec.Struct):
    time: float
    zone: str
    holidays: list[int]
    last_rest_day: int
    segments: list[Segment]
    replay_days: int
    driven: bool


def delegate(store: Store, context: TrainingContext, start: str | Model) -> Model:
    """A first model of a kind, or tonight's from last night's, by the command in the settings."""
    jobs = store.path / "training"
    shutil.rmtree(jobs, ignore_errors=True)  # what a learner that was killed left behind
    jobs.mkdir()
    with TemporaryDirectory(dir=jobs) as name:
        folder, calendar = Path(name).resolve(), context.calendar
        (folder / "store").mkdir()
        store.clone(folder / "store")
        days = context.settings.replay_days
        order = Order(
            context.time,
            calendar.zone.key,
            calendar.holidays.tolist(),
            calendar.last_rest_day,
            list(context.segments),
            days,
            context.driven,
        )
        header, weights = ({"kind": start}, {}) if isinstance(start, str) else (header_of(start), weights_of(start))
        (folder / "order").write_bytes(pack({"order": msgspec.to_builtins(order), **header}, {"weights": weights}))
        _wait_for([*context.settings.trainer, f"--job={folder}"], folder / "heartbeat", context)
        header, groups = unpack((folder / "model").read_bytes())
        return model_of(header, groups["weights"], context.network)


def _wait_for(command: list[str], heartbeat: Path, context: TrainingContext) -> None:
    heartbeat.touch()
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                context.tick()
                if time.time() - heartbeat.stat().st_mtime > SILENT_S:
                    raise DsetaError(f"{command[0]} made no step for {SILENT_S} s")
                time.sleep(0.1)
        finally:
            process.terminate()  # torchrun passes it on
    if process.returncode:
        raise DsetaError(f"{command[0]} ended with status {process.returncode}")


def train(folder: Path, device: str) -> None:
    """One process's part of an order."""
    if not (folder / "order").is_file():
        raise InputError(f"{folder} holds no order; the learner runs this command itself, if learning.trainer names it")
    if device == "cuda":
        if not torch.cuda.is_available():
            raise InputError("--device cuda: this torch sees no GPU")
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    header, groups = unpack((folder / "order").read_bytes())
    order, rank = msgspec.convert(header["order"], Order), int(os.environ.get("RANK", 0))
    # A store is for one process. Its large files never change, so a copy costs only links.
    own = shutil.copytree(folder / "store", folder / f"store-{rank}", copy_function=_link_or_copy, dirs_exist_ok=True)
    with Store(own) as store:
        network = decode_network(store.blobs.raw("network") or b"")
        calendar = Calendar(ZoneInfo(order.zone), np.array(order.holidays, np.int64), order.last_rest_day)
        settings = LearningSettings(replay_days=order.replay_days)
        history = CarriedHistory(store, network)
        context = TrainingContext(network, calendar, history, order.segments, order.time, settings)
        context = replace(context, tick=(folder / "heartbeat").touch, device=device, driven=order.driven)
        if weights := groups["weights"]:
            model = stages.nightly(context, model_of(header, weights, network))
        else:
            model = selection.first_model(context, header["kind"])
    if rank == 0:
        (folder / "model").write_bytes(pack(header_of(model), {"weights": weights_of(model)}))
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _link_or_copy(source: str, target: str) -> None:
    (os.link if source.endswith((".sst", ".blob")) else shutil.copy)(source, target)
