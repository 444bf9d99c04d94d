"""A store that was lost or restored is behind the serving topic, and must fit what that topic serves."""

from dseta.model_core.errors import InputError
from dseta.model_core.releases.snapshot import Snapshot, decode_network
from dseta.model_core.roads.network import IDS, Network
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
    known.sort(key=lambda network: len(network.ids))  # a newer map only adds to them
    if len(known) > 1 and len(known[0].ids[1:].join(known[1].ids, on=list(IDS), how="anti")):
        raise InputError(
            f"{store.path}: the store and the serving topic are of different networks; give the right --store and "
            "--city, or delete the serving topic to serve from this store"
        )
    return known[-1]
