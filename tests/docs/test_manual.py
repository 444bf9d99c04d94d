"""The manual's examples run, its links lead somewhere, and its references are complete."""

import os
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from dseta.cli import app
from dseta.serving.kafka import Cluster
from dseta.serving.publisher import Publisher
from dseta.settings import load_settings
from tests.support import settings_page
from tests.support.updates import sample_updates

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_examples_run(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    if "Subscriber" in code:
        cluster = Cluster(request.getfixturevalue("brokers"), request.getfixturevalue("city"))
        Publisher(cluster).publish(sample_updates()[0][:1])
        code = code.replace("localhost:9092", cluster.brokers)
        code = re.sub('"(porto|demo)"', repr(cluster.city), code)
    if "dseta_replay" not in code:
        exec(compile(code, page, "exec"), {})
        return
    # As a project of its own, which finds the plugin only because dseta is installed.
    CliRunner().invoke(app, ["record", "--simulated", "--out", "tests/day.dseta"], catch_exceptions=False)
    Path("tests/test_example.py").write_text(code)
    subprocess.run([sys.executable, "-m", "pytest", "-q"], check=True)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_the_examples_of_settings_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ca.pem").touch()
    for block in blocks(page, "toml"):
        Path("dseta.toml").write_text(block)
        with patch.dict(os.environ, dict.fromkeys(re.findall(r"DSETA_\w+", block), "secret")):
            assert load_settings(Path("dseta.toml")).model_fields_set


def test_the_examples_of_commands_use_flags_that_exist():
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    for line in (line for line in lines if line.startswith("dseta ")):
        command = get_command(app)
        for word in line.split()[1:3]:
            command = command.commands[word] if hasattr(command, "commands") else command
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert set(re.findall(r" (--[\w-]+)", line)) <= flags, line


def test_links_lead_to_files_and_headings_that_exist():
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page, file, anchor))
    assert not broken


def test_the_reference_of_settings_is_up_to_date():
    assert PAGES["docs/settings.md"] == settings_page.page(), "run: python -m tests.support.settings_page"


def test_every_alert_rule_is_described():
    groups = yaml.safe_load((ROOT / "docker/alerts.yaml").read_text())["groups"]
    rules = {rule["alert"] for group in groups for rule in group["rules"]}
    assert set(re.findall(r"`(Dseta\w+)`", PAGES["docs/deployment.md"])) == rules
