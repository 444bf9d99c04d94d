import polars as pl
import pytest
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.roads.network_checks import check_network
from dseta.model_core.validation.links import network_of
from tests.support.roads import grid_streets, link, link_table

CLEAN = link_table(grid_streets(3))
FIRST, BACK = CLEAN["link_id"][:2]
ISLAND = ((900, 900), (950, 900))


def with_first(**values):
    return pl.concat([CLEAN[:1].with_columns(**{name: pl.lit(value) for name, value in values.items()}), CLEAN[1:]])


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        (CLEAN, {}),
        (CLEAN.drop("geometry"), {}),
        (pl.concat([CLEAN, CLEAN[:1].with_columns(link_id=pl.lit("copy"))]), {"duplicates": ["copy"]}),
        (pl.concat([CLEAN, link_table([ISLAND])]), {"islands": [link(*ISLAND), link(*ISLAND[::-1])]}),
        (pl.concat([CLEAN, link_table([((0, 0), (0, -50))])[:1]]), {"islands": [link((0, 0), (0, -50))]}),
        (with_first(length_m=0.2), {"impossible lengths": [FIRST]}),
        (with_first(length_m=656.0), {"impossible lengths": [FIRST]}),
        (with_first(length_m=200_000.0).drop("geometry"), {"impossible lengths": [FIRST]}),
        (with_first(geometry=CLEAN["geometry"][1]), {"loose ends": [FIRST]}),
        (with_first(banned_next=BACK), {}),
        (with_first(banned_next="nowhere"), {"idle bans": [FIRST]}),
    ],
)
def test_each_fault_is_found_and_nothing_else(links, expected):
    findings = check_network(network_of(links))
    assert {finding.what.split(":")[0]: finding.link_ids for finding in findings if finding.link_ids} == expected


@pytest.mark.parametrize(
    ("links", "status", "line"),
    [
        (pl.concat([CLEAN, link_table([ISLAND])]), 0, "warning 2 islands"),
        (with_first(length_m=0.2), 1, "error   1 imp"),
    ],
)
def test_the_command_fails_only_for_what_spoils_answers(tmp_path, links, status, line):
    links.write_csv(tmp_path / "links.csv")
    result = CliRunner().invoke(app, ["network", "check", str(tmp_path / "links.csv")])
    assert result.exit_code == status
    assert line in result.output
