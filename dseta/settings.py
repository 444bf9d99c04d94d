"""All settings as one validated object: flags win over `DSETA_*` variables, and those over the TOML file."""

import tomllib
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict, SettingsError, TomlConfigSettingsSource

from model_core.errors import InputError
from model_core.layout import LayoutSettings
from model_core.settings import LearningSettings
from serving.settings import HttpSettings, KafkaSettings
from streams.settings import StreamSettings


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DSETA_", env_nested_delimiter="__", extra="forbid", frozen=True)

    city: str = Field("city", pattern=r"^[A-Za-z0-9._-]{1,200}$")
    timezone: ZoneInfo | None = None
    brokers: str | None = None
    kafka: KafkaSettings = KafkaSettings()
    http: HttpSettings = HttpSettings()
    stream: StreamSettings = StreamSettings()
    layout: LayoutSettings = LayoutSettings()
    learning: LearningSettings = LearningSettings()

    @property
    def zone(self) -> ZoneInfo:
        if self.timezone is None:
            raise InputError("give the city's time zone with --timezone, such as Europe/Lisbon")
        return self.timezone


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """A section's flags come as a dict, as in `http={"port": port}`. A flag that is None was not given."""

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> Any:
            return sources["init_settings"], sources["env_settings"], TomlConfigSettingsSource(settings_cls, config)

    try:
        return Layered(**_given(flags))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{config}: {error}") from None
    except SettingsError as error:
        raise InputError(str(error)) from None
    except ValidationError as error:
        faults = (f"setting {'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
        raise InputError("; ".join(faults)) from None


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: _given(flag) if isinstance(flag, dict) else flag for name, flag in flags.items() if flag is not None}
