"""`dseta train`"""

from pathlib import Path
from typing import Annotated, Literal

import typer


def train(
    job: Annotated[Path, typer.Option(exists=True, file_okay=False, help="The folder that the learner prepared.")],
    device: Annotated[Literal["cpu", "cuda"], typer.Option(help="Where to train.")] = "cpu",
) -> None:
    """Do a learner's first or nightly training, alone or under torchrun. The setting learning.trainer starts it."""
    from dseta.streams import trainer

    trainer.train(job, device)
