"""`dseta match`"""

from pathlib import Path
from typing import Annotated

import typer

from dseta.model_core.errors import InputError
from dseta.options import Brokers, City, Config, NetworkFile


def match(
    network: NetworkFile,
    gps: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="GPS fixes, or polylines.")] = None,
    out: Annotated[Path | None, typer.Option(dir_okay=False, help="The trips to write, as JSON Lines.")] = None,
    timezone: Annotated[str | None, typer.Option(help="The zone of times without an offset.")] = None,
    interval_s: Annotated[float, typer.Option(min=0.01, max=600, help="Between a polyline's points.")] = 15,
    brokers: Brokers = None,
    city: City = None,
    silence_s: Annotated[float, typer.Option(min=1, help="With brokers, a silence that ends a trip.")] = 600,
    config: Config = None,
) -> None:
    """Turn GPS traces into trips: from file to file, or with --brokers from the GPS topic to the trips topic."""
    from dseta.settings import load_settings

    settings = load_settings(config, timezone=timezone, brokers=brokers, city=city)
    from dseta.model_core.matching.matcher import Matcher
    from dseta.streams.files.readers import read_network

    if gps and out and not brokers:
        if out.resolve() in (gps.resolve(), network.resolve()):
            raise InputError(f"--out would overwrite {out}")
        from dseta.streams.gps.files import match_file

        typer.echo(match_file(Matcher(read_network(network)), gps, out, settings.timezone, interval_s))
    elif settings.brokers and not gps and not out:
        from dseta.serving.http import run_until_signalled
        from dseta.streams.gps.service import match_from_kafka

        cluster = settings.cluster
        run_until_signalled(match_from_kafka(Matcher(read_network(network)), cluster, settings.timezone, silence_s))
    else:
        raise InputError("give either --gps and --out, or --brokers")
