"""The headline figures, for the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from dseta.report.scores import Metrics
from dseta.report.wording import LEARNING, MODELS, SCORES, figure, gap, scored_on, standing

COLUMNS = ("trips", "mae_s", "mape_pct")
STYLES = {"better": "green", "worse": "red", "unclear": ""}


def print_summary(metrics: Metrics) -> None:
    """Print what `write_report` returned."""
    console, overall = Console(highlight=False), metrics["overall"]
    # repr() escapes control characters, which would otherwise drive the terminal.
    title = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in metrics["title"])
    console.print(Text(title + (" (simulated data)" if metrics["simulated"] else ""), "bold"))
    if not overall["trips"]:
        console.print("No trip was scored.")
        return

    console.print(_table(LEARNING, overall, {MODELS[name]: other for name, other in overall["others"].items()}))
    sweep = {f"{float(share):.0%} of updates fail": other for share, other in metrics["failure_sweep"].items()}
    if variants := metrics["ablations"] | sweep:
        console.print(_table("Full scheme", overall, variants))
    if halfway := metrics["time_left"].get("0.5"):
        console.print(f"Halfway, the time left has an MAE of {figure(halfway, 'mae_s')}.")
    updates = metrics["updates"]
    console.print(
        f"p10 to p90 holds {figure(overall, 'coverage_pct')} of trips. {scored_on(metrics)}\n"
        f"Updates: {updates['hourly']['accepted']:,} hourly, {updates['nightly']['accepted']:,} nightly, "
        f"{sum(stage['refused'] for stage in updates.values()):,} refused. "
        f"Alerts: {len(metrics['alerts']):,}. Rejected records: {metrics['rejected_records']:,}."
    )


def _table(name: str, ours: Metrics, others: dict[str, Metrics]) -> Table:
    table = Table("", box=box.SIMPLE_HEAD, collapse_padding=True)
    for heading in (*(SCORES[column][0] for column in COLUMNS), "MAE difference (95% CI)"):
        table.add_column(heading, justify="right", no_wrap=True)
    table.add_row(name, *(figure(ours, column) for column in COLUMNS), style="bold")
    for label, other in others.items():
        figures = (figure(other, column) for column in COLUMNS)
        table.add_row(Text(label), *figures, Text(gap(other), STYLES[standing(other)]))
    return table
