"""Making, copying and saving models. Saved weights open on any later version of the network, and of the inputs."""

import copy
import pkgutil
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from dseta.model_core.arrays import Array, Floats, Ints, by_name
from dseta.model_core.arrays.bundle import as_array
from dseta.model_core.arrays.kernels import kernel
from dseta.model_core.errors import FormatError
from dseta.model_core.events.fields import Features
from dseta.model_core.models.base import Model
from dseta.model_core.models.layers import Dense, Embedding, LinkEmbedding
from dseta.model_core.models.module import Module
from dseta.model_core.roads.network import Network
from dseta.model_core.roads.successors import Inheritance
from dseta.model_core.settings import KINDS

# Format 1 named no inputs. Its layers had these, and the parts of these, in the order that they still have.
_FORMAT_1 = """usual_pace usage feed_slowdown_now feed_slowdown feed_weight area_feed_slowdown trip_slowdown
area_trip_slowdown area_trip_weight link_length speed_limit lanes east north eastward northward winding exits entries
wave rest rest_wave weekday holiday driver_habit city_feed_slowdown_now city_feed_slowdown city_trip_slowdown_now
city_trip_slowdown driver_slowdown_now driver_slowdown city_trip_weight turns length density directness reach bending
junctions revisits gaps first_unused last_unused u_turning early_u_turn late_u_turn links rain_mm visibility_km
driver_id vehicle_type weather origin_block origin_area destination_block destination_area link_sum trait graph summary
road_class"""


def class_of(kind: str) -> type[Model]:
    if kind not in KINDS:
        raise FormatError(f"the model is of the kind {kind}, and this process knows {', '.join(KINDS)}")
    found: type[Model] = pkgutil.resolve_name(KINDS[kind])
    return found


def new_model(kind: str, network: Network, seed: int = 0, features: Features = ()) -> Model:
    return class_of(kind)(network, np.random.default_rng(seed), features)


def clone(model: Model, features: Features | None = None) -> Model:
    """Given other `features`, it still answers as `model` does: a new input starts at zero."""
    blank = new_model(model.kind, model.network, features=model.features if features is None else features)
    return with_weights(blank, weights_of(model))


def fork(model: Model) -> Model:
    """A copy with a deep module of its own. The rest is shared, and so must not be trained."""
    other = copy.copy(model)
    other.deep = model.deep.mapped(np.copy)
    return other


def header_of(model: Model) -> dict[str, Any]:
    return {"kind": model.kind, "features": msgspec.to_builtins(model.features)}


def model_of(header: Mapping[str, Any], arrays: Mapping[str, Array], network: Network) -> Model:
    """From what `header_of` and `weights_of` gave."""
    features = msgspec.convert(header.get("features", ()), Features)
    return with_weights(new_model(header["kind"], network, features=features), arrays)


def inherited(model: Model, known: int) -> Model:
    """For a model that was trained when the network had `known` links: gives weights to those that replaced some."""
    if known < len(model.network):
        gained = Inheritance.since(known, model.network)
        for table in model.layers(LinkEmbedding):
            table.write(gained.heirs, gained.mean(table.weight))
    return model


def weights_of(model: Model, since: Model | None = None) -> dict[str, Array]:
    """All that was learned, or only what differs from `since`. Of an embedding, that is the rows that were touched."""
    arrays, earlier = {}, since.weights() if since else {}
    for name, owner, weight in _owned(model):
        if weight is earlier.get(name):
            continue
        if isinstance(owner, Embedding):
            rows = _differing(weight, earlier[name] if since else np.zeros_like(weight))
            arrays[f"{name}.keys"], weight = owner.keys_of(rows), weight[rows]
        elif isinstance(owner, Dense) and owner.names and weight is owner.weight:
            arrays[f"{name}.inputs"] = as_array("\n".join(owner.names).encode())
        arrays[name] = weight
    return arrays


def with_weights(model: Model, arrays: Mapping[str, Array], part: str = "") -> Model:
    """Write what `weights_of` gave into `model`, or into the weights whose names start with `part`."""
    names = {name for name in model.weights() if name.startswith(part)}
    if odd := names ^ {name for name in arrays if not name.endswith((".keys", ".inputs"))}:
        raise FormatError(f"the {model.kind} model {'lacks' if min(odd) in names else 'has no use for'} {min(odd)}")
    for name, owner, weight in _owned(model, part):
        values = arrays[name]
        if isinstance(owner, Embedding) and f"{name}.keys" in arrays:
            owner.write(arrays[f"{name}.keys"], values)
            continue
        if isinstance(owner, Dense) and owner.names and weight is owner.weight:
            saved = _names(arrays.get(f"{name}.inputs"), owner.names)
            values = by_name(values.T, saved, owner.names).T if len(saved) == len(values) else values[:0]
        if values.shape != weight.shape:
            raise FormatError(f"the {model.kind} model's {name} is misshapen")
        weight[:] = values
    return model


def _owned(model: Model, part: str = "") -> list[tuple[str, Module, Array]]:
    """Each weight's name, its layer and itself."""
    layers = ((path, layer) for path, layer in model.modules() if path.startswith(part))
    return [(path + name, layer, getattr(layer, name)) for path, layer in layers for name in layer.learned]


def _names(saved: Array | None, present: list[str]) -> list[str]:
    if saved is None:
        return [name for name in present if name.partition("/")[0] in _FORMAT_1.split()]
    return saved.tobytes().decode().split("\n")


@kernel
def _differing(table: Floats, other: Floats) -> Ints:
    """The rows that do."""
    assert table.shape == other.shape
    differs = np.zeros(len(table), np.bool_)
    for row, column in np.ndindex(table.shape):
        differs[row] |= table[row, column] != other[row, column]
    return np.flatnonzero(differs)
