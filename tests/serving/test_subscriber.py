import asyncio
import multiprocessing
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import dseta
from dseta.model_core.releases.snapshot import Snapshot
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from tests.support.kafka import free_port
from tests.support.serving import about, eventually, publish_damaged


def test_a_subscriber_started_before_the_learner_and_one_started_later_agree(run, cluster):
    swaps = queue.Queue()
    with dseta.Subscriber(cluster.brokers, cluster.city, on_swap=swaps.put) as early:
        with pytest.raises(dseta.NotReadyError, match=f"{cluster.city}.models"):
            early.wait_until_ready(0.1)
        publisher = Publisher(cluster)
        publisher.publish(run.updates[:1])
        assert swaps.get(timeout=60) == run.updates[0].version == early.version
        publisher.publish(run.updates[1:])
        with dseta.Subscriber(cluster.brokers, cluster.city) as late:
            late.wait_until_ready()
            expected = about(run.predictor().predict_batch(run.queries))
            assert late.predict_batch(run.queries) == expected
        eventually(lambda: early.predict_batch(run.queries) == expected)


def test_no_request_fails_through_damage_and_a_rollback_and_every_worker_ends_on_v1(run, cluster, publisher):
    first, second = run.of_kind("base")[-2:]
    v1, rollback = replace(first, sequence=1), replace(first, sequence=6)
    v2, v3, v4 = (replace(second, sequence=number) for number in (2, 3, 4))
    publisher.publish([v1])
    swaps = []

    def note_and_fail(version):
        swaps.append(version)
        raise RuntimeError("the user's callback fails")

    def misbehave():
        publish_damaged(cluster, v2, "cut off")
        publish_damaged(cluster, v3, "flipped bit")
        restarted = Publisher(cluster)
        restarted.publish([v4])
        eventually(lambda: len(swaps) == 2)
        restarted.publish([replace(v4, sequence=5, payload=b"whole, but no model"), rollback])
        eventually(lambda: len(swaps) == 3)

    with dseta.Subscriber(cluster.brokers, cluster.city, on_swap=note_and_fail) as worker, ThreadPoolExecutor() as pool:
        worker.wait_until_ready()
        faults = pool.submit(misbehave)
        eventually(lambda: worker.predict(run.queries[0]) and faults.done())
        faults.result()
    with dseta.Subscriber(cluster.brokers, cluster.city) as new:
        new.wait_until_ready()
    assert swaps == [first.version, second.version, first.version]
    assert worker.skipped_updates == 2
    expected = about(run.predictor([first]).predict_batch(run.queries))
    assert worker.predict_batch(run.queries) == expected
    assert new.predict_batch(run.queries) == expected


def test_a_model_that_fails_only_when_it_is_warmed_is_skipped(run, cluster, publisher, monkeypatch):
    first, second = run.of_kind("base")[-2:]
    warmed = Snapshot.warmed
    monkeypatch.setattr(
        Snapshot, "warmed", lambda self, *given: warmed(self, *given) if self.version != first.version else 1 / 0
    )
    publisher.publish([first])
    with dseta.Subscriber(cluster.brokers, cluster.city) as worker:
        eventually(lambda: worker.skipped_updates)
        publisher.publish([second])
        worker.wait_until_ready()
    assert (worker.version, worker.skipped_updates) == (second.version, 1)


def test_while_the_broker_is_down_workers_serve_on_and_publishing_can_be_tried_again(run, broker, city, monkeypatch):
    first, second = run.of_kind("base")[-2:]
    monkeypatch.setattr("dseta.serving.publisher.DELIVERY_TIMEOUT_MS", 3000)
    publisher = Publisher(Cluster(broker.address, city))

    def published_in_time():
        with suppress(dseta.BrokerError):
            publisher.publish([first])
            return True

    eventually(published_in_time)
    monkeypatch.undo()
    with dseta.Subscriber(broker.address, city) as worker:
        worker.wait_until_ready()
        broker.stop(kill=False)
        try:
            with pytest.raises(dseta.BrokerError, match="cannot publish"):
                publisher.publish([second])
            assert worker.predict(run.queries[0])["model_version"] == first.version
        finally:
            broker.start()
        publisher.publish([second])
        eventually(lambda: worker.version == second.version)


def test_one_subscriber_serves_coroutines_and_threads_within_its_cap(run, cluster, publisher, request):
    publisher.publish(run.updates[:1])
    request.addfinalizer(threadpool_limits(2, "blas").restore_original_limits)

    async def serve():
        loop, swaps = asyncio.get_running_loop(), asyncio.Queue()
        on_swap = partial(loop.call_soon_threadsafe, swaps.put_nowait)
        with await asyncio.to_thread(
            dseta.Subscriber, cluster.brokers, cluster.city, on_swap=on_swap, threads=1
        ) as etas:
            assert await swaps.get() == run.updates[0].version
            answers = await asyncio.gather(*(asyncio.to_thread(etas.predict, query) for query in run.queries))
            assert answers == about([etas.predict(query) for query in run.queries])
            assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}

    asyncio.run(serve())
    with pytest.raises(dseta.InputError, match="give a plain function"):
        dseta.Subscriber(cluster.brokers, on_swap=asyncio.Queue().put)


def test_a_missing_broker_is_an_error_at_once():
    with pytest.raises(dseta.BrokerError, match="cannot be reached"):
        dseta.Subscriber(f"127.0.0.1:{free_port()}")


@pytest.mark.filterwarnings("ignore:.*fork")
def test_after_a_fork_it_says_what_to_do(cluster):
    def in_child():
        with pytest.raises(dseta.DsetaError, match="create it in the process that uses it"):
            subscriber.predict({"links": [1]})
        subscriber.close()

    with dseta.Subscriber(cluster.brokers, cluster.city) as subscriber:
        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        child.join()
    assert child.exitcode == 0
