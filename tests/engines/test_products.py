import pytest
import torch

from rltrack.engines.torch_internals import record_pure


@pytest.mark.parametrize("scales", [{}, {"beta": 2, "alpha": 3}])
@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(32, 1, 8), (32, 8, 3), (16, 8, 15), (3, 8, 32), (32, 8, 1)]
)
def test_a_rewritten_product_is_the_same_product(rows, inner, columns, scales):
    def layer(bias, left, right):
        return torch.addmm(bias, left, right, **scales).view(-1)

    generator = torch.Generator().manual_seed(0)
    shapes = [(columns,), (rows, inner), (inner, columns)]
    arguments = [torch.randn(shape, generator=generator) for shape in shapes]
    graph = record_pure(layer, arguments, decompose=True)
    torch.testing.assert_close(graph(*arguments), layer(*arguments))
    assert ("addmm" in graph.code) == bool(scales)
