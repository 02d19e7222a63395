//! Pinned memory for downloads that the host does not wait for.
//!
//! Pinning is slow, and unpinning waits for the whole device, so a device keeps this memory for reuse.

use std::sync::Arc;

use parking_lot::Mutex;

use super::scratch::Piece;
use crate::device::DeviceState;
use crate::{Result, Stream};

const LEAST_BYTES: usize = 4 << 10;
/// Above this size, pieces are multiples of it and not powers of two.
const STEP_BYTES: usize = 16 << 20;
/// Idle pieces are freed when a new one would take a device past this.
const KEPT_BYTES: usize = 256 << 20;

/// The pieces that no download holds, oldest first. A dropped download's copy may still be using one.
#[derive(Default)]
pub(crate) struct StagingCache(Mutex<Vec<Piece>>);

/// One download's piece. Dropping this gives it back, with no wait for its copy.
pub(crate) struct Staging {
    device_state: Arc<DeviceState>,
    /// `None` only while it is dropped.
    piece: Option<Piece>,
    address: u64,
}

impl Staging {
    /// Gives `copy` the address of at least `bytes`, which it may have `stream` write.
    pub(crate) fn fill(
        stream: &Stream,
        bytes: usize,
        copy: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Self> {
        let device_state = &stream.device_state;
        let size = match bytes {
            ..=STEP_BYTES => bytes.next_power_of_two().max(LEAST_BYTES),
            _ => bytes.next_multiple_of(STEP_BYTES),
        };
        let kept = device_state.staging.take(size);
        let mut piece = kept.map_or_else(|| Piece::new(device_state, size), Ok)?;
        let address = piece.address();
        let queued = copy(address);
        piece.note_use(stream);
        let staging = Self {
            device_state: Arc::clone(device_state),
            piece: Some(piece),
            address,
        };
        queued.map(|()| staging)
    }

    pub(crate) fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        self.device_state.staging.0.lock().extend(self.piece.take());
    }
}

impl StagingCache {
    /// A piece of this size that no work uses. If there is none, this makes room for a new one.
    fn take(&self, size: usize) -> Option<Piece> {
        let mut pieces = self.0.lock();
        let fits = |piece: &Piece| piece.bytes == size && piece.is_free();
        if let Some(index) = pieces.iter().position(fits) {
            return Some(pieces.remove(index));
        }
        let mut total: usize = pieces.iter().map(|piece| piece.bytes).sum();
        let surplus = pieces.extract_if(.., |piece| {
            let goes = total + size > KEPT_BYTES && piece.is_free();
            total -= if goes { piece.bytes } else { 0 };
            goes
        });
        let surplus: Vec<Piece> = surplus.collect();
        drop(pieces);
        drop(surplus);
        None
    }
}
