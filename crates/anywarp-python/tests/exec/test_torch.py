"""PyTorch's own operators on `cuda` tensors. The oracle is the same program on the CPU."""

import copy
import io
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import dropout, layer_norm, scaled_dot_product_attention
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.fixture(autouse=True)
def seed() -> None:
    torch.manual_seed(0)


def assert_same(found: object, expected: object, tolerance: float = 1e-4) -> None:
    options = {"check_device": False, "check_dtype": False}
    assert_close(found, expected, atol=tolerance, rtol=tolerance, **options)


class Last(nn.Module):  # type: ignore[misc]
    def forward(self, results: tuple[Tensor, ...]) -> Tensor:
        return results[0]


MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "convolution": (
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, groups=4), nn.MaxPool2d(2)
        ),
        (2, 3, 10, 10),
    ),
    "gru": (lambda: nn.Sequential(nn.GRU(4, 6, bidirectional=True), Last()), (5, 2, 4)),
    "lstm": (lambda: nn.Sequential(nn.LSTM(4, 6, num_layers=2), Last()), (5, 2, 4)),
    "rms_norm": (lambda: nn.Sequential(nn.Linear(4, 8), nn.RMSNorm(8)), (3, 4)),
    "transformer": (lambda: nn.TransformerEncoderLayer(16, 2, 32, dropout=0), (5, 2, 16)),
}


@pytest.mark.parametrize("name", MODELS)
def test_training_gives_the_cpus_weights_and_statistics(name: str) -> None:
    build, shape = MODELS[name]
    on_host, batch = build(), torch.randn(shape)
    on_device = copy.deepcopy(on_host).cuda()
    for model, device in ((on_host, "cpu"), (on_device, "cuda")):
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for _ in range(3):
            optimiser.zero_grad()
            model(batch.to(device)).sin().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimiser.step()
    assert all(it.grad.is_cuda for it in on_device.parameters())
    assert_same(on_device.state_dict(), on_host.state_dict())


def test_autocast_and_a_gradient_scaler_train_in_half_precision() -> None:
    model, batch = nn.Linear(8, 8).cuda(), torch.randn(16, 8, device="cuda")
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
    scaler = torch.amp.GradScaler(init_scale=2.0**20)
    losses = []
    for _ in range(20):
        optimiser.zero_grad()
        with torch.autocast("cuda"):
            logits = model(batch)
            loss = -logits.log_softmax(-1)[:, 0].mean()
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        losses.append(loss.item())
    assert (logits.dtype, loss.dtype) == (torch.float16, torch.float32)
    assert scaler.get_scale() < 2**20, "the first steps overflow"
    assert losses[-1] < losses[0] / 2


def test_the_cpus_autocast_and_a_default_device_leave_operators_alone() -> None:
    with torch.autocast("cpu"), torch.device("cuda"):
        product = torch.ones(2, 2) @ torch.ones(2, 2)
    assert (product.device.type, product.dtype) == ("cuda", torch.float32)


def test_a_norm_keeps_its_statistics_and_sums_in_float32() -> None:
    rows = torch.randn(4096, 8, device="cuda", dtype=torch.bfloat16)
    weight, bias = (rows.new_ones(8).requires_grad_() for _ in range(2))
    assert torch.native_layer_norm(rows, [8], weight, bias, 1e-5)[1].dtype == torch.float32
    layer_norm(rows, [8], weight, bias).sum().backward()
    assert bias.grad.tolist() == [4096] * 8


@pytest.mark.parametrize("layer", [nn.LogSigmoid(), nn.GLU()])
def test_an_activations_gradient_in_halves_is_rounded_once(layer: nn.Module) -> None:
    def gradient(rows: Tensor) -> Tensor:
        return torch.autograd.grad(layer(rows.requires_grad_()).sum(), rows)[0].cpu().half()

    rows = torch.randn(64, 64).half()
    assert (gradient(rows.cuda()) != gradient(rows.float())).float().mean() < 0.01


def test_a_log_softmax_of_halves_is_rounded_once() -> None:
    rows = torch.randn(64, 64).half()
    assert rows.cuda().log_softmax(-1).cpu().equal(rows.float().log_softmax(-1).half())


