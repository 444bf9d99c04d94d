import csv
import json
from dataclasses import replace

import polars as pl
import pytest

from dseta.model_core.roads.network import Network
from dseta.report.files import write_predictions, write_report
from dseta.report.terminal import print_summary


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 30])
def test_even_a_few_trips_give_strict_json_a_page_and_a_summary(result, count, tmp_path, capsys):
    few = replace(result, trips=result.trips[:count], others={name: eta[:count] for name, eta in result.others.items()})
    metrics = write_report(few, tmp_path / "new")
    assert json.loads((tmp_path / "new/metrics.json").read_text(), parse_constant=pytest.fail) == metrics
    assert metrics["overall"]["trips"] == count
    assert (tmp_path / "new/report.html").read_text().count("<img") == (4 if count else 0)
    print_summary(metrics)
    assert ("Frozen model" if count else "No trip was scored") in capsys.readouterr().out


def test_without_geometry_a_note_stands_in_for_the_map(result, tmp_path):
    network = Network(result.network.links.with_columns(geometry=pl.lit(None, pl.Binary)), (0.0, 0.0))
    write_report(replace(result, network=network), tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "There is no map" in page
    assert "image/png" not in page


def test_an_id_that_looks_like_a_formula_stays_text_and_the_others_are_untouched(result, tmp_path):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", " =1", "\t1", "-1\n=2"]
    ordinary = ["t1", "007", "-42", "a=b", 'x,"y"', "<script>", "é"]
    trips = result.trips[:14].with_columns(trip_id=pl.Series(formulas + ordinary))
    write_predictions(trips, tmp_path / "predictions.csv")
    with (tmp_path / "predictions.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["trip_id", "eta_s", "p10_s", "p90_s", "model_version"]
    assert [row[0] for row in rows] == [f"'{name}" for name in formulas] + ordinary
    assert float(rows[0][1]) == pytest.approx(trips["eta_s"][0], abs=0.01)
