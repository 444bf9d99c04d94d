"""Named groups of arrays with a JSON header, as safetensors: the encoding of every stored or published model."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import orjson
import safetensors.numpy

from dseta.model_core.arrays import Array
from dseta.model_core.errors import FormatError

FORMAT = 2  # 1 named no inputs

Groups = Mapping[str, dict[str, Array]]


def pack(header: Mapping[str, Any], groups: Mapping[str, Mapping[str, Array]]) -> bytes:
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(array) for group in groups for name, array in groups[group].items()
    }
    return safetensors.numpy.save({"header": as_array(orjson.dumps({"format": FORMAT, **header})), **arrays})


def unpack(payload: bytes) -> tuple[dict[str, Any], Groups]:
    """A group that is absent is empty."""
    try:
        arrays = safetensors.numpy.load(payload)
        header = orjson.loads(arrays.pop("header").tobytes())
        found = header["format"]
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise FormatError(f"not a dseta model, or a damaged one ({error})") from None
    if found not in range(1, FORMAT + 1):
        raise FormatError(f"the model is in format {found}, and this version of dseta reads up to {FORMAT}")
    groups: dict[str, dict[str, Array]] = defaultdict(dict)
    for path, array in arrays.items():
        group, _, name = path.partition("/")
        groups[group][name] = array
    return header, groups


def as_array(data: bytes) -> Array:
    return np.frombuffer(data, np.uint8)
