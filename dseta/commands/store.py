"""`dseta store`: checking and copying the learner's state."""

from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(name="store", help="Check, back up and restore a learner's store.", no_args_is_help=True)

StoreFolder = Annotated[Path, typer.Option(exists=True, file_okay=False, help="The learner's store.")]


@app.command()
def check(store: StoreFolder) -> None:
    """Read the whole store, and fail if any of it is damaged. The learner may be running."""
    from dseta.replay_store.backup import cloned
    from dseta.replay_store.check import check

    with cloned(store) as folder:
        typer.echo(f"{store} is sound: {check(folder)}")


@app.command()
def backup(
    store: StoreFolder, out: Annotated[Path, typer.Option(file_okay=False, help="The folder for the backup.")]
) -> None:
    """Copy the store as it stands at one moment, and check the copy. The learner may be running."""
    from dseta.replay_store.backup import cloned, copy

    with cloned(store) as folder:
        typer.echo(f"backed up to {out}: {copy(folder, out)}")


@app.command()
def restore(
    backup: Annotated[Path, typer.Option(exists=True, file_okay=False, help="A backup, which is only read.")],
    store: Annotated[Path, typer.Option(file_okay=False, help="The folder for the store; it must not hold one.")],
) -> None:
    """Make a store from a backup, and check it."""
    from dseta.replay_store.backup import copy

    typer.echo(f"restored to {store}: {copy(backup, store)}")
