//! Reads, re-shards and writes KV caches that are stored as safetensors files.
//!
//! This is the library behind `anywarp kv convert`. A [`Source`] is a stored cache whose headers have
//! been checked, and [`Source::convert`] writes it in another [`Form`]. Keys and values are re-laid on
//! a device. Recurrent state, all other tensors and the files' metadata are passed on unchanged.
//! The manual's page `docs/kv-files.md` defines the formats.
//!
//! ```
//! use anywarp::Device;
//! use anywarp_kv_files::{Form, Sharding, Source};
//! # use safetensors::{Dtype, serialize_to_file, tensor::TensorView};
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # let tensor = TensorView::new(Dtype::F16, vec![1, 2, 4, 8], &[0; 128])?;
//! # let tensors = [("layers.1.key", &tensor), ("layers.1.value", &tensor)];
//! # serialize_to_file(tensors, None, "cache.safetensors".as_ref())?;
//!
//! let device = Device::auto()?;
//!
//! let source = Source::open(["cache.safetensors"])?;
//! let sharding = Sharding { ranks: 2, block_size: 16 };
//! source.convert(&device, Form::Universal(sharding), "blocks")?;
//!
//! let blocks = Source::open(["blocks"])?;
//! assert_eq!(blocks.cache().to_string(), "1 layer, 2 heads of 8, 4 tokens, F16");
//! assert_eq!(blocks.cache().layers_without_kv(), [0..=0]);
//! blocks.convert(&device, Form::Layers, "restored.safetensors")?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A cache may be larger than the device's memory and the host's, because it passes through in windows
//! of a few MiB. The result is built beside its path and moved there in one step, so a conversion that
//! fails leaves an earlier output whole.

// The modules are in six layers. Each module imports only those that come before it here:
//
// 1. Files: `version`, `error`, `unnamed`, `tensor_file` and `rank_names`.
// 2. What a cache holds: `part`, `names`, `mlx`, `cache` and `metadata`.
// 3. Where its bytes lie: `window`, `hash`, `store`, `input` and `output`.
// 4. Copying from one store to another: `partition`, `pipeline` and `others`.
// 5. The stored forms: `scan`, `layers`, `original` and `universal`.
// 6. The public interface: `source`.
//
// How a conversion works, for the example above:
//
// 1. `source` opens the files. `scan` sorts the tensors of a `layers` file by their `names`, and
//    `universal` reads a folder of ranks. Either gives a `Cache`, which says what is stored (one
//    group: layer 1, 2 heads, 4 tokens), and a `Store`, which says where it lies in the files.
// 2. `output` makes a work folder, and the new form creates its files there as a second `Store`.
//    Here those are two ranks, each with one head and one block of 16 tokens.
// 3. `partition` cuts the cache into windows. This cache fits in one.
// 4. For each window, `pipeline` reads the input's pieces into pinned memory (one, of two heads),
//    has `kv::copy` re-lay them as the output's pieces (two, of one head each), and writes those.
//    It sums the `hash` of the rows as it goes. `others` copies the remaining tensors.
// 5. The headers are written last, with the hash, and `output` moves the result into place.

mod cache;
mod error;
mod hash;
mod input;
mod layers;
mod metadata;
mod mlx;
mod names;
mod original;
mod others;
mod output;
mod part;
mod partition;
mod pipeline;
mod rank_names;
mod scan;
mod source;
mod store;
mod tensor_file;
mod universal;
mod unnamed;
mod version;
mod window;

pub use cache::Cache;
pub use error::{Error, Result};
pub use source::{Form, Source};
pub use universal::Sharding;
