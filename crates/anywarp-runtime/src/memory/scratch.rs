//! Pinned memory that is reused for one transfer after another, so that small uploads need no wait.

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::device::DeviceState;
use crate::driver::PinnedMemory;
use crate::timeline::{EpochEvent, Timeline};
use crate::{Error, Result, Stream};

/// With this many pieces in use, the next request waits for the oldest.
const MOST_PIECES: usize = 16;

/// The size of the memory that [`StreamExt::with_scratch`](crate::raw::StreamExt::with_scratch) gives.
pub const SCRATCH_BYTES: usize = 1 << 20;

pub(crate) fn with_scratch<T, E: From<Error>>(
    stream: &Stream,
    work: impl FnOnce(u64) -> Result<T, E>,
) -> Result<T, E> {
    stream.require_running(
        "a graph would go on using scratch memory after other work has reused it",
    )?;
    let piece = Scratch::take(&stream.device_state)?;
    let address = piece.address();
    let _guard = PieceGuard {
        stream,
        piece: Some(piece),
    };
    work(address)
}

/// A device's pieces of scratch memory, oldest use first.
#[derive(Default)]
pub(crate) struct Scratch(Mutex<VecDeque<Piece>>);

impl Scratch {
    /// A piece that no work uses.
    fn take(device_state: &DeviceState) -> Result<Piece> {
        let mut pieces = device_state.scratch.0.lock();
        let is_full = pieces.len() >= MOST_PIECES;
        // One stream may be held up while others run on, so the oldest need not be the first free.
        let free = pieces.iter().position(Piece::is_free);
        let chosen = free
            .or(is_full.then_some(0))
            .and_then(|index| pieces.remove(index));
        drop(pieces);
        let Some(mut piece) = chosen else {
            return Piece::new(device_state, SCRATCH_BYTES);
        };
        if let Some(LastUse {
            timeline,
            epoch,
            end,
        }) = &piece.used
        {
            // The stream may have much more queued since, so the event is the shorter wait.
            let waited = end.as_ref().is_some_and(|end| end.event.wait().is_ok());
            if !waited {
                timeline
                    .wait_for(*epoch)
                    .map_err(|error| device_state.explain(error))?;
            }
        }
        piece.used = None;
        Ok(piece)
    }
}

/// Pinned memory, and the work that used it last.
pub(super) struct Piece {
    memory: ManuallyDrop<PinnedMemory>,
    pub(super) bytes: usize,
    used: Option<LastUse>,
}

struct LastUse {
    timeline: Arc<Timeline>,
    epoch: u64,
    /// `None` if the driver gave no event.
    end: Option<Arc<EpochEvent>>,
}

impl Piece {
    pub(super) fn new(device_state: &DeviceState, bytes: usize) -> Result<Self> {
        let memory = PinnedMemory::new(&device_state.context, bytes).map_err(|error| {
            device_state
                .explain(error)
                .allocating("pinned", bytes as u128)
        })?;
        Ok(Self {
            memory: ManuallyDrop::new(memory),
            bytes,
            used: None,
        })
    }

    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Notes that the work queued on `stream` so far may use it.
    pub(super) fn note_use(&mut self, stream: &Stream) {
        let timeline = Arc::clone(&stream.queue.timeline);
        let epoch = timeline.epoch();
        let end = timeline.record_event(false).ok();
        self.used = Some(LastUse {
            timeline,
            epoch,
            end,
        });
    }

    pub(super) fn is_free(&self) -> bool {
        self.used.as_ref().is_none_or(|used| {
            let is_reached = |end: &Arc<EpochEvent>| end.event.is_reached() == Ok(true);
            used.timeline.has_finished(used.epoch) || used.end.as_ref().is_some_and(is_reached)
        })
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if self
            .used
            .as_ref()
            .is_none_or(|used| used.timeline.wait_until_safe_to_free(used.epoch))
        {
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.memory) };
        }
    }
}

/// Gives a piece back, even in a panic, with a note of the work that may be using it.
struct PieceGuard<'a> {
    stream: &'a Stream,
    /// `None` only while it is dropped.
    piece: Option<Piece>,
}

impl Drop for PieceGuard<'_> {
    fn drop(&mut self) {
        let Some(mut piece) = self.piece.take() else {
            return;
        };
        piece.note_use(self.stream);
        self.stream.device_state.scratch.0.lock().push_back(piece);
    }
}
