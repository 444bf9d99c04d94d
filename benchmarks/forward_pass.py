"""The model as a team would serve it without dseta's worker: all of it on torch, for each route's own links."""

from functools import cache

import numpy as np
import torch

from dseta.model_core.models.base import LINKS_AT_ONCE
from dseta.model_core.models.batch import batches_of
from dseta.model_core.training.tensors import on_torch


@cache
def torch_model(snapshot):
    return on_torch(snapshot.release.model)


@torch.inference_mode()
def forward(snapshot, routes):
    """[routes, 3]: eta, p10 and p90, with no padding."""
    model, pieces = torch_model(snapshot), snapshot.inputs(routes).pieces(LINKS_AT_ONCE)
    batches = (batches_of(snapshot.network, snapshot.traffic.calendar, piece, model.features) for piece in pieces)
    output = np.concatenate([model(*map(on_torch, batch)).numpy() for batch in batches])
    return snapshot.calibration.seconds(output, routes.question)
