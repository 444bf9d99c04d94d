"""Making, copying and saving models. Saved weights open on any later version of the network."""

import copy
from collections.abc import Mapping

import torch

from dseta.model_core.arrays import Array
from dseta.model_core.models.base import LinkSum, Model
from dseta.model_core.models.dagrn import Dagrn, PublishedDagrn
from dseta.model_core.models.layers import Embedding
from dseta.model_core.models.wide_deep import WideDeep
from dseta.model_core.roads.network import Network

KINDS: dict[str, type[Model]] = {kind.kind: kind for kind in (LinkSum, Dagrn, PublishedDagrn, WideDeep)}


def new_model(kind: str, network: Network, seed: int = 0) -> Model:
    return KINDS[kind](network, torch.Generator().manual_seed(seed)).eval()


def clone(model: Model) -> Model:
    return with_weights(new_model(model.kind, model.network), weights_of(model))


def fork(model: Model) -> Model:
    """A copy with a deep module of its own. The rest is shared, and so must not be trained."""
    forked = copy.copy(model)
    forked._modules = {**model._modules, "deep": copy.deepcopy(model.deep, {id(model.network): model.network})}
    return forked


def weights_of(model: Model, since: Model | None = None) -> dict[str, Array]:
    """All that was learned, or only what differs from `since`. Of a table, that is the rows that were touched."""
    arrays = {}
    for name, weight in model.named_parameters():
        before = None if since is None else since.get_parameter(name)
        if weight is before:
            continue
        owner, values = model.get_submodule(name.rpartition(".")[0]), weight.detach()
        if isinstance(owner, Embedding):
            rows = (values != (0 if before is None else before)).any(1).nonzero()[:, 0]
            arrays[f"{name}.keys"], values = owner.keys_of(rows), values[rows]
        arrays[name] = values.numpy()
    return arrays


@torch.no_grad()
def with_weights(model: Model, arrays: Mapping[str, Array]) -> Model:
    """Write what `weights_of` gave into `model`."""
    for name in arrays:
        owner = model.get_submodule(name.rpartition(".")[0]) if not name.endswith(".keys") else None
        if isinstance(owner, Embedding):
            owner.write(arrays[f"{name}.keys"], torch.from_numpy(arrays[name]))
        elif owner is not None:
            model.get_parameter(name).copy_(torch.from_numpy(arrays[name]))
    return model
