import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.errors import InputError
from dseta.model_core.events.records import READINGS, TRIPS, stacked
from dseta.model_core.models.layers import LinkEmbedding
from dseta.model_core.models.weights import inherited, new_model
from dseta.model_core.releases.snapshot import decode_network, encode_network
from dseta.model_core.roads.map_changes import MapChange, foreign
from dseta.model_core.roads.successors import Inheritance
from dseta.model_core.traffic.carry_over import carried_readings, carried_trips
from dseta.model_core.validation import network_of
from tests.support.maps import split
from tests.support.roads import grid_streets, link, link_table, route

WHOLE = link_table(grid_streets(4))  # 48 links of 200 m
A, B, C = route((0, 0), (600, 0))
BACK = link((400, 0), (200, 0))
CUT, PARTS = split(WHOLE, {A, B, BACK}, cuts=(0.25, 0.6))


def changed(*tables):
    network = network_of(tables[0])
    for table in tables[1:]:
        change = MapChange.of(network, network_of(table))
        network = decode_network(encode_network(change.network))
    return network, {fate: len(ids) for fate, ids in change.links.items() if len(ids)}


def renamed(table):
    return table.with_columns(pl.col("link_id", "from_node", "to_node").str.replace("^", "new-")).reverse()


def carried(network, **trip):
    """With ids in place of rows."""
    routes = {name: [network.index.of_list(trip[name]).tolist()] for name in ("links", "planned_links") if name in trip}
    frame = pl.DataFrame({name: [value] for name, value in trip.items()} | routes)
    frame = stacked([TRIPS.to_frame(), frame.cast({name: TRIPS[name] for name in trip})])
    (found,) = carried_trips(frame, network).to_dicts()
    return found | {name: network.links["link_id"].gather(found[name]).to_list() for name in routes}


@pytest.mark.parametrize(
    ("old", "new", "fates"),
    [
        (WHOLE, WHOLE.reverse(), {"kept": 48}),
        (WHOLE, CUT, {"kept": 45, "split": 3}),
        (WHOLE, split(WHOLE, {A}, cuts=(0.98,), keeping_id=0)[0], {"kept": 47, "split": 1}),
        (CUT, WHOLE, {"kept": 45, "joined": 9}),
        (WHOLE, renamed(CUT), {"renumbered": 45, "split": 3}),
        (CUT, CUT.filter(pl.col("link_id") != PARTS[A][1]), {"kept": 53, "dropped": 1}),
        (WHOLE, CUT.filter(~pl.col("link_id").is_in(PARTS[A][:2])), {"kept": 45, "split": 2, "resized": 1}),
        # A service road beside a road that is split, and a short one that crosses it.
        (
            WHOLE,
            pl.concat([CUT, link_table([((210, 6), (390, 6)), ((100, -3), (100, 3))])]),
            {"kept": 45, "split": 3, "added": 4},
        ),
        # Another supplier draws the same roads 5 m off.
        (
            WHOLE,
            link_table([((a + 4, b + 3), (c + 4, d + 3)) for (a, b), (c, d) in grid_streets(4)]),
            {"renumbered": 48},
        ),
        (WHOLE.drop("geometry"), CUT.drop("geometry"), {"kept": 45, "dropped": 3, "added": 9}),
    ],
)
def test_what_becomes_of_each_link(old, new, fates):
    assert foreign(network_of(old), network_of(new)) is None
    network, found = changed(old, new)
    assert found == fates
    assert sorted(network.index.of_column(new["link_id"])) == np.flatnonzero(network.open).tolist()
    again, found = changed(old, new, new)
    assert found == {"kept": len(new)}
    assert again.links.equals(network.links)


def test_an_id_that_passes_to_another_road_between_the_same_nodes_is_not_the_same_link():
    shape = WHOLE.filter(link_id=A)["geometry"][0].replace(",", ", -8.5988 41.0990,")
    crescent = WHOLE.filter(link_id=A).with_columns(link_id=pl.lit("crescent"), geometry=pl.lit(shape), length_m=300.0)
    newer = pl.concat([CUT, crescent.with_columns(link_id=pl.lit(A))])
    network, fates = changed(pl.concat([WHOLE, crescent]), newer)
    assert fates == {"kept": 45, "renumbered": 1, "split": 3}
    assert network.index.of_list([A, "crescent"]).tolist() == [49, 49]


