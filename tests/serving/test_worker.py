import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from tests.support.kafka import free_port
from tests.support.serving import about, call, eventually, is_listening

SERVE = [sys.executable, "-m", "dseta", "serve"]


def test_a_worker_swaps_under_requests_and_exits_cleanly_on_sigterm(run, cluster, publisher):
    port = free_port()
    worker = subprocess.Popen([*SERVE, "--brokers", cluster.brokers, "--city", cluster.city, "--port", str(port)])
    try:
        eventually(lambda: is_listening(port))
        assert call(port, "/readyz")[0] == 503
        publisher.publish(run.updates[:1])
        eventually(lambda: call(port, "/readyz")[0] == 200)
        expected = about(run.predictor().predict_batch(run.queries))

        def is_up_to_date():
            status, answers = call(port, "/v1/eta", run.queries)
            assert status == 200
            return answers == expected

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(eventually, is_up_to_date)
            publisher.publish(run.updates[1:])
            asking.result()
        metrics = call(port, "/metrics")[1]
        assert f'dseta_model_info{{kind="wide-deep",version="{run.updates[-1].version}"}} 1.0' in metrics
        assert "dseta_skipped_updates_total 0.0" in metrics
        assert "dseta_traffic_age_seconds " in metrics
        worker.terminate()
        assert worker.wait(60) == 0
    finally:
        worker.kill()


def test_without_brokers_the_command_says_what_to_give():
    done = subprocess.run(SERVE, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "error: give the Kafka brokers with --brokers HOST:PORT\n")
