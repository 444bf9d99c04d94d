"""A tree of layers whose weights are numpy arrays, so that a worker needs no torch."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from dseta.model_core.arrays import Floats


class Module:
    """Its layers are those of its attributes that are modules themselves."""

    learned: ClassVar[tuple[str, ...]] = ()  # the attributes that training moves

    def modules(self, path: str = "") -> Iterator[tuple[str, Module]]:
        """Itself and all below it, each with the start of its weights' names."""
        yield path, self
        for name, value in vars(self).items():
            if isinstance(value, Module):
                yield from value.modules(f"{path}{name}.")

    def layers[Layer: Module](self, kind: type[Layer]) -> list[Layer]:
        return [module for _, module in self.modules() if isinstance(module, kind)]

    def weights(self) -> dict[str, Floats]:
        return {path + name: getattr(module, name) for path, module in self.modules() for name in module.learned}

    def mapped(self, convert: Callable[[Floats], Any]) -> Self:
        """A copy of the tree with its floating-point arrays converted. The rest, indices too, is shared."""
        other = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, Module):
                setattr(other, name, value.mapped(convert))
            elif is_floating(value):
                setattr(other, name, convert(value))
        return other


def is_floating(value: object) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
