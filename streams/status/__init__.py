"""The learner's status page."""

from streams.status.board import Board
from streams.status.routes import DATA_PATHS, About, status_handlers

__all__ = ["DATA_PATHS", "About", "Board", "status_handlers"]
