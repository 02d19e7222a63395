"""What the checker finds in programs that use PyTorch, and what it must not."""

import contextlib
import re

import pytest
from nested_pytest import Run, run_pytest

PROGRAMS = """
import pytest, torch, triton, triton.language as tl
from torch.cuda import Stream, current_stream, stream

@triton.jit
def double(source, target, COUNT: tl.constexpr):
    i = tl.arange(0, COUNT)
    tl.store(target + i, 2 * tl.load(source + i))

def ones(*shape):
    made = torch.ones(*shape, device="cuda")
    torch.cuda.synchronize()
    return made

def test_overrun_into_the_next_tensor():
    source, neighbour, target = ones(128), ones(128), ones(256)
    double[(1,)](source, target, 256)

def test_overrun_with_pinned_memory_and_events_alive():
    pinned, event, graph = torch.ones(3).pin_memory(), torch.cuda.Event(), torch.cuda.CUDAGraph()
    source = pinned.cuda(non_blocking=True)
    source.record_stream(Stream())
    with torch.cuda.graph(graph):
        source + 1
    event.record()
    double[(1,)](source, source, 4)
    with pytest.raises(torch.AcceleratorError, match="illegal memory access"):
        source + 1
    del pinned, event, source, graph

def test_operator_does_not_wait_for_an_operator():
    values = ones(4)
    with stream(Stream()):
        doubled = values * 2
    doubled.neg()

def test_an_operator_between_two_kernels_does_not_order_them():
    source, middle, target = ones(4), ones(4), ones(4)
    double[(1,)](source, middle, 4)
    middle.sum()
    with stream(Stream()):
        double[(1,)](middle, target, 4)

def test_columns_overlap():
    table = ones(4, 4)
    with stream(Stream()):
        table[:, :2].neg_()
    table[:, 1:].abs()

def test_replay_does_not_wait():
    values, graph = ones(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.exp()
    with stream(Stream()):
        graph.replay()
    values.sqrt_()

def test_record_stream_is_forgotten():
    values = ones(4)
    with stream(Stream()):
        values.sin()
    del values
    ones(4)

def test_graph_outlives_its_input():
    values, graph = ones(4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values.cos()
    del values
    ones(4)
    graph.replay()

def test_pinned_memory_is_refilled_early():
    pinned = torch.ones(4096).pin_memory()
    uploaded = pinned.cuda(non_blocking=True)
    uploaded.sum()
    pinned.zero_()

def test_half_is_never_written():
    source = torch.empty(8, device="cuda")
    source[::2].fill_(1)
    double[(1,)](source, ones(8), 8)

def test_correct_all_is_written():
    source = torch.empty(8, device="cuda")
    source[::2].fill_(1)
    source[1::2].fill_(1)
    double[(1,)](source, ones(8), 8)

def test_correct_columns_interleave():
    table = ones(4, 4)
    with stream(Stream()):
        table[:, ::2].neg_()
    table[:, 1::2].neg_()

def test_correct_wait():
    values, side = ones(4), Stream()
    with stream(side):
        doubled = values * 2
    current_stream().wait_stream(side)
    assert doubled.tolist() == [2] * 4

def test_correct_wait_for_a_length():
    values = ones(4).neg()
    values.nonzero()
    with stream(Stream()):
        assert values.sum() == -4

def test_correct_record_stream():
    values, side = ones(4), Stream()
    with stream(side):
        values.sin()
    values.record_stream(side)
    del values
    ones(4)

def test_correct_backward_across_streams():
    weight, side = ones(4).requires_grad_(), Stream()
    for _ in range(3):
        hidden = weight * 2
        side.wait_stream(current_stream())
        with stream(side):
            hidden = hidden + 1
        current_stream().wait_stream(side)
        (hidden * 3).sum().backward()
    assert weight.grad.tolist() == [18] * 4

def test_correct_uploads_from_pinned_memory():
    total = ones(4096)
    for step in range(20):
        total += torch.full((4096,), step).pin_memory().cuda(non_blocking=True)
    assert total.unique().tolist() == [191]

def test_correct_two_devices():
    table = torch.arange(6.0, device="cuda:0").view(2, 3).requires_grad_()
    moved = table.T.to("cuda:1", torch.float16, memory_format=torch.contiguous_format)
    moved.square().sum().backward()
    assert table.grad.tolist() == [[0, 2, 4], [6, 8, 10]]
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        table.T + moved

def test_correct_bad_index_in_a_graph_is_an_error():
    values, index, graph = ones(4), ones(1).long(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        values[index]
    index += 9
    with pytest.raises(torch.AcceleratorError, match="assert") as caught:
        graph.replay()
    assert "index 10 is out of bounds" in str(caught.value.__cause__)
"""

FINDINGS = {
    "overrun_into_the_next_tensor": r"out-of-bounds: .* offset 512 of an allocation \(512 bytes",
    "overrun_with_pinned_memory_and_events_alive": r"out-of-bounds: .* offset 12 of",
    "operator_does_not_wait_for_an_operator": "stream-race: .*`aten::neg`.* reads .*`aten::mul`",
    "an_operator_between_two_kernels_does_not_order_them": "stream-race: .*`double`.*`double`",
    "columns_overlap": r"stream-race: .*`aten::abs`.* reads bytes 4\.\.8 .*`aten::neg_`",
    "replay_does_not_wait": "stream-race: .*`aten::sqrt_`.* writes .*`aten::exp`",
    "record_stream_is_forgotten": "use-after-free: .* frees .*`aten::sin`",
    "graph_outlives_its_input": r"use-after-free: .* tensor \(16 bytes",
    "pinned_memory_is_refilled_early": "stream-race: the host writes",
    "half_is_never_written": "uninitialised",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory: pytest.TempPathFactory) -> Run:
    folder = tmp_path_factory.mktemp("findings")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("ANYWARP_CHECK", "all")
        monkeypatch.setenv("ANYWARP_CPU_DEVICES", "2")
        monkeypatch.setenv("TRITON_CACHE_DIR", str(folder))
        return run_pytest(PROGRAMS)


@pytest.mark.parametrize("name", FINDINGS)
def test_a_bug_is_found(run: Run, name: str) -> None:
    assert re.search(FINDINGS[name], run.failed.get(name, "")), run.output


@pytest.mark.parametrize("name", re.findall(r"def test_(correct_\w+)", PROGRAMS))
def test_a_correct_program_has_no_finding(run: Run, name: str) -> None:
    assert name in run.passed, run.failed.get(name)
