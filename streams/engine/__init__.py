"""The engine and its parts. Start with `engine`, which drives the others."""

from dseta.model_core.training.rounds import Outcome
from dseta.streams.engine.engine import Engine
from dseta.streams.engine.jobs import Job

__all__ = ["Engine", "Job", "Outcome"]
