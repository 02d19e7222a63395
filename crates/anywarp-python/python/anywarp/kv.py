"""Copy KV caches between layouts, block sizes, tensor-parallel sizes, precisions and devices.

A `Cache` describes the arrays of one side, and selects blocks, tokens, layers and heads in them.
`copy` moves one selection into another on the current stream, and a `Mover` does that in the
background, between a GPU and the host. A `Source` converts a cache that is stored in files.

>>> import numpy as np
>>> shape = Shape(layers=4, heads=8, block_size=16, head_dim=64, dtype="float16")
>>> pool = Cache(Layout.VLLM_LBNHC, shape, np.ones((4, 10, 16, 8, 128), np.float16))
>>> out = np.zeros((2, 8, 4, 2, 16, 64), np.float16)
>>> copy(pool.blocks([7, 2]), Cache(Layout.UNIVERSAL, shape, out))
>>> bool(out.all())
True
"""

from anywarp._native import (
    Arrival,
    Cache,
    Job,
    JobQueue,
    Layout,
    Mover,
    PageFormat,
    PassReport,
    Segment,
    Shape,
    Source,
    Strides,
    Transfer,
    Wire,
    copy,
    copy_pairs,
    copy_ranges,
    copy_within,
    rank_heads,
    unsafe_copy,
    unsafe_copy_batch,
    unsafe_copy_pairs,
)

__all__ = [
    "Arrival",
    "Cache",
    "Job",
    "JobQueue",
    "Layout",
    "Mover",
    "PageFormat",
    "PassReport",
    "Segment",
    "Shape",
    "Source",
    "Strides",
    "Transfer",
    "Wire",
    "copy",
    "copy_pairs",
    "copy_ranges",
    "copy_within",
    "rank_heads",
    "unsafe_copy",
    "unsafe_copy_batch",
    "unsafe_copy_pairs",
]
