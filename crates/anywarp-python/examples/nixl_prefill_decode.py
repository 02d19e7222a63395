"""Prefill in one process, send the KV cache over NIXL, and decode in another.

The prefill's ranks keep vLLM's layout in blocks of 16 tokens. The decoder has another number of
ranks, with SGLang's layout in blocks of 4. Each decode rank reads one range from each prefill rank
that has some of its heads. Every logit must be identical to decoding with no transfer.

    pip install "./crates/anywarp-python[nixl,transformers]"
    python crates/anywarp-python/examples/nixl_prefill_decode.py

It needs no GPU. To stay short, each process holds the caches of all its ranks, and runs the whole
model on them.
"""

import argparse
import multiprocessing
import os
import sys
from dataclasses import dataclass
from multiprocessing.connection import Connection

import nixl
import torch
from smollm2_round_trip import MODEL, generate
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from anywarp import kv

PROMPT = "The sky is blue on a clear day, and red at sunset, because the molecules of the air"


@dataclass(frozen=True)
class Handoff:
    """What the decoder needs besides the cache. It travels apart from NIXL, here in a pipe."""

    agent: bytes
    addresses: list[int]  # Of each prefill rank's packed cache.
    shape: kv.Shape
    tokens: int
    first_token: int


def main() -> None:
    parser = argparse.ArgumentParser(description="Send a prefill's KV cache to a decoder.")
    parser.add_argument("--prefill-tp", type=int, default=1, help="1, or a multiple of 3")
    parser.add_argument("--decode-tp", type=int, default=3, help="1, or a multiple of 3")
    args = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    expected, found = prefill(MODEL, tokenizer.encode(PROMPT), args.prefill_tp, args.decode_tp)
    if not torch.equal(expected, found):
        sys.exit("the logits differ")
    print(f"all {found.numel():,} logits of {len(found)} steps are identical")


def prefill(
    model_name: str, prompt: list[int], tp: int, decode_tp: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Give the logits of decoding here, and those of decoding in a second process."""
    context = multiprocessing.get_context("spawn")
    pipe, decoders_end = context.Pipe()
    arguments = (decoders_end, model_name, decode_tp)
    decoder = context.Process(target=decode, args=arguments, daemon=True)
    decoder.start()
    decoders_end.close()

    model = AutoModelForCausalLM.from_pretrained(model_name).requires_grad_(False)
    output = model(input_ids=torch.tensor([prompt]))
    first_token = output.logits[:, -1:].argmax(-1)
    whole = as_cache([(layer.keys, layer.values) for layer in output.cache.layers])

    wire = kv.Wire(whole.shape, len(prompt))
    packed = [torch.empty(wire.nbytes(tp), dtype=torch.uint8) for _ in range(tp)]
    for rank in range(tp):
        heads = kv.rank_heads(whole.shape.heads, tp, rank)
        shard = whole.shape.replace(heads=len(heads), block_size=16)
        blocks = scattered_blocks(kv.Layout.VLLM_LBHNC, shard, len(prompt))
        kv.copy(whole.heads(heads), blocks)
        wire.pack(blocks, packed[rank])

    # Copies on the host have finished by now. On a GPU, wait for the stream before you send.
    agent = make_agent("prefill")
    agent.register_memory(packed)
    addresses = [tensor.data_ptr() for tensor in packed]
    metadata = agent.get_agent_metadata()
    pipe.send(Handoff(metadata, addresses, whole.shape, len(prompt), int(first_token)))
    found = torch.from_numpy(pipe.recv())
    decoder.join()
    return generate(model, output.cache, first_token).float(), found


def decode(pipe: Connection, model_name: str, tp: int) -> None:
    """Fetch each rank's heads from the prefill, decode, and send the logits back."""
    model = AutoModelForCausalLM.from_pretrained(model_name).requires_grad_(False)
    agent = make_agent("decode")
    handoff: Handoff = pipe.recv()
    prefill_agent = agent.add_remote_agent(handoff.agent)

    shape = handoff.shape
    sizes = (shape.layers, shape.parts, 1, shape.heads, handoff.tokens, shape.head_dim)
    layers = [tuple(layer) for layer in torch.empty(sizes, dtype=model.dtype)]
    whole = as_cache(layers)

    wire = kv.Wire(shape, handoff.tokens)
    packed = torch.empty(wire.nbytes(tp), dtype=torch.uint8)
    agent.register_memory(packed)
    for rank in range(tp):
        local = []
        remote = []
        for segment in wire.segments(len(handoff.addresses), tp, rank):
            sender = handoff.addresses[segment.sender]
            local.append((packed.data_ptr() + segment.dst.start, len(segment.dst), 0))
            remote.append((sender + segment.src.start, len(segment.src), 0))
        read(agent, local, remote, prefill_agent)

        heads = kv.rank_heads(shape.heads, tp, rank)
        shard = shape.replace(heads=len(heads), block_size=4)
        blocks = scattered_blocks(kv.Layout.SGLANG_NHD, shard, handoff.tokens)
        wire.unpack(packed, blocks)
        kv.copy(blocks, whole.heads(heads))
    agent.remove_remote_agent(prefill_agent)

    cache = DynamicCache()
    for index, (keys, values) in enumerate(layers):
        cache.update(keys, values, index)
    pipe.send(generate(model, cache, torch.tensor([[handoff.first_token]])).float().numpy())


def as_cache(layers: list[tuple[torch.Tensor, ...]]) -> kv.Cache:
    """The keys and values of each layer, as transformers keeps them."""
    return kv.Cache.from_axes("LPBHTD", [[part.contiguous() for part in it] for it in layers])


def scattered_blocks(layout: kv.Layout, shape: kv.Shape, tokens: int) -> kv.Cache:
    """Room for some tokens in a new pool, in blocks that lie at random as an engine's do."""
    count = -(-tokens // shape.block_size)
    pool = kv.Cache(layout, shape, torch.zeros(4 * count * shape.block_bytes, dtype=torch.uint8))
    return pool.blocks(torch.randperm(pool.block_count)[:count]).tokens(range(tokens))


def make_agent(name: str) -> nixl.nixl_agent:
    # Both processes are on this machine.
    os.environ.setdefault("UCX_NET_DEVICES", "lo")
    # Without a delay, NIXL's thread takes a whole core.
    config = nixl.nixl_agent_config(backends=["UCX"], prog_thread_delay_us=1000)
    return nixl.nixl_agent(name, config)


def read(
    agent: nixl.nixl_agent,
    local: list[tuple[int, int, int]],
    remote: list[tuple[int, int, int]],
    peer: str,
) -> None:
    """Fill ranges of (address, bytes, device) from a peer's, and wait until they are here."""
    handle = agent.initialize_xfer(
        "READ", agent.get_xfer_descs(local, "DRAM"), agent.get_xfer_descs(remote, "DRAM"), peer
    )
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)
    if state != "DONE":
        raise ConnectionError(f"NIXL could not read from {peer}")


if __name__ == "__main__":
    main()
