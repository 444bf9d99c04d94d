"""`dseta models`: the versions in a learner's store."""

from typing import Annotated

import typer

from dseta.commands.store import StoreFolder
from dseta.model_core.errors import InputError

app = typer.Typer(name="models", help="List the stored versions, and roll back to one.", no_args_is_help=True)


@app.command("list")
def list_versions(store: StoreFolder) -> None:
    """Show the recent rounds of training, oldest first, and which version is live. The learner may be running."""
    from dseta.replay_store.backup import cloned
    from dseta.replay_store.store import Store

    with cloned(store) as folder, Store(folder) as copy:
        verdicts = sorted((verdict for _, verdict in copy.verdicts.items()), key=lambda verdict: verdict.time)
        timeline, state = copy.timeline(), copy.engine_state()
    live = timeline[-1].version if timeline else None
    typer.echo(f"{'version':24}{'model':11}{'trips':>10}  {'status':9}reason")
    for verdict in verdicts:
        status = "live" if verdict.version == live else "stored" if verdict.accepted else "refused"
        typer.echo(f"{verdict.version:24}{verdict.model:11}{verdict.trips:10,}  {status:9}{verdict.reason}")
    if state and state.holding:
        typer.echo(f"A rollback holds {live}, and nothing is learned until `dseta models rollback --lift`.")


@app.command()
def rollback(
    store: StoreFolder,
    version: Annotated[str | None, typer.Argument(help="A stored version, from `dseta models list`.")] = None,
    lift: Annotated[bool, typer.Option("--lift", help="Let learning go on, from the version that is held.")] = False,
) -> None:
    """Serve a stored version on every worker, and learn nothing until the rollback is lifted."""
    if (version is None) != lift:
        raise InputError("give either a version from `dseta models list`, or --lift")
    from dseta.streams.service.control import hold

    when = "" if hold(store, version) else " once the learner starts"
    typer.echo(f"learning goes on{when}" if lift else f"workers switch to {version}{when}, and keep it until --lift")
