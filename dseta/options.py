"""What several commands share: flags and progress bars."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

from typer import Option

from dseta.model_core.errors import InputError

if TYPE_CHECKING:
    from rich.progress import Progress


def _table(path: Path | None) -> Path | None:
    if path and path.suffix == ".dseta":
        raise InputError(f"{path} is a recording: give it with --recording")
    return path


TABLE: dict[str, Any] = {"exists": True, "dir_okay": False, "callback": _table}

Config = Annotated[Path | None, Option(exists=True, dir_okay=False, help="Settings, as a TOML file.")]
NetworkFile = Annotated[Path, Option(**TABLE, help="The link table.")]
OptionalNetwork = Annotated[Path | None, Option("--network", **TABLE, help="The link table.")]
OptionalTrips = Annotated[Path | None, Option("--trips", **TABLE, help="Completed trips.")]
RecordingFile = Annotated[Path | None, Option(exists=True, dir_okay=False, help="A file from `dseta record`.")]
TrafficFile = Annotated[Path | None, Option(**TABLE, help="Five-minute link speeds.")]
Timezone = Annotated[str | None, Option(help="The city's time zone, such as Europe/Lisbon.")]
Brokers = Annotated[str | None, Option(help="Kafka brokers, as HOST:PORT[,HOST:PORT].")]
City = Annotated[str | None, Option(help="The prefix of the city's topics.")]
Host = Annotated[str | None, Option(help="The address to listen on; loopback by default.")]
Port = Annotated[int | None, Option(help="The HTTP port.")]
ModelKind = Annotated[str | None, Option(help="auto (the default), wide-deep, dagrn or link-sum.")]


def time_of(text: str, zone: ZoneInfo, name: str) -> float:
    """A time as in the data, or a date for its midnight."""
    from dseta.model_core.validation.times import seconds_of

    try:
        return seconds_of(re.sub(r"^\d{4}-\d\d-\d\d$", r"\g<0>T00:00", text or "?"), zone)
    except InputError as error:
        raise InputError(f"{name} {error}") from None


def progress_bars() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    return Progress(
        "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=Console(stderr=True)
    )
