"""The `dseta` command."""

import logging
import pkgutil
import sys
from importlib import import_module

import typer

from dseta import commands
from model_core.errors import DsetaError

app = typer.Typer(
    help="A travel-time service that keeps learning.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(import_module(f"{commands.__name__}.{module.name}").app)


def main() -> None:
    try:
        app()
    except (DsetaError, OSError) as error:
        from dseta.logs import logging_json

        if logging_json():
            logging.getLogger("dseta").error("%s", error)
            sys.exit(1)
        sys.exit(f"error: {error}")
