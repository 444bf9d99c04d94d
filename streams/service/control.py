"""An operator's commands, carried out by the learner if it runs, and else on its store."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from dseta.model_core.errors import DsetaError, InputError
from dseta.model_core.events.layout import LayoutSettings
from dseta.model_core.events.records import Events
from dseta.model_core.settings import LearningSettings
from dseta.replay_store import inbox
from dseta.replay_store.store import Store, StoreInUseError, require_store

if TYPE_CHECKING:
    from dseta.streams.engine import Engine

log = logging.getLogger(__name__)

IMPORT_TIMEOUT_S = 3600  # it waits for a round of training to end


def answer_commands(engine: Engine) -> None:
    inbox.answer(engine.store.path, partial(_carry_out, engine))


def _carry_out(engine: Engine, command: inbox.Command, folder: Path) -> str | None:
    if isinstance(command, inbox.Clone):
        try:
            engine.store.clone(folder)
        except DsetaError as error:
            return str(error)
        return ""
    if isinstance(command, inbox.Import):
        return None if engine.training else _imported(engine, command, folder)
    try:
        engine.hold(command.version)
    except InputError as error:  # any other fault may have left the engine ahead of its store, and ends the learner
        return str(error)
    log.info("holding %s", command.version or "no longer")
    return ""


def hold(path: Path, version: str | None) -> bool:
    """See `Engine.hold`. True if a running learner took the command."""
    require_store(path)
    try:
        store = Store(path)
    except StoreInUseError:
        with inbox.asked(path, inbox.Hold(version)):
            return True
    with store:
        _engine_of(store, LearningSettings()).hold(version)
    return False


def import_history(path: Path, command: inbox.Import, settings: LearningSettings) -> str:
    """Says what became of the events."""
    require_store(path)
    try:
        store = Store(path)
    except StoreInUseError:
        with inbox.asked(path, command, IMPORT_TIMEOUT_S) as folder:
            return (folder / inbox.SUMMARY).read_text()
    with store:
        engine = _engine_of(store, settings)
        return _add(engine, _read(engine, command))


def _imported(engine: Engine, command: inbox.Import, folder: Path) -> str:
    try:
        events = _read(engine, command)
    except (DsetaError, OSError) as error:
        return str(error)
    (folder / inbox.SUMMARY).write_text(_add(engine, events))
    return ""


def _read(engine: Engine, command: inbox.Import) -> Events:
    from dseta.streams.files.readers import read_events
    from dseta.streams.watermark import set_aside

    trips, traffic = (Path(name) if name else None for name in (command.trips, command.traffic))
    layout = LayoutSettings.model_validate_json(command.layout)
    return set_aside(read_events(engine.network, engine.calendar.zone, trips, traffic, command.traffic_lag_s, layout))


def _add(engine: Engine, events: Events) -> str:
    log.info("imported: %s", summary := engine.add_history(events))
    return summary


def _engine_of(store: Store, settings: LearningSettings) -> Engine:
    # Only now, since torch takes seconds and a rollback of a running learner is urgent.
    from dseta.model_core.releases.snapshot import decode_network
    from dseta.streams.engine import Engine

    network, state = store.blobs.get("network"), store.engine_state()
    if not network or not state:
        raise InputError(f"{store.path}: no learner has used this store yet")
    return Engine(decode_network(network), ZoneInfo(state.zone), store, settings)
