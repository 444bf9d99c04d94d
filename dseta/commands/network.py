"""`dseta network`: making, checking and comparing link tables."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from dseta.model_core.errors import InputError

app = typer.Typer(name="network", help="Import, check and compare road networks.", no_args_is_help=True)

EXAMPLES = 5


@app.command("import")
def import_extract(
    extract: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="A .osm.pbf, .osm or .osm.gz file.")],
    out: Annotated[Path, typer.Option(dir_okay=False, help="The link table to write: .csv or .parquet.")],
) -> None:
    """Turn an OpenStreetMap extract into a link table."""
    if out.suffix not in (".csv", ".parquet"):
        raise InputError(f"--out must end in .csv or .parquet, which {out} does not")
    import polars as pl

    from dseta.model_core.roads.osm import import_links

    links = import_links(extract)
    out.parent.mkdir(parents=True, exist_ok=True)
    if out.suffix == ".parquet":
        links.write_parquet(out)
    else:
        links.with_columns(pl.col("banned_next", "osm_nodes").cast(pl.List(pl.String)).list.join(" ")).write_csv(out)
    bans = links["banned_next"].list.len().sum()
    typer.echo(
        f"wrote {len(links):,} links, {links['length_m'].sum() / 1000:,.0f} km and {bans:,} banned turns to {out}"
    )
    typer.echo("Map data © OpenStreetMap contributors, ODbL")


@app.command()
def check(links: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The link table.")]) -> None:
    """Report duplicates, islands and impossible lengths. Fails if a finding would spoil answers."""
    from dseta.model_core.roads.network_checks import check_network
    from dseta.streams.files.readers import read_network

    network = read_network(links)
    typer.echo(f"{links}: {network.open.sum():,} links, {network.length_m[network.open].sum() / 1000:,.0f} km")
    findings = check_network(network)
    for finding in findings:
        level = "ok" if not finding.link_ids else "error" if finding.harmful else "warning"
        typer.echo(f"{level:8}{len(finding.link_ids):,} {finding.what}{_examples(finding.link_ids)}")
    if any(finding.harmful and finding.link_ids for finding in findings):
        raise typer.Exit(1)


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The link table that the learner has.")],
    new: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The one to restart it with.")],
) -> None:
    """Show what a new map keeps, renumbers, splits, joins, drops and adds. Fails if a learner would refuse it."""
    from dseta.model_core.roads.map_changes import MapChange, foreign
    from dseta.streams.files.readers import read_network

    known, newer = read_network(old), read_network(new)
    if fault := foreign(known, newer):
        raise InputError(f"a learner that has {old} would refuse {new}: {fault}")
    for fate, ids in MapChange.of(known, newer).links.items():
        typer.echo(f"{fate:11}{len(ids):,}{_examples(ids.head(EXAMPLES).to_list())}")


def _examples(link_ids: Sequence[str]) -> str:
    return f", such as {', '.join(map(repr, link_ids[:EXAMPLES]))}" if link_ids else ""
