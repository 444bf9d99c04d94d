"""The engine and its parts. Start with `engine`, which drives the others."""

from model_core.training.rounds import Outcome
from streams.engine.engine import Engine
from streams.engine.jobs import Job

__all__ = ["Engine", "Job", "Outcome"]
