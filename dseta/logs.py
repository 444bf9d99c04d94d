"""How the commands log."""

import logging
from typing import Literal

from pythonjsonlogger.orjson import OrjsonFormatter

from dseta.model_core.settings import Section

_handler = logging.StreamHandler()
_FORMATS = {
    "text": logging.Formatter("%(asctime)s %(levelname)s %(name)s: %(message)s"),
    "json": OrjsonFormatter(
        ["levelname", "name", "message"], rename_fields={"levelname": "level", "name": "logger"}, timestamp="time"
    ),
}


class LogSettings(Section):
    format: Literal["text", "json"] = "text"  # `json` gives one object a line, with time, level, logger and message
    level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"  # the least that is logged, to standard error


def set_up_logging(settings: LogSettings) -> None:
    _handler.setFormatter(_FORMATS[settings.format])
    logging.basicConfig(handlers=[_handler])
    logging.root.setLevel(settings.level)
    logging.captureWarnings(True)


def logging_json() -> bool:
    return _handler.formatter is _FORMATS["json"]
