"""Transfers on the current stream give what PyTorch's indexing gives."""

import doctest

import pytest
import torch
from tensors import PLACES, SHAPE, assert_same, place, random, rearrange, zeros

from anywarp import Device, kv

BYTES = torch.arange(4096).to(torch.uint8)


@pytest.mark.parametrize("src_place", PLACES)
@pytest.mark.parametrize("dst_place", PLACES)
def test_blocks_change_layout_between_any_places(
    device: Device, src_place: str, dst_place: str
) -> None:
    pool = place(random("LBTHPD", 10), device, src_place)
    out = place(zeros("BHLPTD", 3), device, dst_place)
    src = kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, pool)
    kv.copy(src.blocks([7, 2, 7]), kv.Cache(kv.Layout.UNIVERSAL, SHAPE, out))
    assert_same(out, rearrange(pool[:, [7, 2, 7]], "LBTHPD", "BHLPTD"))


def test_a_selection_changes_block_size_and_rank(device: Device) -> None:
    pool = random("LPBTHD", 6)
    layers = [place(layer, device) for layer in pool]
    shard = SHAPE.replace(layers=2, heads=2, block_size=11)
    out = place(zeros("LPBTHD", 1, shard), device)
    src = kv.Cache(kv.Layout.FLASH_ATTENTION_NHD, SHAPE, layers).blocks(torch.tensor([5, 1]))
    src = src.tokens(range(3, 14)).layers(range(1, 3)).heads(kv.rank_heads(4, 2, 1))
    kv.copy(src, kv.Cache(kv.Layout("LPBTHD"), shard, out))
    assert_same(out[:, :, 0], pool[1:, :, [5, 1]].flatten(2, 3)[:, :, 3:14, 2:])


@pytest.mark.parametrize("where", ["device", "pageable"])
@pytest.mark.parametrize("slot_type", [torch.int32, torch.int64])
def test_slots_scatter_tokens(device: Device, where: str, slot_type: torch.dtype) -> None:
    tokens = place(random("LPTHD", 1, SHAPE.replace(block_size=3)), device, where)
    pool = place(zeros("LPBTHD", 4), device, where)
    slots = place(torch.tensor([30, -1, 9], dtype=slot_type), device, where)
    kv.copy(kv.Cache.from_axes("LPTHD", tokens), kv.Cache.from_axes("LPBTHD", pool).slots(slots))
    expected = zeros("LPBTHD", 4)
    expected.flatten(2, 3)[:, :, [30, 9]] = tokens.cpu()[:, :, [0, 2]]
    assert_same(pool, expected)


