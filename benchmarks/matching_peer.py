"""fastmm, in an older Python that has no dseta: python -m benchmarks.matching_peer FOLDER

It reads the pickle `task` there, and writes `result`.
"""

import pickle
import resource
import sys
import time
from itertools import groupby
from pathlib import Path

import fastmm

REACH_M = 3000.0


def links_of(match):
    matched = (part for part in match.subtrajectories if part.error_code == fastmm.MatchErrorCode.SUCCESS)
    edges = ([edge.edge_id for segment in part.segments for edge in segment.edges] for part in matched)
    return [link for part in edges for link, _ in groupby(part)]


def main(folder):
    links, traces, all_settings, wants_routes = pickle.loads((folder / "task").read_bytes())
    start, roads = time.process_time(), fastmm.Network()
    for link, source, target, shape in links:
        roads.add_edge(link, source=source, target=target, geom=list(map(tuple, shape.tolist())))
    roads.finalize()
    matcher = fastmm.FastMapMatch(roads, fastmm.TransitionMode.SHORTEST, REACH_M, cache_dir=folder)
    result = {"ready_s": time.process_time() - start, "match_s": [], "routes": []}
    trajectories = [fastmm.Trajectory.from_xyt_tuples(list(map(tuple, trace.tolist()))) for trace in traces]
    for settings in all_settings:
        start = time.process_time()
        matches = (matcher.match(trajectory, *settings) for trajectory in trajectories)
        result["routes"].append([wants_routes and links_of(match) for match in matches])
        result["match_s"].append(time.process_time() - start)
    result["peak_mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    (folder / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
