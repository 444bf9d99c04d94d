"""The `dseta` command."""

import logging
import os
import pkgutil
import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from dseta import commands
from dseta.model_core.errors import DsetaError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
for found in pkgutil.iter_modules(commands.__path__):
    module = import_module(f"{commands.__name__}.{found.name}")
    if hasattr(module, "app"):
        app.add_typer(module.app)
    else:
        app.command(found.name.removesuffix("_"))(getattr(module, found.name))


@app.callback()
def start() -> None:
    """A travel-time service that keeps learning."""
    from dseta.logs import LogSettings, set_up_logging  # pydantic would nearly double the time of --help

    set_up_logging(LogSettings())


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its products are small, and its idle threads spin
    try:
        app()
    except (DsetaError, OSError, ModuleNotFoundError) as error:
        from dseta.logs import logging_json

        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"cannot use {error.filename}: {error.strerror}"
        elif isinstance(error, ModuleNotFoundError):
            if find_spec("torch"):
                raise
            message = f"this command needs {error.name}, which dseta-slim lacks; in dseta's folder, run: pip install ."
        if logging_json():
            logging.getLogger("dseta").error("%s", message)
            sys.exit(1)
        sys.exit(f"error: {message}")
