"""`torch.compile`, whose Triton kernels run in the vm between PyTorch's own operators."""

from collections.abc import Iterator

import pytest
import torch
from torch import Tensor
from torch.nn.functional import conv2d, layer_norm, scaled_dot_product_attention
from torch.testing import assert_close


@pytest.fixture(scope="module", autouse=True)
def compiler(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        monkeypatch.setattr("torch._inductor.config.compile_threads", 1)
        yield


def model(images: Tensor, filters: Tensor) -> Tensor:
    tokens = conv2d(images, filters).flatten(2).mT[:, None].contiguous()
    attended = scaled_dot_product_attention(tokens, tokens, tokens, is_causal=True)
    return layer_norm(attended, [16]).sin()


def test_a_compiled_model_and_its_gradients_match_the_cpu() -> None:
    torch.manual_seed(0)
    images, filters = torch.randn(2, 8, 6, 6), (torch.randn(16, 8, 3, 3) / 8).requires_grad_()
    found = torch.compile(model, fullgraph=True)(images.cuda(), filters.cuda()).cpu()
    expected = model(images, filters)
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(it.sum(), filters) for it in (found, expected)]
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_the_mode_that_uses_graphs_gives_fresh_random_numbers() -> None:
    noisy = torch.compile(lambda values: values + torch.rand_like(values), mode="reduce-overhead")
    values = torch.arange(1000.0, device="cuda")
    noises = torch.stack([noisy(values) - values for _ in range(4)])
    assert_close(noises.mean(1).cpu(), torch.full([4], 0.5), atol=0.05, rtol=0)
    assert len(noises.unique(dim=0)) == 4


def test_operators_in_a_graph_break_are_not_compiled() -> None:
    graphs: list[object] = []

    def record(graph: object, inputs: object) -> object:
        graphs.append(graph)
        return graph

    def with_a_break(values: Tensor) -> Tensor:
        return (values + 1).nonzero() * 2

    found = torch.compile(with_a_break, backend=record)(torch.ones(3, device="cuda"))
    assert found.tolist() == [[0], [2], [4]]
    assert len(graphs) == 2
