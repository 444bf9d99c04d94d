"""A restart with a newer map. All of it is one transaction, and the stored days are not rewritten."""

import logging

from dseta.model_core.errors import InputError
from dseta.model_core.roads.map_changes import MapChange, foreign
from dseta.model_core.roads.network import Network
from dseta.model_core.training.context import TrainingContext
from dseta.model_core.training.distillation import distilled
from dseta.replay_store.keyspaces import Transaction
from dseta.replay_store.store import Store
from dseta.streams.engine.timeline import Timeline

log = logging.getLogger(__name__)


def updated(known: Network, newer: Network, store: Store) -> Network:
    """Refuses another city's, since all that was learned would be applied to the wrong roads."""
    if fault := foreign(known, newer):
        raise InputError(f"{store.path}: this is not the store's network: {fault}. Give another --network or --store")
    change = MapChange.of(known, newer)
    if change.changes_links:
        log.info("links in the new map: %s", change)
    return change.network


def keep_answers(
    transaction: Transaction, store: Store, timeline: Timeline, known: Network, context: TrainingContext
) -> None:
    """Where links were split or joined, serve models that answer on them as the live ones did on the `known` links."""
    live = timeline.live
    if live.release.grown_on and len(context.network.overlaps) > len(known.overlaps):
        release = distilled(live.release, Timeline(store, known).live.release.checkpoint, context, store)
        timeline.adopt(transaction, context.time, release, live.calibration, "carried over to a new map")
