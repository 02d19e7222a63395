//! The language that a module was compiled from, so that advice can use its words.

use crate::ir::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Language {
    Cuda,
    /// `#[gpu_kernel]`.
    Rust,
    Triton,
    Numba,
    /// Written by hand, or by a compiler that is not known.
    Ptx,
}

impl Program {
    /// Guesses from the source files' names, and from each compiler's habits if there are none. A fat
    /// binary's PTX has lost its comments, so those cannot be relied on.
    #[cold]
    pub(crate) fn language(&self) -> Language {
        let has_file = |end: &str| self.files.values().any(|file| file.ends_with(end));
        let has_text = |text: &str| self.text.contains(text);
        if has_text("6cudapy") || has_text("NumbaEnv") {
            Language::Numba
        } else if has_text(".reqntid") && (has_file(".py") || has_text(".ptr .global .align 1")) {
            Language::Triton
        } else if has_file(".py") {
            Language::Numba
        } else if has_file(".rs") {
            // Other compilers of Rust go through LLVM, and have other names for their barriers.
            match has_text("_param_0") {
                true => Language::Ptx,
                false => Language::Rust,
            }
        } else if has_text("_param_0") || has_file(".cu") {
            Language::Cuda
        } else {
            Language::Ptx
        }
    }
}

impl Language {
    /// How to order two lanes of a warp.
    pub(crate) fn advice_within_warp(self) -> String {
        let barrier = match self {
            Self::Cuda => "__syncwarp()",
            Self::Rust => "warp_sync()",
            Self::Numba => "cuda.syncwarp()",
            Self::Ptx => "bar.warp.sync",
            Self::Triton => return self.advice_within_block(),
        };
        format!(
            "the lanes of a warp do not run in lockstep; \
             put a warp barrier, {barrier}, between the accesses, or make both atomic"
        )
    }

    /// How to order two warps of a block.
    pub(crate) fn advice_within_block(self) -> String {
        let barrier = match self {
            Self::Cuda => "__syncthreads()",
            Self::Rust => "bar_sync()",
            Self::Numba => "cuda.syncthreads()",
            Self::Ptx => "bar.sync",
            Self::Triton => {
                return "a program's threads share out each tensor, and do not run in lockstep; \
                        put tl.debug_barrier() between the accesses"
                    .to_owned();
            }
        };
        format!("put a barrier, {barrier}, between the accesses, or make both atomic")
    }

    /// How to order two blocks.
    pub(crate) fn advice_between_blocks(self) -> String {
        let fence = match self {
            Self::Cuda => "__threadfence()",
            Self::Rust => "thread_fence()",
            Self::Numba => "cuda.threadfence()",
            Self::Ptx => "fence.acq_rel.gpu",
            Self::Triton => {
                return "programs run in any order; give each its own elements, use tl.atomic_add \
                        or the like, or order them through an atomic with sem=\"acq_rel\""
                    .to_owned();
            }
        };
        format!(
            "blocks run in any order; make both accesses atomic, or order them through a flag \
             with a device-wide release and acquire: {fence} before it is set and after it is read"
        )
    }
}
