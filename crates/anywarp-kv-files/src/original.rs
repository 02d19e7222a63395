//! The `original` form: one file with the names and shapes that a cache had before its first conversion.
//!
//! The other forms record those in their metadata. This one has no metadata but the user's, because
//! mlx-lm cannot load a file that has more.

use std::collections::{BTreeMap, HashMap};

use crate::cache::{Cache, Original};
use crate::output::Output;
use crate::store::{FileOffset, Store};
use crate::tensor_file::{Header, TensorType};
use crate::{Error, Result, layers, metadata};

pub(crate) fn create(output: &Output, cache: &Cache) -> Result<Store> {
    let mut remaining = BTreeMap::from_iter(layers::tensors(cache));
    let mut restored = Vec::new();
    // For each tensor of the `layers` form, the original that holds it, and its offset there.
    let mut places = HashMap::new();
    for (name, Original { shape, holds }) in &cache.originals {
        let mut held = Vec::new();
        let mut bytes = 0;
        for layers_name in holds {
            let tensor = remaining.remove(layers_name).ok_or_else(|| stale(name))?;
            places.insert(layers_name.as_str(), (name, bytes));
            bytes += tensor.bytes();
            held.push(tensor);
        }
        let tensor = TensorType {
            dtype: held.first().ok_or_else(|| stale(name))?.dtype,
            shape: shape.clone(),
        };
        if !is_stack_of(&tensor, &held) {
            return Err(stale(name));
        }
        restored.push((name.clone(), tensor));
    }
    if let Some(name) = cache
        .originals
        .keys()
        .find(|name| remaining.contains_key(*name))
    {
        return Err(stale(name));
    }

    restored.extend(remaining);
    let header = Header::new(cache.user_metadata.clone(), restored);
    let files = vec![output.create_file(header)?];
    Ok(layers::store_of(files, cache, |files, name| {
        match places.get(name) {
            Some(&(original, offset)) => FileOffset::of(files, 0, original).after(offset),
            None => FileOffset::of(files, 0, name),
        }
    }))
}

/// Whether `whole` is `pieces` laid along its first axes. Its batch axis may be left out.
fn is_stack_of(whole: &TensorType, pieces: &[TensorType]) -> bool {
    let piece = &pieces[0];
    let without_batch = piece.shape.strip_prefix(&[1]).unwrap_or(&piece.shape);
    let Some(outer) = whole.shape.strip_suffix(without_batch) else {
        return false;
    };
    let count = outer.iter().copied().fold(1, usize::saturating_mul);
    count == pieces.len() && pieces.iter().all(|other| other == piece)
}

fn stale(name: &str) -> Error {
    Error::Conflict(format!(
        "the original `{}` cannot be restored: the cache's tensors have been changed since its \
         `{}` was recorded",
        name.escape_debug(),
        metadata::ORIGINAL
    ))
}
