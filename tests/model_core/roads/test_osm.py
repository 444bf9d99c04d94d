import gzip
from itertools import pairwise

import osmium
import polars as pl
import pytest
from typer.testing import CliRunner

from dseta.cli import app
from dseta.model_core.errors import InputError
from dseta.model_core.matching.route_formats import route_of
from dseta.model_core.roads.osm import import_links
from dseta.streams.files.readers import read_network
from tests.support.folders import DATA

# A crossroads at node 1, with arms to the west (2), east (3), north (4) and south (5).
NODES = {1: (0, 0), 2: (-1, 0), 3: (1, 0), 4: (0, 1), 5: (0, -1), 6: (2, 0), 7: (2, 1), 8: (1.5, 0)}
ARMS = {12: ([2, 1], {}), 13: ([1, 3], {}), 14: ([1, 4], {}), 15: ([1, 5], {})}


def xml(ways, turns=(), nodes_last=False):
    def tags(given):
        return "".join(f'<tag k="{key}" v="{value}"/>' for key, value in given.items())

    nodes = [f'<node id="{n}" lon="{10 + x / 1000}" lat="{60 + y / 1000}"/>' for n, (x, y) in NODES.items()]
    rest = []
    for way, (refs, given) in ways.items():
        members = "".join(f'<nd ref="{ref}"/>' for ref in refs)
        rest.append(f'<way id="{way}">{members}{tags({"highway": "residential"} | given)}</way>')
    for number, (source, via, target, given) in enumerate(turns, 1):
        roles = (("from", "way", source), ("via", "node" if via in NODES else "way", via), ("to", "way", target))
        members = "".join(f'<member role="{role}" type="{kind}" ref="{ref}"/>' for role, kind, ref in roles)
        rest.append(f'<relation id="{number}">{members}{tags({"type": "restriction"} | given)}</relation>')
    return f'<osm version="0.6">{"".join(rest + nodes[::-1] if nodes_last else nodes + rest)}</osm>'


@pytest.fixture
def imported(tmp_path):
    def run(*arguments, **options):
        (tmp_path / "map.osm").write_text(xml(*arguments, **options))
        return import_links(tmp_path / "map.osm")

    return run


def test_ways_are_cut_at_junctions_and_measured(imported):
    links = imported({10: ([2, 1, 3, 6], {}), 11: ([1, 4], {"oneway": "yes"}), 12: ([3, 7], {"highway": "footway"})})
    found = {tuple(nodes): length for nodes, length in links.select("osm_nodes", "length_m").rows()}
    assert found == pytest.approx(
        {(2, 1): 55.6, (1, 2): 55.6, (1, 3, 6): 111.2, (6, 3, 1): 111.2, (1, 4): 111.2}, abs=0.02
    )
    assert links.filter(way_id=11)["geometry"].item() == "LINESTRING (10 60, 10 60.001)"


@pytest.mark.parametrize(
    ("tags", "starts"),
    [
        ({"oneway": "yes"}, {1}),
        ({"oneway": "-1"}, {3}),
        ({"oneway": "reversible"}, {1, 3}),
        ({"junction": "roundabout"}, {1}),
        ({"highway": "motorway"}, {1}),
        ({"highway": "motorway", "oneway": "no"}, {1, 3}),
        ({"access": "no"}, set()),
        ({"access": "no", "motorcar": "yes"}, {1, 3}),
        ({"motor_vehicle": "agricultural;forestry"}, set()),
        ({"motor_vehicle:forward": "no"}, {3}),
        ({"highway": "service", "area": "yes"}, set()),
        ({"highway": "construction"}, set()),
    ],
)
def test_tags_decide_the_directions(imported, tags, starts):
    assert set(imported({10: ([1, 3], tags), 11: ([4, 7], {})}).filter(way_id=10)["from_node"]) == starts


@pytest.mark.parametrize(
    ("limit", "kmh"),
    {
        "50": 50,
        "30 mph": 48.3,
        "10 knots": 18.5,
        "70;50": 70,
        "RU:urban": 60,
        "AT:urban": 50,
        "DE:zone30": 30,
        "walk": 7,
        "none": None,
        "0": None,
        "999": None,
    }.items(),
)
def test_speed_limits_are_read_with_their_units(imported, limit, kmh):
    assert imported({10: ([1, 3], {"maxspeed": limit})})["speed_limit_kmh"].to_list() == [kmh, kmh]


def test_each_direction_has_its_own_limit_and_lanes(imported):
    tags = {"maxspeed": "50", "maxspeed:backward": "30", "lanes": "4", "lanes:forward": "3"}
    rows = imported({10: ([1, 3], tags)}).sort("from_node").select("speed_limit_kmh", "lanes").rows()
    assert rows == [(50, 3), (30, 2)]


