//! The layouts of today's engines. Where an engine keeps a tensor for each layer, `Layer` leads.

use super::Axis::{Block, Dim, Head, HeadGroup, Layer, Pack, Part, Token};
use super::Layout;

macro_rules! presets {
    ($($(#[doc = $doc:literal])* $name:ident = $keys:tt $(and $values:tt)?;)*) => {
        impl Layout {
            $(
                $(#[doc = $doc])*
                #[doc = concat!("\n\n`", stringify!($keys), "`")]
                $(#[doc = concat!("for keys, and `", stringify!($values), "` for values")])?
                pub const $name: Self = presets!(@layout $keys $($values)?);
            )*

            /// Every preset, with its name.
            pub const PRESETS: &[(&str, Self)] = &[$((stringify!($name), Self::$name)),*];
        }
    };
    (@layout $order:tt) => { Self::new(&$order) };
    (@layout $keys:tt $values:tt) => { Self::with_orders(&$keys, &$values) };
}

presets! {
    /// Dynamo's universal layout, in which a rank's heads are contiguous in each block.
    UNIVERSAL = [Block, Head, Layer, Part, Token, Dim];
    /// Dynamo's universal layout for pipeline parallelism.
    UNIVERSAL_PP = [Block, Layer, Head, Part, Token, Dim];
    /// Dynamo's fully contiguous blocks, and kvbm's chunks, with tokens before heads.
    BLOCKS_NHD = [Block, Layer, Part, Token, Head, Dim];
    /// The same, with heads before tokens.
    BLOCKS_HND = [Block, Layer, Part, Head, Token, Dim];

    /// vLLM 0.36's NHD: its default, unless a connector or the attention backend asks for another.
    VLLM_LBNHC = [Layer, Block, Token, Head, Part, Dim];
    /// vLLM 0.36's HND, which its NIXL, Mooncake and offloading connectors ask for.
    VLLM_LBHNC = [Layer, Block, Head, Token, Part, Dim];
    /// vLLM 0.36's cross-layer NHD.
    VLLM_BLNHC = [Block, Layer, Token, Head, Part, Dim];
    /// vLLM 0.36's cross-layer HND.
    VLLM_BLHNC = [Block, Layer, Head, Token, Part, Dim];
    /// vLLM 0.36, with heads outside layers.
    VLLM_BHLNC = [Block, Head, Layer, Token, Part, Dim];
    /// vLLM 0.36, with heads outside blocks.
    VLLM_LHBNC = [Layer, Head, Block, Token, Part, Dim];
    /// vLLM's original PagedAttention, with packed keys and transposed values.
    VLLM_PAGED = [Layer, Part, Block, Head, Dim, Token, Pack]
        and [Layer, Part, Block, Head, Dim, Token];
    /// MLA in vLLM and SGLang: one head, and one part.
    MLA = [Layer, Block, Token, Dim];

    /// vLLM 0.18's FlashAttention, and Dynamo's layer-separate layout with parts first.
    FLASH_ATTENTION_NHD = [Layer, Part, Block, Token, Head, Dim];
    /// The same, with heads before tokens.
    FLASH_ATTENTION_HND = [Layer, Part, Block, Head, Token, Dim];
    /// vLLM 0.18's cross-layer FlashAttention.
    FLASH_ATTENTION_CROSS_LAYER_NHD = [Block, Layer, Part, Token, Head, Dim];
    /// The same, with heads before layers.
    FLASH_ATTENTION_CROSS_LAYER_HND = [Block, Head, Layer, Part, Token, Dim];
    /// vLLM 0.18's FlashInfer, and Dynamo's layer-separate layout with blocks first.
    FLASHINFER_NHD = [Layer, Block, Part, Token, Head, Dim];
    /// The same, with heads before tokens.
    FLASHINFER_HND = [Layer, Block, Part, Head, Token, Dim];
    /// vLLM 0.18's cross-layer FlashInfer.
    FLASHINFER_CROSS_LAYER_NHD = [Block, Layer, Part, Token, Head, Dim];
    /// The same, with heads before layers.
    FLASHINFER_CROSS_LAYER_HND = [Block, Part, Head, Layer, Token, Dim];

    /// SGLang's device pool: every layer's keys, then every layer's values.
    SGLANG_NHD = [Part, Layer, Block, Token, Head, Dim];
    /// The same, with heads before tokens.
    SGLANG_HND = [Part, Layer, Block, Head, Token, Dim];
    /// SGLang's `layer_first` host pool.
    SGLANG_LAYER_FIRST = [Part, Layer, Block, Token, Head, Dim];
    /// SGLang's `page_first` host pool.
    SGLANG_PAGE_FIRST = [Part, Block, Token, Layer, Head, Dim];
    /// SGLang's `page_first_direct` host pool.
    SGLANG_PAGE_FIRST_DIRECT = [Part, Block, Layer, Token, Head, Dim];
    /// SGLang's `page_head` host pool.
    SGLANG_PAGE_HEAD = [Part, Block, Head, Token, Layer, Dim];
    /// SGLang's `page_unified` host pool. Give its groups with [`Layout::with_head_groups`].
    SGLANG_PAGE_UNIFIED = [Block, HeadGroup, Layer, Part, Token, Head, Dim];

    /// LMCache's chunks for an engine that fuses each head's key and value, as vLLM 0.36 does.
    /// Each chunk is a block of 256 tokens.
    LMCACHE_FUSED = [Block, Layer, Token, Head, Part, Dim];
    /// LMCache's chunks for an engine that keeps keys and values apart, as SGLang and vLLM 0.18 do.
    LMCACHE = [Block, Part, Layer, Token, Head, Dim];
    /// LMCache's chunks by layer, with tokens first.
    LMCACHE_BY_LAYER_T2HD = [Block, Layer, Token, Part, Head, Dim];
    /// LMCache's chunks by layer, with parts first.
    LMCACHE_BY_LAYER_2THD = [Block, Layer, Part, Token, Head, Dim];

    /// TensorRT-LLM's pool.
    TENSORRT_LLM = [Block, Layer, Part, Head, Token, Dim];
    /// The transformers library's cache. Each sequence of the batch is one block.
    TRANSFORMERS = [Layer, Part, Block, Head, Token, Dim];
}
