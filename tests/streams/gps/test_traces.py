from hypothesis import given, settings
from hypothesis import strategies as st

from dseta.streams.gps.traces import FIX_BYTES, MAX_FIXES, OpenTraces


def feed(traces, log, start=0):
    """`log` holds a trip, a timestamp and an end flag for each message; a fix is its offset."""
    for offset, (trip, timestamp, end) in list(enumerate(log))[start:]:
        traces.take(offset, timestamp, [(trip, (None, None), bytes([offset]))], [trip] * end)
    return [(trace.trip_id, list(trace.fixes)) for trace in traces.pop_closed()]


def test_a_trace_is_closed_by_its_end_flag_or_by_a_silence():
    traces = OpenTraces(60, None)
    assert feed(traces, [("a", 0, False), ("b", 1, False), ("b", 30, True), ("c", 70, False)]) == [
        ("b", [1, 2]),
        ("a", [0]),
    ]
    assert (traces.has_silent(59), traces.has_silent(61)) == (False, True)


def test_a_trace_that_never_ends_is_closed_at_a_limit():
    traces = OpenTraces(60, None)
    traces.take(0, 0, [("a", (None, None), bytes(MAX_FIXES * FIX_BYTES))], [])
    assert len(traces.pop_closed()) == 1


@settings(max_examples=300)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(-20, 40), st.booleans()), max_size=30), st.data())
def test_a_successor_closes_exactly_the_traces_that_were_open_at_the_checkpoint(steps, data):
    first, generation, log, now, closed = OpenTraces(60, None), [0] * 4, [], 1000, []
    for vehicle, wait_s, end in steps:
        now += wait_s
        first.clock = max(first.clock, now)
        first.close_silent(0)
        closed += [trace.trip_id for trace in first.pop_closed()]
        generation[vehicle] += f"{vehicle}.{generation[vehicle]}" in closed
        log.append((f"{vehicle}.{generation[vehicle]}", now, end))
        closed += [trip for trip, _ in feed(first, log, len(log) - 1)]
    first.close_silent(data.draw(st.integers(0, 70)))
    first.pop_closed()

    offset, note = first.resume_point()
    second = OpenTraces(60, note)
    assert feed(second, log, offset) == []
    for traces in (first, second):
        traces.close_silent(1e9)
    assert feed(second, []) == feed(first, [])
