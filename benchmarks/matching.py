"""Map matching beside fastmm, on one core and by CPU time. Each measurement has a process of its own.

python -m benchmarks.matching [accuracy] [speed] [command] [queries] [large]
"""

import os
import pickle
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, product
from multiprocessing import get_context
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}

import numpy as np
import polars as pl
import shapely

from benchmarks.environments import python_with
from dseta.model_core.matching.matcher import Matcher
from dseta.model_core.matching.route_formats import route_of
from dseta.model_core.roads.network import LINKS, METRES_PER_DEGREE, Network
from dseta.model_core.roads.osm import import_links
from dseta.model_core.validation.links import network_of
from dseta.streams.files.readers import read_network
from dseta.streams.gps.files import read_fixes
from tests.support.folders import DATA
from tests.support.roads import polyline_of

CITY = DATA / "san-francisco"
EVERY = (1, 10, 30)
# Candidates, search radius, GPS error and reverse tolerance. It is given the best of these for each figure.
FASTMM_SETTINGS = list(product((8, 16), (60,), (20, 40, 80), (0, 20, 50)))
FASTMM_CITY_SETTINGS = [(8, 60, 40, 20), (16, 60, 40, 20)]


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def peak_mb(who=resource.RUSAGE_SELF):
    return resource.getrusage(who).ru_maxrss / 1024


def fixes_in(path):
    return read_fixes(path, None, 0, lambda rejects: None)


def traces_of(network, fixes):
    fixes = fixes.sort("trip_id", "time")
    points = np.column_stack([network.project(fixes.select("lon", "lat").to_numpy()), fixes["time"]])
    return [points[a:b] for a, b in pairwise([*fixes["trip_id"].is_first_distinct().arg_true(), len(fixes)])]


def run_fastmm(network, traces, settings, wants_routes):
    """Its seconds and its routes under each of the settings. It has no wheel for a Python after 3.12."""
    python = python_with(">=3.11,<3.13", "fastmm==0.3.2", "numpy")
    (points, offsets), (start, end) = network.shapes, network.nodes.tolist()
    links = [(at, start[at], end[at], points[offsets[at] : offsets[at + 1]]) for at in range(1, len(network))]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task").write_bytes(pickle.dumps((links, traces, settings, wants_routes)))
        subprocess.run([python, "-m", "benchmarks.matching_peer", folder], stdout=subprocess.DEVNULL, check=True)
        return pickle.loads(Path(folder, "result").read_bytes())


def mismatch_pct(network, true, found):
    """Newson and Krumm's: the length wrongly added and missed, over the true length."""
    wrong = abs(np.bincount(np.array(found, int), minlength=len(network)) - np.bincount(true, minlength=len(network)))
    return 100 * (wrong @ network.length_m) / network.length_m[true].sum()


def accuracy():
    """Every nth fix, with the last fix too and without it."""
    samplings, ours, theirs = list(product((True, False), EVERY)), [], []
    for folder in sorted((DATA / "matching").iterdir()):
        network, fixes = read_network(folder / "links.parquet"), fixes_in(folder / "gps.parquet")
        true = network.index.of_list((folder / "route.txt").read_text().split())
        matcher, traces = Matcher(network), []
        for with_last, every in samplings:
            sample = fixes[np.union1d(np.arange(0, len(fixes), every), [with_last * (len(fixes) - 1)])]
            (matched,) = matcher.match(sample)
            ours.append(mismatch_pct(network, true, network.index.of_column(matched.trips["links"].explode())))
            traces += traces_of(network, sample)
        for routes in zip(*run_fastmm(network, traces, FASTMM_SETTINGS, wants_routes=True)["routes"], strict=True):
            theirs.append([mismatch_pct(network, true, route) for route in routes])
    ours, theirs = (
        np.reshape(ours, (-1, len(samplings))),
        np.reshape(theirs, (-1, len(samplings), len(FASTMM_SETTINGS))),
    )
    for at, (with_last, every) in enumerate(samplings):
        best = theirs[:, at].mean(axis=0).argmin()
        figures = [
            f"{name} {ours[tracks, at].mean():.2f}% against {theirs[tracks, at, best].mean():.2f}%"
            for name, tracks in (("all", slice(None)), ("every second track", slice(1, None, 2)))
        ]
        sampling = f"every {every:2} s, {'with' if with_last else 'without'} the last fix"
        print(f"mismatch, {sampling}: {', '.join(figures)} (fastmm at {FASTMM_SETTINGS[best]})")


def our_speed():
    fixes = fixes_in(CITY / "gps.parquet")

    def set_up():
        matcher = Matcher(read_network(CITY / "links.csv"))
        list(matcher.match(fixes[:100]))  # loads the kernels, or compiles them on the first run
        return matcher

    matcher, ready_s = timed(set_up)
    _, match_s = timed(lambda: sum(len(matched.trips) for matched in matcher.match(fixes)))
    print(f"dseta: {len(fixes) / match_s:,.0f} fixes/s, ready in {ready_s:.1f} s, {peak_mb():,.0f} MB")