@pytest.mark.parametrize("where", ["device", "pageable"])
@pytest.mark.parametrize("fp8", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_converts_as_pytorch_does(device: Device, where: str, fp8: torch.dtype) -> None:
    values = random("BLPHTD", 2)
    scales = torch.linspace(0.5, 2, 6).view(3, 2)
    narrow = place(torch.zeros_like(values).to(fp8), device, where)
    cache = kv.Cache.from_axes("BLPHTD", narrow).scales(place(scales, device, where))
    kv.copy(kv.Cache.from_axes("BLPHTD", place(values, device, where)), cache)
    assert_same(narrow, (values.float() / scales[..., None, None, None]).to(fp8))


def test_views_of_any_strides_need_no_layout(device: Device) -> None:
    padded = place(random("BLHTPD", 5), device)
    views = [(layer[:, :, :6, 0], layer[:, :, :6, 1]) for layer in padded.unbind(1)]
    out = place(zeros("BLPHTD", 5, SHAPE.replace(block_size=6)), device)
    kv.copy(kv.Cache.from_axes("LPBHTD", views), kv.Cache.from_axes("BLPHTD", out))
    assert_same(out, rearrange(padded[:, :, :, :6], "BLHTPD", "BLPHTD"))

    # The views interleave, and may be written too.
    untouched = padded[:, :, :, 6:].clone()
    kv.copy(kv.Cache.from_axes("BLPHTD", out.zero_()), kv.Cache.from_axes("LPBHTD", views))
    assert not padded[:, :, :, :6].any()
    assert_same(padded[:, :, :, 6:], untouched)


def test_explicit_strides_describe_padded_pages(device: Device) -> None:
    pages = place(BYTES.view(16, 256), device)
    shape = kv.Shape(layers=1, parts=1, heads=1, block_size=1, head_dim=200, dtype="uint8")
    layout = kv.Layout.strided(kv.Strides(block=256, dim=1))
    out = place(torch.zeros(2, 200, dtype=torch.uint8), device)
    src = kv.Cache(layout, shape, pages[:, :200], block_count=16)
    kv.copy(src.blocks([15, 3]), kv.Cache(kv.Layout("BD"), shape, out))
    assert_same(out, pages[[15, 3], :200])


def test_a_page_format_keeps_scales_with_their_tokens(device: Device) -> None:
    shape = kv.Shape(layers=1, parts=1, heads=1, block_size=4, head_dim=132, dtype="uint8")
    page = BYTES[: 4 * 132]
    rows = place(torch.zeros(4, 132, dtype=torch.uint8), device)
    paged = kv.Layout.MLA.with_format(kv.PageFormat.SPARSE_INDEXER)
    in_rows = kv.Layout.MLA.with_format(kv.PageFormat.scales_in_rows(4))
    kv.copy(kv.Cache(paged, shape, place(page, device)), kv.Cache(in_rows, shape, rows))
    assert_same(rows, torch.cat([page[:512].view(4, 128), page[512:].view(4, 4)], dim=1))


@pytest.mark.parametrize("where", PLACES)
def test_blocks_are_copied_within_a_cache(device: Device, where: str) -> None:
    expected = random("LBTHPD", 5)
    pool = place(expected, device, where)
    kv.copy_within(kv.Cache(kv.Layout.VLLM_LBNHC, SHAPE, pool), [0, 0], [4, 2])
    expected[:, [4, 2]] = expected[:, [0, 0]]
    assert_same(pool, expected)


@pytest.mark.parametrize("src_place", ["device", "pageable"])
@pytest.mark.parametrize("dst_place", PLACES)
def test_pairs_and_ranges(device: Device, src_place: str, dst_place: str) -> None:
    src = place(torch.arange(100.0), device, src_place)
    dst = place(torch.zeros(21), device, dst_place)
    kv.copy_pairs([(src[50:57], dst[:7])])
    kv.copy_ranges(src, dst, 7, [93, 1], torch.tensor([14, 7]))
    kv.copy_pairs([])
    kv.copy_ranges(src, dst, 0, [3], [4])
    assert_same(dst, torch.cat([src[50:57], src[1:8], src[93:]]))


@pytest.mark.parametrize("where", PLACES)
def test_a_prepared_transfer_reads_its_source_at_each_launch(device: Device, where: str) -> None:
    src = place(zeros("BLPHTD", 2), device)
    dst = place(zeros("BLPHTD", 2), device, where)
    transfers = [
        kv.Transfer(kv.Cache.from_axes("BLPHTD", src), kv.Cache.from_axes("BLPHTD", dst)),
        kv.Transfer.pairs(zip(src, dst, strict=True)),
        kv.Transfer.ranges(src, dst, src.numel(), [0], [0]),
    ]
    for value, transfer in enumerate(transfers * 2, start=1):
        src.fill_(value)
        transfer.launch()
        assert_same(dst, src)


def test_bare_addresses(device: Device) -> None:
    src = place(BYTES.view(4, 1024), device)
    dst = place(torch.zeros(6, 1024, dtype=torch.uint8), device)
    sources = torch.tensor([row.data_ptr() for row in src])
    targets = torch.tensor([row.data_ptr() for row in dst])
    kv.unsafe_copy_batch(sources[[3, 0]], targets[:2].tolist(), 1024, device=device)

    src_table = place(sources, device)
    dst_table = place(targets, device)
    kv.unsafe_copy_pairs(src_table.data_ptr(), dst_table[2:].data_ptr(), 1024, 2, device=device)

    shape = kv.Shape(layers=1, parts=1, heads=4, block_size=8, head_dim=32, dtype="uint8")
    by_head = (kv.Layout("BHTD"), src_table.data_ptr(), 2)
    by_token = (kv.Layout("BTHD"), dst_table[4:].data_ptr(), 2)
    kv.unsafe_copy(shape, 2, by_head, by_token, device=device)
    permuted = src[:2].view(2, 4, 8, 32).transpose(1, 2).flatten(1)
    assert_same(dst, torch.cat([src[[3, 0, 0, 1]], permuted]))


def test_the_modules_example_runs() -> None:
    results = doctest.testmod(kv)
    assert results.attempted > 0
    assert results.failed == 0


@pytest.mark.parametrize("where", PLACES)
def test_int8_comes_back_within_half_a_scale(device: Device, where: str) -> None:
    values = place(random("BLHTPD", 2), device)
    restored = place(zeros("BLHTPD", 2), device)
    host = place(torch.zeros(2 * SHAPE.int8().block_bytes, dtype=torch.uint8), device, where)
    int8 = kv.Cache(kv.Layout.VLLM_BLHNC.with_format(kv.PageFormat.INT8), SHAPE.int8(), host)
    kv.copy(kv.Cache.from_axes("BLHTPD", values), int8)
    kv.copy(int8, kv.Cache.from_axes("BLHTPD", restored))
    scales = values.float().abs().amax(-1, keepdim=True) / 127
    # The other half is for rounding to bfloat16.
    assert ((restored.float() - values.float()).abs() <= scales).all()
    assert not torch.equal(restored, values)


@pytest.mark.parametrize("where", ["device", "pageable"])
def test_a_wire_joins_two_ranks_into_one(device: Device, where: str) -> None:
    whole = random("LBTHPD", 3)
    wire = kv.Wire(SHAPE, tokens=13)
    sent = []
    for shard in whole.chunk(2, dim=3):
        sent.append(place(torch.zeros(wire.nbytes(2), dtype=torch.uint8), device, where))
        wire.pack(
            kv.Cache.from_axes("LBTHPD", place(shard, device, where)).blocks([2, 0]), sent[-1]
        )

    received = place(torch.zeros(wire.nbytes(), dtype=torch.uint8), device, where)
    for segment in wire.segments(senders=2, receivers=1, rank=0):
        piece = sent[segment.sender][segment.src.start : segment.src.stop]
        received[segment.dst.start : segment.dst.stop] = piece

    expected = rearrange(whole[:, [2, 0]].flatten(1, 2)[:, :13], "LTHPD", "LPHTD")
    out = place(torch.zeros_like(expected), device, where)
    wire.unpack(received, kv.Cache.from_axes("LPHTD", out))
    assert_same(out, expected)
    kv.copy(wire.cache(1, received), kv.Cache.from_axes("LPHTD", out.zero_()))
    assert_same(out, expected)
