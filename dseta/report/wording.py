"""How models and figures are named and written, on the page and in the terminal alike."""

from dseta.report.scores import Metrics

LEARNING = "Learning model"
MODELS = {
    "link_sum": "Link-time sum",
    "frozen": "Frozen model",
    "river": "Hoeffding tree",
    "lightgbm": "Daily LightGBM",
    "baseline": "Your current ETA",
}
# The heading and the format of each score.
SCORES = {
    "trips": ("Trips", "{:,}"),
    "mae_s": ("MAE", "{:,.1f} s"),
    "mape_pct": ("MAPE", "{:,.2f}%"),
    "rmse_s": ("RMSE", "{:,.1f} s"),
    "r2": ("R²", "{:.3f}"),
    "bad_case_pct": ("Bad cases", "{:.2f}%"),
    "within_2min_pct": ("Within 2 min", "{:.1f}%"),
    "coverage_pct": ("In p10 to p90", "{:.1f}%"),
    "pinball_s": ("Pinball", "{:,.1f} s"),
}
QUESTIONS = {"planned_route": "the planned route", "two_points": "two points", "driven_route": "the route as driven"}
NONE = "\N{EN DASH}"


def figure(scores: Metrics, name: str) -> str:
    return NONE if scores[name] is None else SCORES[name][1].format(scores[name])


def scored_on(metrics: Metrics) -> str:
    """Which question the trips were asked."""
    counts = {QUESTIONS[name]: count for name, count in metrics["scored_on"].items() if count}
    parts = [f"{words} ({count:,})" if len(counts) > 1 else words for words, count in counts.items()]
    text = f"Scored on {' and '.join(parts) or 'nothing'}."
    if count := metrics["stand_in_plans"]:
        text += f" No plan was logged for {count:,}, so dseta's own route stood in."
    if count := metrics["unanswered"]:
        text += f" Left out, with no way between their ends: {count:,}."
    return text


def gap(other: Metrics) -> str:
    """The learning model's MAE minus another's, with the interval where there is one."""
    difference = other["difference"]["mae_s"]
    if difference is None:
        return NONE
    text = "{mean:+.1f} s" if difference["low"] is None else "{mean:+.1f} s ({low:+.1f} to {high:+.1f})"
    return text.format_map(difference).replace("-", "\N{MINUS SIGN}")


def gap_pct(other: Metrics) -> str:
    """The same as a share of the other's MAE."""
    if not other["mae_s"]:
        return NONE
    return f"{other['difference']['mae_s']['mean'] / other['mae_s']:+.1%}".replace("-", "\N{MINUS SIGN}")


def standing(other: Metrics) -> str:
    """Whether the learning model is "better" or "worse" than another beyond doubt, or it is "unclear"."""
    difference = other["difference"]["mae_s"]
    if difference is None or difference["low"] is None or difference["low"] <= 0 <= difference["high"]:
        return "unclear"
    return "better" if difference["mean"] < 0 else "worse"