def fastmm_speed():
    """On a fifth of the trips. Only its calls to match are timed, not the making of its input or reading of results."""
    fixes = fixes_in(CITY / "gps.parquet").filter(pl.col("trip_id").rle_id() % 5 == 0)
    network = read_network(CITY / "links.csv")
    result = run_fastmm(network, traces_of(network, fixes), FASTMM_CITY_SETTINGS, wants_routes=False)
    set_up = f"ready in {result['ready_s']:.1f} s, {result['peak_mb']:,.0f} MB"
    for settings, match_s in zip(FASTMM_CITY_SETTINGS, result["match_s"], strict=True):
        print(f"fastmm {settings}: {len(fixes) / match_s:,.0f} fixes/s, {set_up}")


def command():
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--network={CITY / 'links.csv'}", f"--gps={CITY / 'gps.parquet'}", f"--out={folder}/trips.jsonl"]
        subprocess.run([sys.executable, "-m", "dseta", "match", *flags], check=True, capture_output=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"dseta match, start to end: {used.ru_utime + used.ru_stime:.1f} s, {peak_mb(resource.RUSAGE_CHILDREN):,.0f} MB"
    )


def queries():
    """Shortest paths between random junctions of Monaco, in each form that a routing engine returns."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    network = network_of(import_links(DATA / "osm/monaco.osm.pbf"))
    link_of = {pair: link for link, pair in enumerate(zip(*network.nodes.tolist(), strict=True))}
    graph = coo_array((network.length_m[list(link_of.values())], np.array(list(link_of)).T)).tocsr()
    routes = []
    for source, node in np.random.default_rng(0).integers(1, graph.shape[0], (1000, 2)).tolist():
        before, route = dijkstra(graph, indices=source, return_predecessors=True)[1], []
        while before[node] >= 0:
            route, node = [link_of[before[node], node], *route], before[node]
        routes += [route] if route else []
    shapes = [
        shapely.get_coordinates(shapely.from_wkb(network.links["geometry"][route].to_numpy())) for route in routes
    ]
    forms = {
        "osm_nodes": [network.links["osm_nodes"][route].explode().to_list() for route in routes],
        "geojson": [{"type": "LineString", "coordinates": shape.tolist()} for shape in shapes],
        "polyline": list(map(polyline_of, shapes)),
    }
    links, points = (np.mean(list(map(len, items))) for items in (routes, shapes))
    print(f"{len(routes)} routes of {links:.0f} links and {points:.0f} points")
    for name, values in forms.items():
        route_of({name: values[0]}, network)
        found, seconds = timed(
            lambda name, values: [route_of({name: value}, network)[0] for value in values], name, values
        )
        exact = np.mean([links.tolist() == route for links, route in zip(found, routes, strict=True)])
        print(f"{name}: {1e6 * seconds / len(routes):.0f} µs a route, {exact:.1%} exactly right")


def large(side=671):
    """A grid of 1.8 million links of 100 m, and trips across it with a fix every 60 s."""
    nodes = np.arange(side * side).reshape(side, side)
    a, b = np.append(nodes[:-1], nodes[:, :-1]), np.append(nodes[1:], nodes[:, 1:])
    ends = np.column_stack([np.append(a, b), np.append(b, a)])
    lines = shapely.to_wkb(shapely.linestrings(np.stack(np.divmod(ends, side), axis=2) * 100 / METRES_PER_DEGREE))
    columns = {"link_id": np.arange(len(ends)), "from_node": ends[:, 0], "to_node": ends[:, 1], "length_m": 100.0}
    links = pl.DataFrame(columns | {"geometry": lines.tolist()})
    network = Network.of(
        pl.concat([LINKS.to_frame(), links.cast({n: LINKS[n] for n in links.columns})], how="diagonal")
    )
    rng = np.random.default_rng(0)
    blocks = rng.integers(0, side - 100, (20_000, 1, 2)) + rng.integers(1, 4, (20_000, 20, 2)).cumsum(axis=1)
    lon, lat = (blocks * 100 + rng.normal(0, 8, blocks.shape)).reshape(-1, 2).T / METRES_PER_DEGREE
    trip, fix = np.divmod(np.arange(len(lon)), 20)
    fixes = pl.DataFrame(
        {"trip_id": trip, "time": 60.0 * fix, "lon": lon, "lat": lat, "driver_id": "", "vehicle_type": ""}
    )
    matcher, ready_s = timed(Matcher, network)
    list(matcher.match(fixes[:100]))
    _, match_s = timed(lambda: sum(len(matched.trips) for matched in matcher.match(fixes)))
    print(f"{len(ends):,} links: {len(fixes) / match_s:,.0f} fixes/s, ready in {ready_s:.1f} s, {peak_mb():,.0f} MB")


PARTS = {"accuracy": [accuracy], "speed": [our_speed, fastmm_speed], "command": [command], "queries": [queries]}
PARTS["large"] = [large]


def main():
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for part in sys.argv[1:] or PARTS:
        for measurement in PARTS[part]:
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                process.submit(measurement).result()


if __name__ == "__main__":
    main()
