"""What several commands share: flags and progress bars."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from rich.progress import Progress

Config = Annotated[Path | None, Option(exists=True, dir_okay=False, help="Settings, as a TOML file.")]
NetworkFile = Annotated[Path, Option(exists=True, dir_okay=False, help="The link table.")]
TripsFile = Annotated[Path, Option(exists=True, dir_okay=False, help="Completed trips.")]
TrafficFile = Annotated[Path | None, Option(exists=True, dir_okay=False, help="Five-minute link speeds.")]
Timezone = Annotated[str | None, Option(help="The city's time zone, such as Europe/Lisbon.")]
Brokers = Annotated[str | None, Option(help="Kafka brokers, as HOST:PORT[,HOST:PORT].")]
City = Annotated[str | None, Option(help="The prefix of the city's topics.")]
Host = Annotated[str | None, Option(help="The address to listen on; loopback by default.")]
Port = Annotated[int | None, Option(help="The HTTP port.")]
ModelKind = Annotated[str | None, Option(help="auto (the default), wide-deep, dagrn or link-sum.")]


def progress_bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    return Progress(
        "{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=Console(stderr=True)
    )
