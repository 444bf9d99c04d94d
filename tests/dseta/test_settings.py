import json
import os
import subprocess

import pytest

from dseta.model_core.errors import InputError
from dseta.settings import load_settings
from tests.support.processes import command


def test_flags_win_over_variables_and_those_over_the_file(tmp_path, monkeypatch):
    (tmp_path / "a.toml").write_text('city = "file"\nbrokers = "file:1"\n[http]\nport = 1\nmax_pending = 7')
    monkeypatch.setenv("DSETA_CITY", "variable")
    monkeypatch.setenv("DSETA_HTTP__PORT", "2")
    settings = load_settings(tmp_path / "a.toml", brokers=None, http={"port": 3})
    assert (settings.brokers, settings.city, settings.http.port) == ("file:1", "variable", 3)
    assert settings.http.max_pending == 7


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("DSETA_HTTP_TOKEN", "secret", "two underscores: DSETA_HTTP__TOKEN"),
        ("DSETA_HTTP__TOKN", "secret", "http.tokn: there is no such setting"),
        ("DSETA_TIMEZONE", "Lisbon", "such as Europe/Lisbon"),
        ("DSETA_LEARNING__HOLIDAYS", "2025-01-01,2025-01-02", "written as JSON"),
    ],
)
def test_a_mistake_in_a_variable_says_what_to_do(monkeypatch, variable, value, advice):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=advice) as raised:
        load_settings()
    assert "secret" not in str(raised.value)


def test_with_json_logs_the_last_error_is_json_too():
    done = subprocess.run(command("serve"), env=os.environ | {"DSETA_LOG__FORMAT": "json"}, capture_output=True)
    line = json.loads(done.stderr)
    assert (done.returncode, line["level"], set(line)) == (1, "ERROR", {"time", "level", "logger", "message"})
    assert "--brokers" in line["message"]