def test_threads_run_operators_on_streams_of_their_own() -> None:
    def work(start: int) -> int:
        with torch.cuda.stream(torch.cuda.Stream()):
            total = torch.full((100,), start, device="cuda")
            for _ in range(50):
                total = total + 1
            return int(total.sum())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [5000, 5100, 5200, 5300]


def test_views_share_memory_and_outputs_are_resized() -> None:
    table = torch.zeros(3, 4, device="cuda")
    table[:, 1::2] += torch.tensor([1, 2], device="cuda")
    assert table.tolist() == [[0, 1, 0, 2]] * 3
    for length in (0, 1, 20):
        out = torch.empty(length, device="cuda").resize_(0)
        assert torch.neg(table, out=out) is out
        assert_same(out, -table.cpu())
    with pytest.warns(UserWarning, match="resized"):
        assert_same(torch.neg(table, out=torch.empty(1, device="cuda")), -table.cpu())
    with pytest.raises(RuntimeError, match="single memory location"):
        table.view(-1)[1:].add_(table.view(-1)[:-1])


def test_a_cpu_tensor_is_refused_unless_it_is_a_number_or_an_index() -> None:
    values = torch.arange(4, device="cuda")
    with pytest.raises(RuntimeError, match="on the same device"):
        values + torch.arange(4)
    assert (values * torch.tensor(2))[torch.tensor([3, 1])].tolist() == [6, 2]


def test_tensors_print_and_are_saved() -> None:
    values = torch.tensor([1.5, -2.0], device="cuda", dtype=torch.float16)
    assert repr(values) == "tensor([ 1.5000, -2.0000], device='cuda:0', dtype=torch.float16)"
    file = io.BytesIO()
    torch.save(values, file)
    assert_close(torch.load(io.BytesIO(file.getvalue())), values)


def test_random_numbers_follow_their_generators_state() -> None:
    def draw(**options: Any) -> list[float]:
        return list(torch.rand(4, device="cuda", **options).tolist())

    host_state = torch.get_rng_state()
    first = draw()
    state = torch.cuda.get_rng_state()
    second = draw()
    assert first != second
    assert draw(generator=torch.Generator("cuda").manual_seed(0)) == first
    torch.cuda.set_rng_state(state)
    assert draw() == second
    assert torch.equal(torch.get_rng_state(), host_state)
    with pytest.raises(RuntimeError, match="device type for generator"):
        draw(generator=torch.Generator())


def test_a_checkpoint_repeats_its_dropout() -> None:
    ones = torch.ones(10_000, device="cuda", requires_grad=True)
    kept = checkpoint(lambda it: dropout(it, 0.25) * it.detach(), ones, use_reentrant=False)
    kept.sum().backward()
    assert_close(ones.grad, kept)
    assert kept.count_nonzero().item() == pytest.approx(7500, abs=200)


def attend(inputs: list[Tensor], **options: Any) -> list[Tensor]:
    """The output of attention, and then its inputs' gradients."""
    inputs = [it.detach().requires_grad_() for it in inputs]
    output = scaled_dot_product_attention(*inputs, **options)
    return [output, *torch.autograd.grad(output.sin().sum(), inputs)]


@pytest.mark.parametrize("backend", FUSED)
@pytest.mark.parametrize("is_causal", [False, True])
def test_each_back_end_of_attention_matches_the_cpu(backend: Any, is_causal: bool) -> None:
    heads = [4, 4, 4] if backend == SDPBackend.EFFICIENT_ATTENTION else [4, 2, 2]
    inputs = [torch.randn(2, count, 24, 16).half() for count in heads]
    options = {"is_causal": is_causal, "enable_gqa": True, "scale": 0.3}
    with sdpa_kernel(backend):
        found = attend([it.cuda() for it in inputs], **options)
    assert_same(found, attend([it.double() for it in inputs], **options), 5e-3)


