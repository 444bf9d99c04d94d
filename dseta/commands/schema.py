"""`dseta schema`"""

import json
from typing import Literal

from dseta.options import Config


def schema(topic: Literal["trips", "traffic", "gps", "rejected", "alerts"], config: Config = None) -> None:
    """Print the JSON Schema of a topic's messages."""
    from dseta.model_core.validation.schemas import topic_schema
    from dseta.settings import load_settings

    print(json.dumps(topic_schema(topic, load_settings(config).layout.own), indent=2))
