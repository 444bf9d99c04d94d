"""The deployment files, as far as they can be checked without running anything."""

import os
import subprocess
from pathlib import Path

import yaml

from tests.support.tools import tool

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
RULES = [rule for group in yaml.safe_load((DOCKER / "alerts.yaml").read_text())["groups"] for rule in group["rules"]]
# For each series, as promtool writes them: its values in a sound deployment, and in one where everything is wrong.
SERIES = {
    "dseta_ready": ("1x400", "0x400"),
    "dseta_healthy": ("1x400", "0x400"),
    'dseta_http_requests_total{path="/v1/eta", status="200"}': ("0+100x400", "0+100x400"),
    'dseta_http_requests_total{path="/v1/eta", status="503"}': ("_", "0+5x400"),
    'dseta_http_request_seconds_bucket{path="/v1/eta", le="0.1"}': ("0+100x400", "0+50x400"),
    'dseta_http_request_seconds_bucket{path="/v1/eta", le="1.0"}': ("0+100x400", "0+100x400"),
    'dseta_http_request_seconds_bucket{path="/v1/eta", le="+Inf"}': ("0+100x400", "0+100x400"),
    "dseta_model_age_seconds": ("86000x400", "200000x400"),
    "dseta_traffic_age_seconds": ("400x400", "0+60x400"),
    "dseta_skipped_updates_total": ("1x400", "0x390 1x10"),
    "dseta_lag_messages": ("0x395 90000x5", "0+1000x400"),
    "dseta_training_seconds": ("600x400", "0+60x400"),
    'dseta_training_rounds_total{result="refused"}': ("0x200 1x200", "0x100 1x100 2x100 3x100"),
    "dseta_rejects_total": ("0+1x400", "0+20x400"),
    "dseta_trips_total": ("0+100x400", "0+100x400"),
    "dseta_readings_total": ("0x400", "0x400"),
    'dseta_live_error{measure="mae_s"}': ("50x400", "70x400"),
    'dseta_live_error{measure="link_sum_mae_s"}': ("60x400", "60x400"),
    'dseta_alerts_total{kind="drift"}': ("1x400", "_x390 1x10"),
}


def test_compose_and_prometheus_accept_their_files(tmp_path):
    variables = {"DSETA_TIMEZONE": "UTC", "CITY_DATA": str(tmp_path)}
    subprocess.run([tool("docker-compose"), "config", "-q"], cwd=DOCKER, env=os.environ | variables, check=True)
    subprocess.run([tool("promtool"), "check", "config", DOCKER / "prometheus.yaml"], check=True)


def test_ports_are_published_on_loopback_and_mounted_files_exist():
    assert {port.split(":")[0] for service in SERVICES.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    sources = [volume.split(":")[0] for service in SERVICES.values() for volume in service.get("volumes", ())]
    assert {(DOCKER / source).is_file() for source in sources if source.startswith("./")} == {True}


def test_kubernetes_runs_the_commands_and_settings_that_compose_does():
    documents = list(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))
    pods = [document["spec"]["template"]["spec"] for document in documents if "template" in document.get("spec", ())]
    commands = {container["name"]: container["args"] for pod in pods for container in pod["containers"]}
    assert commands == {name: SERVICES[name]["command"] for name in ("learner", "worker")}
    assert documents[0]["data"].keys() == SERVICES["learner"]["environment"].keys() - {"DSETA_HTTP__TOKEN"}


def test_no_alert_fires_when_all_is_well_and_each_fires_when_it_is_not(tmp_path):
    def case(which, firing):
        samples = [{"labels": f'{{alertname="{rule["alert"]}"}}', "value": 1} for rule in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values[which]} for name, values in SERIES.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "400m", "exp_samples": samples}],
        }

    cases = {"rule_files": [str(DOCKER / "alerts.yaml")], "tests": [case(0, []), case(1, RULES)]}
    (tmp_path / "cases.yaml").write_text(yaml.safe_dump(cases))
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "cases.yaml"], check=True)
