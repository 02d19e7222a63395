"""PyTorch's operators in CUDA graphs."""

import copy

import pytest
import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, scaled_dot_product_attention
from torch.testing import assert_close


def test_operators_run_at_each_replay_and_not_during_the_capture() -> None:
    counter = torch.zeros(4, device="cuda")
    step = torch.tensor(1.0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        counter += step
        result = (counter * torch.arange(4, device="cuda")).cumsum(0)
    step += 100
    assert counter.tolist() == [0] * 4
    for count in (1, 2):
        graph.replay()
        assert result.tolist() == [0, count, 3 * count, 6 * count]


def test_a_captured_training_step_matches_an_eager_one() -> None:
    eager = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16), nn.GELU()).cuda()
    captured = copy.deepcopy(eager)
    optimisers = {
        it: torch.optim.Adam(it.parameters(), capturable=True) for it in (eager, captured)
    }
    batch = torch.randn(2, 2, 8, 16, device="cuda")

    def train(model: nn.Module) -> None:
        optimisers[model].zero_grad()
        hidden = model(batch)
        scaled_dot_product_attention(hidden, hidden, hidden).square().mean().backward()
        optimisers[model].step()

    # This is the warm-up that PyTorch's manual gives.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        train(captured)
    torch.cuda.current_stream().wait_stream(side)
    train(eager)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train(captured)
    for _ in range(3):
        batch.normal_()
        graph.replay()
        train(eager)
    assert_close(captured.state_dict(), eager.state_dict())


def test_each_replay_draws_the_next_random_numbers() -> None:
    def draw() -> Tensor:
        return dropout(torch.rand(100, device="cuda"))

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = draw()
    torch.manual_seed(1)
    expected = [draw(), draw()]
    torch.manual_seed(1)
    for values in expected:
        graph.replay()
        assert_close(drawn, values)


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graphs_memory_is_freed_with_the_last_graph() -> None:
    for _ in range(3):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            assert torch.empty(10 << 30, dtype=torch.uint8, device="cuda").data_ptr()
        graph.reset()
