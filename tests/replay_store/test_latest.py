import polars as pl

from dseta.replay_store.latest import LatestFrames

FRAME = pl.DataFrame({"value": range(10_000)})  # 80 kB


def held(cache):
    return "".join(name for name in "abcd" if cache.get(name) is not None)


def test_a_sweep_over_older_frames_does_not_push_out_the_latest():
    cache = LatestFrames(200_000)
    for name in "abcdab":
        cache.offer(name, FRAME)
    assert held(cache) == "cd"


def test_a_frame_that_is_dropped_or_replaced_gives_its_room_back():
    cache = LatestFrames(200_000)
    for name in "ccd":
        cache.offer(name, FRAME)
    cache.drop("d")
    cache.offer("a", FRAME)
    assert held(cache) == "ac"
