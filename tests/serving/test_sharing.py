import gc
import math
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pytest

from dseta.model_core.models.weights import new_model
from dseta.model_core.releases.release import Estimator
from dseta.model_core.releases.snapshot import decode_network
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.roads.places import places
from dseta.model_core.routing.router import learned
from dseta.model_core.settings import KINDS
from dseta.serving.predictor import Served, advance
from dseta.serving.sharing import Exporter, Importer


@pytest.fixture(autouse=True)
def _own_network():
    """Sharing moves a network's arrays, and the other tests' network should stay as it was."""
    decode_network.cache_clear()
    yield
    decode_network.cache_clear()


class Relay:
    def __init__(self):
        self.sender, self.receiver, self.sent = Exporter(), Importer(), None

    def pass_on(self, snapshot):
        served = Served(snapshot, math.inf).warmed()
        served.rehearse()
        sending, receiving = Pipe()
        with ThreadPoolExecutor(1) as thread, receiving, sending:
            received = thread.submit(self.receiver.receive, receiving)
            self.sent = self.sender.send(served, [sending]).snapshot
            return received.result()

    def follow(self, update):
        return self.pass_on(advance(self.sent, update))


def shared_files():
    """For each mapping of a shared array, its addresses and its file's number."""
    if not (maps := Path("/proc/self/maps")).exists():
        pytest.skip("only Linux lists what a process maps")
    rows = [line.split() for line in maps.read_text().splitlines()]
    rows = [row for row in rows if row[1] == "rw-s" and row[-1] == "(deleted)" and row[5] == "/memfd:dseta"]
    return {range(*(int(end, 16) for end in row[0].split("-"))): row[4] for row in rows}


def test_through_a_day_of_updates_a_receiver_answers_to_the_bit_and_old_arrays_are_freed(run):
    relay, plain, queries = Relay(), None, [{**query, "depart": None} for query in run.queries]
    updates = [update for at, update in enumerate(run.updates) if at < 40 or update.kind == "base"]
    networks, counts, held = set(), [], None
    for update in updates:
        plain, received = advance(plain, update), relay.follow(update)
        expected = Served(plain, math.inf).warmed()
        later = [{**query, "depart": plain.clock + 400} for query in queries]  # these read the journals
        assert received.answer(queries + later) == expected.answer(queries + later)
        if held:  # by a slow request, while the journals grew in place
            assert held[0].answer(held[1]) == held[2]
        held = received, later, received.answer(later)
        networks.add(received.snapshot.network)
        counts.append(len(set(shared_files().values())))
    assert {update.kind for update in updates[1:]} == {"base", "hourly", "slot"}
    assert len(networks) == 1
    assert max(counts) < 2 * counts[0]
    del relay, plain, received, expected, held, networks
    decode_network.cache_clear()
    gc.collect()
    assert not shared_files()


def test_sender_and_receiver_map_one_copy_of_each_table_and_a_slot_resends_none_of_the_model(run):
    relay = Relay()
    first = relay.follow(run.updates[0]).snapshot
    received = relay.follow(run.of_kind("slot")[0]).snapshot

    def files_of(snapshot):
        network, release = snapshot.network, snapshot.release
        arrays = [
            *(network.length_m, network.ends, network.index._rows, network.links["length_m"].to_numpy()),
            *(line_graph(network).target, places(network).attributes, release.profile.feed),
            learned(network, release.profiles.driven).landmarks,
            *release.model.weights().values(),
            *(snapshot.traffic.journals["link_feed"].log.entries, *snapshot.table.rows),
        ]
        files = shared_files()
        return [[files[span] for span in files if array.ctypes.data in span] for array in arrays]

    assert files_of(received) == files_of(relay.sent)
    assert all(files_of(received))
    assert files_of(received)[:-3] == files_of(first)[:-3]
    assert files_of(received)[-1] != files_of(first)[-1]


def test_memory_is_shared_without_a_temporary_folder(run, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    snapshot = advance(None, run.updates[0])
    assert Relay().pass_on(snapshot).snapshot.version == snapshot.version


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_model_can_be_shared(run, kind):
    snapshot = advance(None, run.updates[0])
    estimator = Estimator(snapshot.release.profile, new_model(kind, snapshot.network))
    snapshot = replace(snapshot, release=replace(snapshot.release, estimators=(estimator,)))
    expected, _ = Served(snapshot, math.inf).answerer().times(run.queries)
    assert np.array_equal(Relay().pass_on(snapshot).answerer().times(run.queries)[0], expected)
