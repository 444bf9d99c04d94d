"""What can be set about learning. The defaults serve every city."""

from datetime import date, datetime
from typing import Final, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

AUTO: Final = "auto"
Ask = Literal["planned", "points", "driven"]
# Each kind of model and its class, which is imported when it is needed. `auto` prefers the earlier ones.
KINDS = {
    "dagrn": "dseta.model_core.models.dagrn:Dagrn",
    "dagrn-published": "dseta.model_core.models.dagrn:PublishedDagrn",
    "wide-deep": "dseta.model_core.models.wide_deep:WideDeep",
    "link-sum": "dseta.model_core.models.base:LinkSum",
}


# By its last day, from Monday.
Weekend = Literal["sun-mon", "mon-tue", "tue-wed", "wed-thu", "thu-fri", "fri-sat", "sat-sun"]


class Section(BaseModel):
    """A group of settings. A misspelt name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class LearningSettings(Section):
    model: str = AUTO  # the kind to serve: `auto`, `wide-deep`, `dagrn`, `dagrn-published` or `link-sum`
    # the question whose error is reported; by default `planned`, or `points` for a trip without a route
    ask: Ask | None = None
    train_from: datetime | None = None  # until then, only store; without an offset it is in the city's zone
    min_trips: int = Field(200, ge=50)  # stored trips that the first model waits for
    replay_days: int = Field(28, ge=1)  # how many days a night learns from
    hourly_timeout_s: float = Field(900, gt=0)  # an hourly update that takes longer is refused
    country: str | None = None  # whose public holidays count, such as `PT` or `GB-ENG`; by default, the time zone's
    weekend: Weekend | None = None  # by default, that country's
    holidays: tuple[date, ...] = ()  # further holidays
    probe_vehicle_types: tuple[str, ...] | None = None  # whose link times count as traffic; by default, all
    threads: int = Field(1, ge=1)  # with more, profiles are fitted while models train; a backtest takes up to 4
    trainer: tuple[str, ...] = ()  # a command that runs `dseta train`, for first and nightly training

    @field_validator("model")
    @classmethod
    def _check_kind(cls, kind: str) -> str:
        if kind not in (AUTO, *KINDS):
            raise ValueError(f"give one of {', '.join((AUTO, *KINDS))}")
        return kind
