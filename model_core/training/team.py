"""Training under `torchrun`. Each process takes a share of every batch, so together they learn what one would."""

from typing import Any

import torch
from torch import Tensor, distributed

from model_core.arrays import Array


def own_share(batch: Array) -> Array:
    if not distributed.is_initialized() or len(batch) < distributed.get_world_size():
        return batch
    return batch[distributed.get_rank() :: distributed.get_world_size()]


def pooled(dense: list[Tensor], sparse: list[tuple[Tensor, Tensor]]) -> list[tuple[Tensor, Tensor]]:
    """Adds the other processes' gradients to `dense`, and returns the rows and values of `sparse` from them all."""
    if not distributed.is_initialized():
        return sparse
    total = torch.cat([gradient.flatten() for gradient in dense])
    distributed.all_reduce(total)
    for gradient, part in zip(dense, total.split([gradient.numel() for gradient in dense]), strict=True):
        gradient.copy_(part.view_as(gradient))
    # NCCL cannot reduce sparse tensors, and each process has another number of rows.
    everyones: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(everyones, [(rows.cpu(), values.cpu()) for rows, values in sparse])
    return [
        (
            torch.cat([own[at][0] for own in everyones]).to(total.device),
            torch.cat([own[at][1] for own in everyones]).to(total.device),
        )
        for at in range(len(sparse))
    ]
