"""Each kernel against its definition, which is what a GPU runs."""

import pytest
import torch
from torch.testing import assert_close

from dseta.model_core.models import operators
from dseta.model_core.training import tensors

sizes = pytest.mark.parametrize("count", [1, 7, 128, 389])


@pytest.fixture
def agree(monkeypatch):
    def check(run):
        monkeypatch.setattr(operators, "FEW", 0)
        found = run(torch.Generator().manual_seed(0))
        monkeypatch.setattr(tensors, "has_kernel", lambda _: False)
        assert_close(found, run(torch.Generator().manual_seed(0)), rtol=1e-4, atol=1e-3)

    return check


def with_gradients(output, inputs, random):
    gradients = torch.autograd.grad(output, inputs, torch.randn(output.shape, generator=random))
    return [output, *(gradient.to_dense() for gradient in gradients)]


@sizes
def test_sums_of_runs(agree, count):
    def run(random):
        offsets = torch.cat([torch.tensor([0]), torch.randint(1, 40, [count], generator=random).cumsum(0)])
        values = torch.randn(offsets[-1], 3, generator=random, requires_grad=True)
        weights = torch.rand(offsets[-1], generator=random)
        return with_gradients(operators.run_sums(values, weights, offsets.numpy()), [values], random)

    agree(run)


@sizes
@pytest.mark.parametrize("width", [1, 8])
def test_sums_of_bags(agree, count, width):
    @torch.no_grad()
    def run(random):
        table, rows = torch.randn(50, width, generator=random), torch.randint(50, [3 * count], generator=random)
        weights, offsets = torch.rand(3 * count, generator=random), torch.arange(0, 3 * count + 1, 3)
        return operators.bag_sums(table, rows.numpy(), weights, offsets.numpy())

    agree(run)


@sizes
@pytest.mark.parametrize("width", [1, 4])
def test_a_table_is_read_and_moved_by_rows_that_repeat(agree, count, width):
    def run(random):
        table, squares = torch.randn(50, width, generator=random, requires_grad=True), torch.full([50], 2.0)
        rows = torch.randint(50, [count], generator=random, dtype=torch.int32)
        read = [operators.look_up(table, rows.numpy()), operators.look_up(table, rows[:, None].repeat(1, 3).numpy())]
        tensors.adagrad(table.data, squares, rows.long(), torch.randn(count, width, generator=random), 0.3)
        return [*read, table, squares]

    agree(run)
