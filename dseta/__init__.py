"""A travel-time service that keeps learning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from model_core.errors import DsetaError as DsetaError
    from model_core.errors import FormatError as FormatError
    from model_core.errors import InputError as InputError
    from model_core.queries import QueryError as QueryError
    from serving.answers import Answer as Answer
    from serving.answers import Refusal as Refusal
    from serving.kafka import BrokerError as BrokerError
    from serving.predictor import NotReadyError as NotReadyError
    from serving.predictor import Predictor as Predictor
    from serving.predictor import load as load
    from serving.settings import KafkaSettings as KafkaSettings
    from serving.subscriber import Subscriber as Subscriber
else:
    # Imported on first use, since torch takes seconds.
    _EXPORTS = {
        "model_core.errors": ["DsetaError", "FormatError", "InputError"],
        "model_core.queries": ["QueryError"],
        "serving.answers": ["Answer", "Refusal"],
        "serving.kafka": ["BrokerError"],
        "serving.predictor": ["NotReadyError", "Predictor", "load"],
        "serving.settings": ["KafkaSettings"],
        "serving.subscriber": ["Subscriber"],
    }
    __all__ = [name for names in _EXPORTS.values() for name in names]

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'dseta' has no attribute {name!r}")

    def __dir__():
        return __all__