@pytest.mark.parametrize(
    ("turn", "banned"),
    [
        ((12, 1, 14, {"restriction": "no_left_turn"}), {4}),
        ((12, 1, 12, {"restriction": "no_u_turn"}), {2}),
        ((12, 1, 13, {"restriction": "only_straight_on"}), {2, 4, 5}),
        ((12, 1, 14, {"restriction:motorcar": "no_left_turn", "except": "psv"}), {4}),
        ((12, 1, 14, {"restriction": "no_left_turn", "except": "psv;motorcar"}), set()),
        ((12, 1, 14, {"restriction:hgv": "no_left_turn"}), set()),
        ((12, 1, 99, {"restriction": "only_straight_on"}), set()),
        ((12, 13, 14, {"restriction": "no_u_turn"}), set()),
    ],
)
def test_restrictions_become_banned_moves(imported, turn, banned):
    links = imported(ARMS, [turn])
    bans = links.select("from_node", link_id="banned_next").explode("link_id").join(links, on="link_id")
    assert set(bans.select("from_node", "to_node").rows()) == {(2, node) for node in banned}


def test_loops_and_parallel_roads_have_ids_of_their_own(imported):
    links = imported({10: ([1, 3], {}), 11: ([1, 4, 3], {}), 12: ([3, 6, 7, 3], {})})
    assert links["link_id"].n_unique() == len(links) == 6


def test_ids_stay_the_same_in_a_newer_extract(imported):
    older = imported({10: ([2, 1], {}), 11: ([1, 3, 6], {}), 12: ([1, 4], {})})
    newer = imported({5: ([1, 5], {}), 10: ([2, 1], {"maxspeed": "30"}), 12: ([1, 4], {}), 40: ([6, 8, 3, 1], {})})
    assert set(older.select("link_id", "from_node", "to_node").rows()) < set(
        newer.select("link_id", "from_node", "to_node").rows()
    )
    assert older.filter(from_node=2)["link_id"].item() == 810823986729605  # and in a newer dseta


def test_a_way_is_cut_where_the_extract_lacks_its_nodes(imported):
    links = imported({10: ([2, 1, 1, 98, 3, 6, 99, 7], {"oneway": "yes"})})
    assert sorted(links["osm_nodes"].to_list()) == [[2, 1], [3, 6]]


def test_nodes_may_follow_the_ways(imported):
    assert imported(ARMS, nodes_last=True).equals(imported(ARMS))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a.osm", "<osm", "cannot be read"), ("a.txt", "x", "cannot be read"), ("a.osm", xml({}), "holds no road")],
)
def test_a_bad_extract_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        import_links(tmp_path / name)


def test_the_command_writes_the_same_network_in_either_format(tmp_path):
    extract = tmp_path / "map.osm.gz"
    extract.write_bytes(gzip.compress(xml(ARMS, [(12, 1, 13, {"restriction": "only_straight_on"})]).encode()))
    for name in ("links.csv", "links.parquet"):
        result = CliRunner().invoke(app, ["network", "import", str(extract), "--out", str(tmp_path / name)])
        assert "8 links" in result.output
    assert read_network(tmp_path / "links.csv").links.equals(read_network(tmp_path / "links.parquet").links)


@pytest.mark.parametrize("name", ["krems.osm.gz", "monaco.osm.pbf", "moscow.osm.gz"])
def test_real_extracts_agree_with_their_raw_tags(tmp_path, name):
    path = DATA / "osm" / name
    if not path.exists():
        pytest.skip("the OpenStreetMap extracts are not in DSETA_DATA")
    links = import_links(path)
    steps = {(way, *step) for way, nodes in links.select("way_id", "osm_nodes").rows() for step in pairwise(nodes)}
    one_ways, rules = 0, {}
    for item in osmium.FileProcessor(path, osmium.osm.WAY | osmium.osm.RELATION):
        if item.is_way() and item.tags.get("oneway") in ("yes", "-1"):
            nodes = [node.ref for node in item.nodes][:: 1 if item.tags["oneway"] == "yes" else -1]
            assert not any((item.id, b, a) in steps for a, b in pairwise(nodes))
            one_ways += any((item.id, a, b) in steps for a, b in pairwise(nodes))
        elif item.is_relation() and (kind := item.tags.get("restriction", "")).startswith(("no_", "only_")):
            member = {member.role: member.ref for member in item.members}
            source = links.filter(way_id=member.get("from", 0), to_node=member.get("via", 0))
            leaving = links.filter(from_node=member.get("via", 0))
            named = pl.col("way_id") == member.get("to", 0)
            if len(source) == 1 and len(leaving.filter(named)):
                forbidden = set(leaving.filter(named if kind.startswith("no_") else ~named)["link_id"])
                rules.setdefault((source["link_id"].item(), kind[:2]), []).append(forbidden)
    banned = dict(links.select("link_id", "banned_next").rows())
    for (source, kind), forbidden in rules.items():  # Moscow has two "only" rules that contradict each other
        assert (set.union if kind == "no" else set.intersection)(*forbidden) <= set(banned[source] or ())
    assert one_ways > 100
    assert len(rules) > 5

    links.write_parquet(tmp_path / "links.parquet")
    network = read_network(tmp_path / "links.parquet")
    for row, nodes in list(enumerate(links["osm_nodes"].to_list(), 1))[::50]:
        assert route_of({"osm_nodes": nodes}, network)[0].tolist() == [row]
