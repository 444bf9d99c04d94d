"""A store that was lost or restored is behind the serving topic, and must fit what that topic serves."""

from dseta.model_core.errors import InputError
from dseta.model_core.releases.snapshot import Snapshot, decode_network
from dseta.model_core.roads.map_changes import foreign
from dseta.model_core.roads.network import Network
from dseta.replay_store.store import Store

BEHIND = (
    "the store is behind the serving topic, so it was lost or restored; it is being rebuilt from the topics, and "
    "workers keep {} until it has caught up. To start the city anew, delete the serving topic and the store"
)


def known_network(store: Store, served: Snapshot | None) -> Network | None:
    """The network whose indices the stored days and the served model both use."""
    stored = store.blobs.get("network")
    known = [decode_network(stored)] if stored else []
    known += [served.network] if served else []
    if not known:
        return None
    shorter, longer = min(known, key=len), max(known, key=len)
    if not all(network.links["link_id"][: len(shorter)].equals(shorter.links["link_id"]) for network in known):
        raise InputError(
            f"{store.path}: the store and the serving topic are of different networks; give the right --store and "
            "--city, or delete the serving topic to serve from this store"
        )
    return longer


def updated(known: Network, newer: Network, store: Store) -> Network:
    """Refuses another city's, since all that was learned would be applied to the wrong roads."""
    if fault := foreign(known, newer):
        raise InputError(f"{store.path}: this is not the store's network: {fault}. Give another --network or --store")
    return known.updated(newer)
