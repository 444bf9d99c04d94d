import gc
import multiprocessing
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import dseta
from dseta.model_core.arrays.bundle import pack, unpack
from dseta.model_core.events.records import SLOT_S
from dseta.model_core.releases.snapshot import Snapshot
from dseta.serving.predictor import Served
from tests.support.serving import about, eventually


def test_importing_dseta_loads_nothing_heavy_and_a_subscriber_loads_nothing_of_the_learners():
    program = """
import sys, dseta
assert not {"numpy", "pydantic", "torch"} & set(sys.modules)
[getattr(dseta, name) for name in dir(dseta)]
heavy = {"torch", "scipy.sparse", "scipy.special", "matplotlib", "faust", "rocksdict"}
assert "numba" in sys.modules and not heavy & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_without_a_model_it_says_so():
    assert not dseta.Predictor().ready
    with pytest.raises(dseta.NotReadyError):
        dseta.Predictor().predict({"links": [1]})


def test_an_answer_has_an_interval_and_names_its_version(run):
    answer = run.predictor().predict(run.queries[0])
    assert 0 < answer["p10_s"] <= answer["eta_s"] <= answer["p90_s"]
    assert answer["model_version"] == run.updates[-1].version


def test_a_bad_query_raises_alone_and_gets_its_own_error_in_a_batch(run):
    predictor, (first, second, *_) = run.predictor(), run.queries
    wet = {**first, "rain_mm": -1}
    with pytest.raises(dseta.QueryError, match=r"^rain_mm "):
        predictor.predict(wet)
    answers = predictor.predict_batch([wet, first, {}, second])
    assert [answer["error"]["field"] for answer in answers[::2]] == ["rain_mm", "links"]
    assert answers[1::2] == about([predictor.predict(first), predictor.predict(second)])
    assert predictor.predict_batch([]) == []


@pytest.mark.parametrize("bad", [[], [1, 3], [0, 1, 2, 3, 4]])
def test_an_arrow_table_gets_the_same_answers_as_a_list(run, bad):
    predictor = run.predictor()
    queries = [{**query, "rain_mm": -1.0 if row in bad else 0.0} for row, query in enumerate(run.queries[:5])]
    table = pa.Table.from_pylist(queries)
    answers = predictor.predict_batch(table)
    rows = [{name: value for name, value in row.items() if value is not None} for row in answers.to_pylist()]
    assert rows == about(predictor.predict_batch(queries))
    assert predictor.predict_batch(table[:0]).schema == answers.schema


def test_a_model_file_answers_as_its_base_does_and_lives_in_the_present(run, tmp_path):
    base, path = run.of_kind("base")[-1], tmp_path / "model.safetensors"
    path.write_bytes(base.payload)
    model = dseta.load(str(path))
    assert model.predict_batch(run.queries) == about(run.predictor([base]).predict_batch(run.queries))
    assert model.served().now() == pytest.approx(time.time(), abs=60)
    path.write_bytes(base.payload[:-1])
    with pytest.raises(dseta.FormatError, match=path.name):
        dseta.load(path)


def test_an_unusable_update_changes_nothing(run, monkeypatch):
    first, *rest = run.updates
    predictor = run.predictor([first])
    before = predictor.predict_batch(run.queries)
    with pytest.raises(dseta.FormatError):
        predictor.apply([*rest, replace(rest[-1], payload=b"not safetensors")])
    with monkeypatch.context() as patch:
        patch.setattr(Snapshot, "answer", lambda _, inputs: np.full((len(inputs), 3), np.nan))
        with pytest.raises(dseta.FormatError, match="not finite"):
            predictor.apply(rest)
    assert predictor.predict_batch(run.queries) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"clock": [1]}, "unusable"), ({"traffic_at": 1e300}, "times"), ({"calibration": [-1, 1]}, "calibration")],
)
def test_a_slot_with_a_wrong_header_is_refused(run, change, cause):
    slot = run.of_kind("slot")[0]
    header, groups = unpack(slot.payload)
    with pytest.raises(dseta.FormatError, match=cause):
        run.predictor(run.updates[:1]).apply([replace(slot, payload=pack(header | change, groups))])


def test_a_base_is_refused_for_one_bad_number_on_any_link(run):
    base = run.updates[0]
    snapshot = Snapshot.of(base)
    snapshot.release.profile.ends_s[1, 0] = np.nan
    with pytest.raises(dseta.FormatError, match="ends_s"):
        run.predictor([replace(base, payload=snapshot.checkpoint_payload())])


def test_a_route_on_which_the_model_overflows_gets_an_error_of_its_own(run, monkeypatch):
    predictor = run.predictor()
    monkeypatch.setattr(Snapshot, "predict", lambda *_: np.array([[2.0, 1, 3, 9, 1], [2, 1, np.inf, 9, 1]]))
    bad, good, wild = predictor.predict_batch([{}, *run.queries[:2]])
    assert (bad["error"]["field"], good["eta_s"]) == ("links", 2)
    assert "no finite answer" in wild["error"]["reason"]


def test_now_is_the_published_clock_plus_the_time_since(run):
    predictor, query = run.predictor(), {"links": run.queries[0]["links"]}
    age_s, snapshot = predictor.model_age_s, predictor.served().snapshot
    predictor.switch(Served(snapshot, published_at=time.time() - 5 * 3600))
    assert predictor.model_age_s == pytest.approx(age_s + 5 * 3600, abs=120)
    later = predictor.predict({**query, "depart": predictor.served().now()})
    assert [predictor.predict(query)] == about([later], rel=1e-3)


def test_the_next_link_table_is_encoded_before_the_slot_turns(run, monkeypatch):
    predictor, queries = run.predictor(), [{"links": query["links"]} for query in run.queries]
    served = predictor.served()
    turn = served.warm_until
    direct = predictor.predict_batch([{**query, "depart": turn + 1} for query in queries])

    def set_clock(now):
        monkeypatch.setattr(time, "time", lambda: served.published_at + now - served.snapshot.clock)

    set_clock(turn - 1)
    eventually(lambda: predictor.served().warm_until == turn + SLOT_S)
    monkeypatch.delattr(Snapshot, "inputs")  # so that no query can encode its own links
    assert "eta_s" in predictor.predict(queries[0])
    set_clock(turn + 1)
    assert predictor.predict_batch(queries) == about(direct)


def test_through_500_swaps_under_load_each_batch_sees_one_version_and_old_ones_are_freed(run):
    bases = run.of_kind("base")[-2:]
    expected = {base.version: run.predictor([base]).predict_batch(run.queries) for base in bases}
    predictor, snapshots = run.predictor(bases), []

    def swap():
        for number in range(500):
            predictor.apply([bases[number % 2]])
            snapshots.append(weakref.ref(predictor.served().snapshot))

    seen = set()
    with ThreadPoolExecutor() as pool:
        swapping = pool.submit(swap)
        while not swapping.done():
            answers = predictor.predict_batch(run.queries)
            seen.add(version := answers[0]["model_version"])
            assert answers == about(expected[version])
            time.sleep(0.005)
        swapping.result()
    gc.collect()
    assert len(seen) == 2
    assert sum(snapshot() is not None for snapshot in snapshots) <= 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_copy_that_is_forked_during_a_switch_can_still_switch(run):
    def in_child():
        assert not predictor._switching.locked()

    predictor = run.predictor()
    with predictor._switching:
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
    child.join()
    assert child.exitcode == 0