def test_attention_takes_a_bias_and_values_of_another_width() -> None:
    inputs = [torch.randn(2, 2, *shape) for shape in ((5, 8), (7, 8), (7, 16), (5, 7))]
    with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
        found = attend([it.cuda() for it in inputs])
    assert_same(found, attend(inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_causal_mask_can_end_at_the_last_key(dtype: torch.dtype) -> None:
    inputs = [torch.randn(1, 2, length, 16).to(dtype) for length in (3, 8, 8)]
    found = attend([it.cuda() for it in inputs], attn_mask=causal_lower_right(3, 8))
    mask = torch.ones(3, 8, dtype=torch.bool).tril(5)
    assert_same(found, attend([it.double() for it in inputs], attn_mask=mask), 5e-3)


@pytest.mark.parametrize("backend", FUSED)
def test_attention_drops_the_same_weights_in_both_passes(backend: Any) -> None:
    query = torch.zeros(1, 1, 64, 64, device="cuda", dtype=torch.float16)
    identity = torch.eye(64).to(query)[None, None].requires_grad_()
    with sdpa_kernel(backend):
        weights = scaled_dot_product_attention(query, query, identity, dropout_p=0.5)
    weights.backward(identity.detach())
    assert weights.unique().tolist() == [0, 2 / 64]
    assert_close(identity.grad, weights.mT)


def test_sparse_gradients_train_an_embedding() -> None:
    on_host = nn.Embedding(10, 4, sparse=True)
    on_device = copy.deepcopy(on_host).cuda()
    for model in (on_host, on_device):
        optimisers = torch.optim.SparseAdam(model.parameters()), torch.optim.SGD(model.parameters())
        for optimiser in optimisers:
            model(torch.tensor([1, 7, 1], device=model.weight.device)).square().sum().backward()
            optimiser.step()
    assert_same(on_device.weight, on_host.weight)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_an_encoder_skips_padding_with_nested_tensors() -> None:
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model, batch = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 16)
    padding = torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = model(batch, src_key_padding_mask=padding)
        assert_same(model.cuda()(batch.cuda(), src_key_padding_mask=padding.cuda()), expected)


def test_an_operator_with_only_machine_code_says_so() -> None:
    weights = torch.zeros(8, 64, dtype=torch.uint8, device="cuda")
    with pytest.raises(NotImplementedError, match=r"int4pack.*only GPU machine code"):
        torch._convert_weight_to_int4pack(weights, 2)


def test_memory_is_counted_and_runs_out() -> None:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = torch.empty(1000, dtype=torch.uint8, device="cuda")
    torch.empty(1 << 20, dtype=torch.uint8, device="cuda")
    assert torch.cuda.memory_allocated() - before == 1024
    assert torch.cuda.max_memory_allocated() - before == 1024 + (1 << 20)
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(torch.OutOfMemoryError, match="ANYWARP_CPU_MEMORY"):
        kept.new_zeros(1 << 40)
    most = torch.cuda.mem_get_info()[0] * 2 // 3
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            assert kept.new_empty(most).data_ptr()


def test_the_profiler_records_the_hosts_side() -> None:
    with torch.profiler.profile() as profile:
        torch.ones(3, device="cuda").erf()
    assert "aten::erf" in {it.key for it in profile.key_averages()}


def test_a_list_of_tensors_may_span_devices() -> None:
    tensors = [torch.ones(2, device="cuda"), torch.zeros(1)]
    torch._foreach_add_(tensors, 1)
    assert [it.tolist() for it in tensors] == [[2, 2], [1]]


def test_dividing_an_integer_by_zero_is_no_error() -> None:
    values, divisors = torch.tensor([[7, 7], [0, 2]], device="cuda")
    assert torch.where(divisors != 0, values // divisors + values % divisors, 0).tolist() == [0, 4]
    assert (values / divisors).tolist() == (values.float() // divisors + 0.5).tolist()


def test_a_product_of_halves_can_be_float32() -> None:
    ones = torch.ones(1, 257, device="cuda", dtype=torch.bfloat16)
    assert torch.mm(ones, ones.T, out_dtype=torch.float32).item() == 257
    assert torch.addmm(ones[0, :1], ones, ones.T, torch.float32, beta=2).item() == 259
