//! The kernels, each of which is compiled by itself.
//!
//! The driver compiles every kernel of a module when it loads it, and most programs use only one or
//! two of ours. So each is cut out of its file's PTX, and loaded as a module of its own. nvcc
//! inlines all that they call, so a kernel needs nothing of that file but its header.

use std::borrow::Cow;
use std::fmt;
use std::sync::OnceLock;

use anywarp_kv_kernels::{KV_COPY, KV_FP8, KV_INT8, KV_TRANSPOSE};
use anywarp_runtime::{Entry, Function, Module, Result, Stream};

const ENTRY: &str = ".visible .entry ";

macro_rules! kernels {
    ($($file:ident { $($constant:ident = $name:ident;)* })*) => {
        $($(pub(super) static $constant: Kernel = Kernel::new(stringify!($name), $file);)*)*

        #[cfg(test)]
        static ALL: &[&Kernel] = &[$($(&$constant),*),*];
    };
}

kernels! {
    KV_COPY {
        COPY_RUNS = copy_runs;
        COPY_ALIGNED_RUNS = copy_aligned_runs;
        COPY_ALIGNED_SLOTS = copy_aligned_slots;
        COPY_RUNS_THROTTLED = copy_runs_throttled;
    }
    KV_TRANSPOSE {
        TRANSPOSE_1 = transpose_1;
        TRANSPOSE_2 = transpose_2;
        TRANSPOSE_4 = transpose_4;
        GATHER_1 = gather_1;
        GATHER_2 = gather_2;
        SCATTER_1 = scatter_1;
        SCATTER_2 = scatter_2;
    }
    KV_FP8 {
        ENCODE_RUNS = encode_runs;
        DECODE_RUNS = decode_runs;
        ENCODE_ELEMENTS = encode_elements;
        DECODE_ELEMENTS = decode_elements;
        ENCODE_SQUARES = encode_squares;
        DECODE_SQUARES = decode_squares;
    }
    KV_INT8 {
        QUANTIZE_QUADS = quantize_quads;
        DEQUANTIZE_QUADS = dequantize_quads;
        QUANTIZE_ELEMENTS = quantize_elements;
        DEQUANTIZE_ELEMENTS = dequantize_elements;
    }
}

pub(super) struct Kernel {
    name: &'static str,
    /// Its file's PTX for each target.
    texts: &'static [&'static str],
    module: OnceLock<Module>,
}

impl Kernel {
    const fn new(name: &'static str, texts: &'static [&'static str]) -> Self {
        Self {
            name,
            texts,
            module: OnceLock::new(),
        }
    }

    /// The kernel, compiled for this stream's device. Only the first call there is slow.
    pub(super) fn load<'s>(&'static self, stream: &'s Stream) -> Result<Cow<'s, Function>> {
        let module = self.module.get_or_init(|| {
            // These are made once, for a static.
            let texts = self.texts.iter().map(|text| &*self.cut_from(text).leak());
            Module::new(self.name, Vec::from_iter(texts).leak())
        });
        Entry::new(module, self.name).load_static(stream)
    }

    fn cut_from(&self, text: &str) -> String {
        let mut pieces = text.split(ENTRY);
        let header = pieces.next().unwrap_or_default();
        let is_this = |piece: &&str| piece.split('(').next() == Some(self.name);
        let kernel = pieces
            .find(is_this)
            .expect("a listed kernel is in its file");
        [header, ENTRY, kernel].concat()
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_stands_alone_for_every_target() {
        for kernel in ALL {
            for text in kernel.texts {
                assert!(!text.contains(".func"), "{kernel:?}'s file has a function");
                let alone = kernel.cut_from(text);
                assert_eq!(alone.matches(".entry").count(), 1, "{kernel:?}");
            }
        }
    }
}
