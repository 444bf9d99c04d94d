"""An operator's commands, carried out by the learner if it runs, and else on its store."""

import logging
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from dseta.model_core.errors import DsetaError, InputError
from dseta.model_core.settings import LearningSettings
from dseta.replay_store import inbox
from dseta.replay_store.store import Store, StoreInUseError, require_store

if TYPE_CHECKING:
    from dseta.streams.engine import Engine

log = logging.getLogger(__name__)


def answer_commands(engine: Engine) -> None:
    inbox.answer(engine.store.path, partial(_carry_out, engine))


def _carry_out(engine: Engine, command: inbox.Command, folder: Path) -> str:
    if isinstance(command, inbox.Clone):
        try:
            engine.store.clone(folder)
        except DsetaError as error:
            return str(error)
        return ""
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
        # Only now, since torch takes seconds and a rollback of a running learner is urgent.
        from dseta.model_core.releases.snapshot import decode_network
        from dseta.streams.engine import Engine

        network, state = store.blobs.get("network"), store.engine_state()
        if not network or not state:
            raise InputError(f"{path}: no learner has used this store yet")
        Engine(decode_network(network), ZoneInfo(state.zone), store, LearningSettings()).hold(version)
    return False
