"""All settings as one validated object: flags win over `DSETA_*` variables, and those over the TOML file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError, TomlConfigSettingsSource

from dseta.logs import LogSettings, set_up_logging
from dseta.model_core.errors import InputError
from dseta.model_core.events.layout import FeatureSettings, LayoutSettings
from dseta.model_core.settings import LearningSettings
from dseta.serving.kafka import Cluster
from dseta.serving.settings import HttpSettings, KafkaSettings
from dseta.streams.settings import StreamSettings

_PLAINER = {
    "extra_forbidden": "there is no such setting; docs/settings.md lists them",
    "datetime_from_date_parsing": "give a date or a time, such as 2025-03-03 or 2025-03-03T06:00",
    "string_pattern_mismatch": "it goes into topics' names, so use only a-z, A-Z, digits, '.', '_' and '-'",
    "zoneinfo_str": "give a time zone's name, such as Europe/Lisbon",
}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DSETA_", env_nested_delimiter="__", extra="forbid", frozen=True)

    city: str = Field("city", pattern=r"^[A-Za-z0-9._-]{1,200}$")  # the prefix of the city's topics
    timezone: ZoneInfo | None = None  # the city's, such as `Europe/Lisbon`
    brokers: str | None = None  # as `HOST:PORT[,HOST:PORT]`
    agents: str | None = None  # a module with [your own agents](agents.md), for `dseta run`
    kafka: KafkaSettings = KafkaSettings()
    http: HttpSettings = HttpSettings()
    stream: StreamSettings = StreamSettings()
    layout: LayoutSettings = LayoutSettings()
    features: FeatureSettings = FeatureSettings()
    learning: LearningSettings = LearningSettings()
    log: LogSettings = LogSettings()

    @model_validator(mode="before")
    @classmethod
    def _features_into_layout(cls, given: dict[str, Any]) -> dict[str, Any]:
        """The layout goes wherever trips are read, recordings included."""
        if "features" in given and isinstance(layout := given.get("layout", {}), dict):
            return given | {"layout": layout | {"features": given["features"]}}
        return given

    @property
    def zone(self) -> ZoneInfo:
        if self.timezone is None:
            raise InputError("give the city's time zone with --timezone, such as Europe/Lisbon")
        return self.timezone

    @property
    def cluster(self) -> Cluster:
        if not self.brokers or "://" in self.brokers:
            raise InputError("give the Kafka brokers with --brokers HOST:PORT")
        return Cluster(self.brokers, self.city, self.kafka)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """A command's settings, which then rule its logs.

    A section's flags come as a dict, as in `http={"port": port}`. A flag that is None was not given.
    """

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
            return sources["init_settings"], sources["env_settings"], TomlConfigSettingsSource(settings_cls, config)

    _check_variables()
    try:
        settings = validated(Layered, _given(flags))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{config} is not TOML: {error}") from None
    except SettingsError as error:
        raise InputError(f"{error}; a list or a table in a variable is written as JSON") from None
    set_up_logging(settings.log)
    return settings


def validated[Validated: BaseModel](kind: type[Validated], values: Mapping[str, Any]) -> Validated:
    try:
        return kind(**values)
    except ValidationError as error:
        faults = (
            f"setting {'.'.join(map(str, fault['loc']))}: {_PLAINER.get(fault['type'], fault['msg'])}"
            for fault in error.errors()
        )
        raise InputError("; ".join(faults)) from None


def _check_variables() -> None:
    """DSETA_HTTP_TOKEN, with one underscore, would be passed over, and leave a server open."""
    for section, field in Settings.model_fields.items():
        for name in getattr(field.annotation, "model_fields", ()):
            if (near := f"DSETA_{section}_{name}".upper()) in os.environ:
                raise InputError(f"{near} needs two underscores: DSETA_{section.upper()}__{name.upper()}")


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: _given(flag) if isinstance(flag, dict) else flag for name, flag in flags.items() if flag is not None}
