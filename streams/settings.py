"""What can be set about sources and the watermark."""

from pydantic import Field

from dseta.model_core.settings import Section


class StreamSettings(Section):
    traffic_lag_s: float = Field(0, ge=0)  # how long after its end a slot without `received_at` becomes known
    grace_s: float = Field(30, ge=0)  # how far out of order a partition's records may be without being late
    idle_s: float = Field(3, gt=0)  # wall time at its end after which a partition no longer holds the watermark back
