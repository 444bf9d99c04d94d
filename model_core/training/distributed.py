"""Training under `torchrun`. Each process takes a share of every batch, so together they learn what one would."""

import torch
from torch import Tensor, distributed

from dseta.model_core.arrays import Array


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
    # NCCL cannot reduce sparse tensors, and each process has another number of rows. Rows of zeros change nothing.
    most = torch.tensor([len(rows) for rows, _ in sparse], device=total.device)
    distributed.all_reduce(most, distributed.ReduceOp.MAX)
    return [
        (_gathered(rows, count), _gathered(values, count))
        for (rows, values), count in zip(sparse, most.tolist(), strict=True)
    ]


def _gathered(own: Tensor, count: int) -> Tensor:
    padded = torch.cat([own, own.new_zeros(count - len(own), *own.shape[1:])])
    everyones = padded.new_empty(distributed.get_world_size(), *padded.shape)
    distributed.all_gather(list(everyones), padded)
    return everyones.flatten(0, 1)
