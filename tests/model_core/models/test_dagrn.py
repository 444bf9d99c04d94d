from dataclasses import replace

import numpy as np
import pytest
import torch

from dseta.model_core.models.graph_network import neighbourhood
from dseta.model_core.models.recurrence import BiGru
from dseta.model_core.models.weights import new_model
from dseta.model_core.roads.line_graph import line_graph
from dseta.model_core.traffic.inputs import Inputs
from dseta.model_core.training import thin_training
from dseta.model_core.training.tensors import on_torch


def test_the_ragged_gru_and_its_gradients_agree_with_torchs():
    ours = on_torch(BiGru(5, 4, np.random.default_rng(0)))
    theirs = torch.nn.GRU(5, 4, bias=False, bidirectional=True)
    ours.weight.requires_grad_()
    for way, suffix in enumerate(("", "_reverse")):
        getattr(theirs, f"weight_ih_l0{suffix}").data = ours.inputs.weight.data.chunk(2, 1)[way].T.clone()
        getattr(theirs, f"weight_hh_l0{suffix}").data = ours.weight.data[way].T.clone()
    x = torch.randn(11, 5, generator=torch.Generator().manual_seed(1), requires_grad=True)
    states, last = ours(x, np.array([0, 7, 8, 11]))
    expected = [theirs(route) for route in x.split([7, 1, 3])]
    expected_states = torch.cat([each for each, _ in expected])
    assert torch.allclose(states, expected_states, atol=1e-3)
    assert torch.allclose(last, torch.stack([each.flatten() for _, each in expected]), atol=1e-3)
    of_x, of_weight = torch.autograd.grad(states.square().sum(), [x, ours.weight])
    their_x, their_weight = torch.autograd.grad(expected_states.square().sum(), [x, theirs.weight_hh_l0])
    assert torch.allclose(of_x, their_x, atol=1e-3)
    assert torch.allclose(of_weight[0].T, their_weight, atol=1e-3)


def test_a_links_embedding_needs_only_its_neighbourhood(context):
    graph, links = new_model("dagrn", context.network).graph, np.arange(len(context.network), dtype=np.int32)
    assert np.allclose(graph(links[[40, 7, 40]]), graph(links)[[40, 7, 40]], atol=1e-6)
    assert len(neighbourhood(graph.graph, np.array([40]), graph.steps)[0]) < len(links) / 4


def test_nothing_is_heard_through_a_banned_move(context):
    graph = line_graph(context.network)
    moves = np.flatnonzero(graph.source == 40)
    masked = replace(graph, allowed=np.arange(len(graph)) != moves[0])
    assert set(neighbourhood(masked, np.array([40]), 1)[0]) == {40, *graph.target[moves[1:]]}


def test_it_starts_as_the_link_time_sum_and_film_as_the_identity(context):
    model, inputs, links = (
        new_model("dagrn", context.network),
        Inputs.of(context.holdout(500)),
        np.arange(48.0).reshape(3, 16),
    )
    assert np.array_equal(model.modulate(links, np.ones((1, 32)), np.zeros(3, int)), links)
    summed = new_model("link-sum", context.network).answer(inputs, context.calendar)
    assert model.answer(inputs, context.calendar)[:, 0] == pytest.approx(
        summed[:, 0] + inputs.of_routes[:, 1], abs=1e-4
    )


def test_rare_strata_are_drawn_more_often_and_weighted_back():
    strata, random = np.repeat([0, 1], [900, 100]), np.random.default_rng(0)
    copies = thin_training.expected_copies(strata)
    drawn = np.concatenate([thin_training.draw(copies, random) for _ in range(50)])
    assert strata[drawn].mean() > 0.15
    assert np.average(strata[drawn], weights=1 / copies[drawn]) == pytest.approx(0.1, abs=0.003)


def test_batches_share_out_the_routes_by_length():
    random = np.random.default_rng(0)
    links = np.exp(random.uniform(1, 7, 640)).astype(int)
    batches = list(thin_training.like_batches(np.arange(640), links, random))
    assert sorted(np.concatenate(batches)) == list(range(640))
    assert max(np.log(links[rows]).std() for rows in batches) < np.log(links).std() / 3