def test_a_trip_is_carried_over_a_split_with_its_offsets_its_times_and_its_plan():
    network, _ = changed(WHOLE, CUT)
    trip = carried(network, links=[A, B], planned_links=[A, B, C], start_offset_m=100, link_times_s=[10, 40])
    assert trip["links"] == PARTS[A][1:] + PARTS[B]
    assert trip["planned_links"] == [*trip["links"], C]
    assert (trip["start_offset_m"], trip["end_offset_m"]) == pytest.approx((50, 80), abs=0.1)
    assert trip["link_times_s"] == pytest.approx([2, 8, 10, 14, 16], abs=0.02)
    plan = carried(network, planned_links=[B], start_offset_m=60, end_offset_m=70)
    assert (plan["links"], plan["planned_links"], plan["link_times_s"]) == (None, [PARTS[B][1]], None)
    assert (plan["start_offset_m"], plan["end_offset_m"]) == pytest.approx((10, 20), abs=0.1)


def test_a_trip_is_carried_over_a_join():
    network, _ = changed(CUT, WHOLE)
    trip = carried(network, links=PARTS[A][2:] + PARTS[B] + PARTS[BACK][:1], link_times_s=[1, 2, 3, 4, 5])
    assert trip["links"] == [A, B, BACK]
    assert (trip["start_offset_m"], trip["end_offset_m"]) == pytest.approx((120, 80), abs=0.1)
    assert trip["link_times_s"] == pytest.approx([1, 9, 5])


def test_readings_of_joined_links_become_one_with_the_speed_over_them_all():
    network, _ = changed(CUT, WHOLE)
    links = network.index.of_list([*PARTS[A], C])
    readings = pl.select(time=0, link=links, slot=1, speed_kmh=pl.Series([10, 35, 40, 7]), flow=2).cast(READINGS)
    found = carried_readings(readings, network)
    assert found["link"].to_list() == network.index.of_list([C, A]).tolist()
    assert found["speed_kmh"].to_list() == pytest.approx([7, 200 / (50 / 10 + 70 / 35 + 80 / 40)], rel=1e-3)


def test_carrying_over_reaches_back_through_several_maps():
    recut, parts = split(WHOLE, {A}, cuts=(0.5,))
    network, _ = changed(WHOLE, CUT, WHOLE, renamed(recut))
    halves = [f"new-{part}" for part in parts[A]]
    assert carried(network, links=[*PARTS[A], B, C])["links"] == [*halves, f"new-{B}", f"new-{C}"]
    gained, values = Inheritance.since(1 + len(WHOLE), network), np.arange(len(network), dtype=float)
    values[gained.heirs] = gained.mean(values)
    assert values[network.index.of_list(halves)] == pytest.approx(network_of(WHOLE).index.of_list([A, A]))


@pytest.mark.parametrize("kind", ["wide-deep", "dagrn", "dagrn-published"])
def test_a_joined_link_has_the_mean_weights_of_its_parts(kind):
    network, _ = changed(CUT, WHOLE)
    model = new_model(kind, network)
    (table,) = (layer.weight for layer in model.layers(LinkEmbedding))
    table[network.index.of_list(PARTS[A])] = [[4], [0], [10]]
    inherited(model, known=1 + len(CUT))
    assert table[network.index.of_list([A])] == pytest.approx(4 * 0.25 + 10 * 0.4, rel=1e-3)


def test_the_diff_command_shows_the_change_or_the_refusal(tmp_path):
    def diff(newer):
        for name, table in (("old.csv", WHOLE), ("new.csv", newer)):
            table.write_csv(tmp_path / name)
        arguments = ["network", "diff", str(tmp_path / "old.csv"), str(tmp_path / "new.csv")]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout.splitlines()

    assert diff(CUT)[1:4] == ["renumbered 0", f"split      3, such as {A!r}, {B!r}, {BACK!r}", "joined     0"]
    with pytest.raises(InputError, match=r"would refuse .*new.csv: most of its link ids are those of other roads"):
        diff(WHOLE.with_columns(pl.col("link_id").reverse()))
