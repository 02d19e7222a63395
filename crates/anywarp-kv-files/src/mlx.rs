//! What mlx-lm's prompt caches say about their layers.
//!
//! mlx-lm saves the state of each layer as nested tuples, and names a tensor by its indices. The
//! metadata has each layer's class. A `CacheList` is a layer with several caches, each a pair of its
//! state and its class:
//!
//! | class | key, value and offset of layer 3 | where the class is |
//! |---|---|---|
//! | `KVCache` | `3.0`, `3.1`, `3.2` | In the metadata, as `1.3`, or `2.3` in older releases |
//! | The second cache of a `CacheList` | `3.1.0.0`, `3.1.0.1`, `3.1.0.2` | In the tensor `3.1.1`, as code points |

use safetensors::Dtype;

use crate::Result;
use crate::tensor_file::TensorFile;

/// The classes whose state starts with a key, a value and the number of tokens that they have seen.
const CLASSES_WITH_OFFSET: [&str; 2] = ["KVCache", "RotatingKVCache"];

/// Longer than the name of any class.
const MAX_INTEGERS: usize = 64;

/// The class of a layer's cache, if mlx-lm saved the file.
pub(crate) fn class(file: &TensorFile, layer: usize) -> Option<&str> {
    let entry = |list| file.header.metadata.get(&format!("{list}.{layer}"));
    let mut entries = [1, 2].into_iter().filter_map(entry).map(String::as_str);
    entries.find(|class| class.contains("Cache"))
}

/// The most tokens that the key or value `name` can hold, if the file says.
///
/// mlx-lm grows a buffer 256 slots at a time. Older releases save only the slots that are in use, but
/// newer ones save the whole buffer and the offset of its first free slot.
pub(crate) fn offset(file: &TensorFile, layer: usize, name: &str) -> Result<Option<usize>> {
    let (Some(layer_class), Some((state, _))) = (class(file, layer), name.rsplit_once('.')) else {
        return Ok(None);
    };
    let class = match state.strip_suffix(".0") {
        Some(cache) if layer_class == "CacheList" => {
            let code_points = read_integers(file, &format!("{cache}.1"))?;
            code_points.into_iter().filter_map(char::from_u32).collect()
        }
        _ => layer_class.to_owned(),
    };
    match read_integers(file, &format!("{state}.2"))?[..] {
        [offset] if CLASSES_WITH_OFFSET.contains(&class.as_str()) => Ok(Some(offset as usize)),
        _ => Ok(None),
    }
}

/// The elements of a short `I32` tensor, or none if the file has no such tensor.
fn read_integers(file: &TensorFile, name: &str) -> Result<Vec<u32>> {
    let tensor = file.header.tensors.get(name);
    let Some(tensor) = tensor.filter(|tensor| tensor.dtype == Dtype::I32) else {
        return Ok(Vec::new());
    };
    let (start, end) = tensor.data_offsets;
    let mut bytes = vec![0; (end - start).min(MAX_INTEGERS * size_of::<u32>())];
    file.read(&mut bytes, start)?;
    let (words, _) = bytes.as_chunks();
    Ok(words.iter().copied().map(u32::from_le_bytes).collect())
}
