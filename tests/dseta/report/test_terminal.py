from dataclasses import replace

from dseta.report.scores import measure
from dseta.report.terminal import print_summary


def test_the_summary_shows_every_model_in_80_columns(result, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    variant = result.others["frozen"]
    metrics = measure(replace(result, ablations={"no distillation": variant}, failure_sweep={0.5: variant}))
    print_summary(metrics)
    text = capsys.readouterr().out
    for expected in ("simulated", "Link-time sum", "no distillation", "50% of updates fail"):
        assert expected in text
    assert f"{metrics['overall']['mae_s']:.1f} s" in text
    assert "…" not in text


def test_markup_and_escape_codes_in_a_title_stay_text(result, capsys):
    print_summary(measure(replace(result, title="[/red] \x1b[2J")))
    assert "[/red] \\x1b[2J" in capsys.readouterr().out
