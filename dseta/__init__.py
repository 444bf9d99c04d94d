"""A travel-time service that keeps learning."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dseta.model_core.errors import DsetaError as DsetaError
    from dseta.model_core.errors import FormatError as FormatError
    from dseta.model_core.errors import InputError as InputError
    from dseta.model_core.errors import QueryError as QueryError
    from dseta.serving.answers import Answer as Answer
    from dseta.serving.answers import Matrix as Matrix
    from dseta.serving.answers import Refusal as Refusal
    from dseta.serving.kafka import BrokerError as BrokerError
    from dseta.serving.predictor import NotReadyError as NotReadyError
    from dseta.serving.predictor import Predictor as Predictor
    from dseta.serving.predictor import load as load
    from dseta.serving.settings import KafkaSettings as KafkaSettings
    from dseta.serving.subscriber import LivePredictor as LivePredictor
    from dseta.serving.subscriber import Subscriber as Subscriber
else:
    # Imported on first use, since numba and polars take a second.
    _EXPORTS = {
        "dseta.model_core.errors": ["DsetaError", "FormatError", "InputError", "QueryError"],
        "dseta.serving.answers": ["Answer", "Matrix", "Refusal"],
        "dseta.serving.kafka": ["BrokerError"],
        "dseta.serving.predictor": ["NotReadyError", "Predictor", "load"],
        "dseta.serving.settings": ["KafkaSettings"],
        "dseta.serving.subscriber": ["LivePredictor", "Subscriber"],
    }
    __all__ = [name for names in _EXPORTS.values() for name in names]

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'dseta' has no attribute {name!r}")

    def __dir__():
        return __all__
