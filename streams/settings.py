"""What can be set about sources and the event clock."""

from pydantic import Field

from model_core.settings import Section


class StreamSettings(Section):
    traffic_lag_s: float = Field(0, ge=0)  # how long after its end a slot without `received_at` becomes known
