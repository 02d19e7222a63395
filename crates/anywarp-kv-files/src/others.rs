//! Copies the tensors that are neither keys nor values, such as recurrent state. They need no device.

use std::ops::Range;

use crate::Result;
use crate::hash::{self, ContentHash};
use crate::input::Input;
use crate::pipeline::Progress;
use crate::store::Store;
use crate::window::ranges;

const CHUNK_BYTES: usize = 1 << 20;

/// Copies the other tensors of `input` into `output`, and returns the hash of what it read.
pub(crate) fn copy(input: &Input, output: &Store, progress: &Progress) -> Result<ContentHash> {
    let mut hash = ContentHash::default();
    let mut buffer = Vec::new();
    for (index, (name, tensor)) in input.cache.others.iter().enumerate() {
        let mut hasher = hash::start_other(name, tensor);
        for chunk in chunks(tensor.bytes()) {
            buffer.resize(chunk.len(), 0);
            input.store.read_other(index, chunk.start, &mut buffer)?;
            hasher.update(&buffer);
            output.write_other(index, chunk.start, &buffer)?;
            progress(chunk.len())?;
        }
        hash = hash + ContentHash::of_other(&hasher);
    }
    Ok(hash)
}

/// Cuts a tensor into pieces that are small enough to hold in memory.
pub(crate) fn chunks(bytes: usize) -> impl Iterator<Item = Range<usize>> {
    ranges(bytes, CHUNK_BYTES)
}
