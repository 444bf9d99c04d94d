"""The learner's status page."""

from dseta.streams.status.history import StatusHistory
from dseta.streams.status.routes import DATA_PATHS, About, status_handlers

__all__ = ["DATA_PATHS", "About", "StatusHistory", "status_handlers"]
