"""The rules for input. Files, messages and queries all become a raw frame, and the same code checks its columns."""

from dseta.model_core.validation.events import events_of
from dseta.model_core.validation.links import network_of

__all__ = ["events_of", "network_of"]
