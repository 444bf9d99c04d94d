"""`dseta record`"""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from dseta import options
from dseta.model_core.errors import InputError

if TYPE_CHECKING:
    from dseta.settings import Settings
    from dseta.streams.recordings.recording import Recording


def record(
    out: Annotated[Path, typer.Option(dir_okay=False, help="The recording to write, such as day.dseta.")],
    start: Annotated[str | None, typer.Option("--from", help="The local date or time at which it starts.")] = None,
    until: Annotated[str | None, typer.Option(help="When it ends; by default, 24 hours later.")] = None,
    brokers: options.Brokers = None,
    city: options.City = None,
    network: options.OptionalNetwork = None,
    trips: options.OptionalTrips = None,
    traffic: options.TrafficFile = None,
    timezone: options.Timezone = None,
    simulated: Annotated[bool, typer.Option("--simulated", help="Record a day of a small simulated city.")] = False,
    untrained: Annotated[bool, typer.Option("--untrained", help="Start from the network, with no model.")] = False,
    pseudonymise: Annotated[bool, typer.Option("--pseudonymise", help="Replace driver and trip ids.")] = False,
    config: options.Config = None,
) -> None:
    """Save a span of a city's topics, or of files, with the network and the model that was live at its start."""
    from dseta.settings import load_settings

    settings = load_settings(config, brokers=brokers, city=city, timezone=timezone)
    files = [path.resolve() for path in (network, trips, traffic) if path]
    if out.resolve() in files:
        raise InputError(f"--out would overwrite {out}")
    if simulated + bool(files) + bool(brokers) > 1 or not (simulated or files or settings.brokers):
        raise InputError("give one source: --brokers, or --network and --trips, or --simulated")
    if simulated:
        recording = _simulate(settings, start, until, untrained)
    elif not start:
        raise InputError("give the start with --from, such as 2025-03-03 or 2025-03-03T06:00")
    elif network and trips:
        recording = _from_files(settings, network, trips, traffic, start, until, untrained)
    elif files:
        raise InputError("to record from files, give both --network and --trips")
    else:
        recording = _from_topics(settings, start, until, untrained)

    counts = {kind: len(messages) for kind, messages in recording.messages.items()}
    if not any(counts.values()):
        raise InputError("no message falls in that span: --from and --until are the local times of the events")
    if pseudonymise:
        from dseta.streams.recordings.pseudonyms import pseudonymised

        recording = pseudonymised(recording)
    recording.save(out)
    held = f"{counts['trips']:,} trip messages and {counts['traffic']:,} traffic messages"
    typer.echo(f"wrote {out}: the model {recording.served.version}, {held}")


def _from_topics(settings: Settings, start: str, until: str | None, untrained: bool) -> Recording:
    from dseta.model_core.releases.snapshot import Snapshot
    from dseta.streams.recordings import recorder

    updates = recorder.published(settings.cluster)
    newest = Snapshot.of(next(update for update in reversed(updates) if update.kind == "base"))
    first, end = _span(start, until, newest.zone)
    served = recorder.untrained(newest, first) if untrained else recorder.served_at(updates, first)
    return recorder.record_topics(settings.cluster, served, end, settings.layout, settings.stream.traffic_lag_s)


def _from_files(
    settings: Settings,
    network: Path,
    trips: Path,
    traffic: Path | None,
    start: str,
    until: str | None,
    untrained: bool,
) -> Recording:
    from dseta.model_core.events.records import Events
    from dseta.streams.files.feeds import file_feeds
    from dseta.streams.files.readers import read_events, read_network
    from dseta.streams.recordings import recorder
    from dseta.streams.watermark import set_aside

    zone, layout, lag_s = settings.zone, settings.layout, settings.stream.traffic_lag_s
    links, (first, end) = read_network(network), _span(start, until, zone)
    history = Events() if untrained else set_aside(read_events(links, zone, trips, traffic, lag_s, layout))
    served = recorder.learned_by(links, zone, history, first, settings.learning)
    return recorder.record_feeds(file_feeds(trips, traffic, zone, layout, lag_s), served, end, layout, lag_s)


def _simulate(settings: Settings, start: str | None, until: str | None, untrained: bool) -> Recording:
    from dseta.model_core.events.layout import STANDARD
    from dseta.simulator import TINY, simulate

    settings = settings.model_copy(update={"timezone": ZoneInfo(TINY.zone), "layout": STANDARD})
    with TemporaryDirectory(prefix="dseta-") as folder:
        simulate(TINY, seed=0).write(folder)
        network, trips, traffic = (Path(folder, name) for name in ("links.csv", "trips.parquet", "traffic.parquet"))
        return _from_files(settings, network, trips, traffic, start or str(TINY.test_from), until, untrained)


def _span(start: str, until: str | None, zone: ZoneInfo) -> tuple[float, float]:
    """It starts with a slot, since what is served changes from slot to slot."""
    from dseta.model_core.events.calendar import DAY_S
    from dseta.model_core.events.records import SLOT_S

    first = options.time_of(start, zone, "--from") // SLOT_S * SLOT_S
    end = options.time_of(until, zone, "--until") if until else first + DAY_S
    if end <= first:
        raise InputError("--until must be later than --from")
    return first, end
