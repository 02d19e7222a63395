//! Moves a cache from one store to another through the device, a window at a time.
//!
//! A worker reads a window straight into pinned memory, has the device re-lay it into more pinned
//! memory, and writes that out. Several workers do so at once, each on its own stream, so reading,
//! kernels and writing overlap. Their buffers are reused, and no device memory is needed.

use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{panic, thread};

use anywarp_kv as kv;
use anywarp_runtime::{Device, PinnedBuffer, Stream};

use crate::Result;
use crate::hash::ContentHash;
use crate::input::Input;
use crate::partition::windows;
use crate::store::Store;
use crate::window::{Piece, Window};

/// Enough workers for a read, a kernel and a write to be in progress at once.
const MIN_WORKERS: usize = 3;
/// More workers than this do not make a file system faster.
const MAX_WORKERS: usize = 8;

/// Is called with the count of bytes just converted, and fails if the conversion should stop.
pub(crate) type Progress<'a> = dyn Fn(usize) -> Result<()> + Sync + 'a;

/// Copies the keys and values of `input` into `output`, and returns the hash of what it read.
pub(crate) fn run(
    device: &Device,
    input: &Input,
    output: &Store,
    progress: &Progress,
) -> Result<ContentHash> {
    let all_windows = || windows(&input.cache, &input.store, output);
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let workers = all_windows().take(cores.clamp(MIN_WORKERS, MAX_WORKERS));

    let queue = Mutex::new(all_windows());
    let failed = AtomicBool::new(false);
    let next_window = || {
        let mut queue = queue.lock().ok()?;
        queue.next().filter(|_| !failed.load(Ordering::Relaxed))
    };
    let work = || -> Result<ContentHash> {
        let mut worker = Worker::new(device, input, output)?;
        let convert = |window: Window| {
            let hash = worker.convert(&window)?;
            progress(window.bytes())?;
            Ok(hash)
        };
        std::iter::from_fn(next_window).map(convert).sum()
    };
    let work_or_stop_all = || work().inspect_err(|_| failed.store(true, Ordering::Relaxed));

    thread::scope(|scope| {
        let threads: Vec<_> = workers.map(|_| scope.spawn(work_or_stop_all)).collect();
        let results = threads.into_iter().map(|thread| thread.join());
        results
            .map(|result| result.unwrap_or_else(|payload| panic::resume_unwind(payload)))
            .sum()
    })
}

struct Worker<'a> {
    device: &'a Device,
    input: &'a Input,
    output: &'a Store,
    stream: Stream,
    as_read: Staging,
    to_write: Staging,
}

impl<'a> Worker<'a> {
    fn new(device: &'a Device, input: &'a Input, output: &'a Store) -> Result<Self> {
        Ok(Self {
            device,
            input,
            output,
            stream: device.new_stream()?,
            as_read: Staging::default(),
            to_write: Staging::default(),
        })
    }

    fn convert(&mut self, window: &Window) -> Result<ContentHash> {
        let input_pieces = self.input.store.pieces(window);
        let output_pieces = self.output.pieces(window);
        let as_read = self.as_read.fit(self.device, &input_pieces)?;
        let to_write = self.to_write.fit(self.device, &output_pieces)?;

        let mut hashes = Vec::new();
        for piece in &input_pieces {
            let mut bytes = as_read.write()?;
            self.input.store.read(window, piece, &mut bytes)?;
            hashes.push(ContentHash::of_piece(window, piece, &bytes));
        }

        for piece in &output_pieces {
            if piece.tokens.end > window.tokens.end {
                let block_bytes = piece.bytes.len() / blocks(piece);
                to_write.write()?[piece.bytes.end - block_bytes..piece.bytes.end].fill(0);
            }
        }

        let dtype = self.input.cache.element()?;
        for to in &output_pieces {
            for from in &input_pieces {
                let heads = from.heads.start.max(to.heads.start)..from.heads.end.min(to.heads.end);
                if heads.is_empty() {
                    continue;
                }
                let src = kv::Cache::new(
                    kv::Layout::UNIVERSAL,
                    shape(window, from, dtype),
                    blocks(from),
                    [as_read.slice(from.bytes.clone())],
                )?;
                let dst = kv::Cache::new(
                    kv::Layout::UNIVERSAL,
                    shape(window, to, dtype),
                    blocks(to),
                    [to_write.slice_mut(to.bytes.clone())],
                )?;
                kv::copy(
                    &self.stream,
                    src.heads(within(&from.heads, &heads))
                        .tokens(within(&from.tokens, &window.tokens)),
                    dst.heads(within(&to.heads, &heads))
                        .tokens(within(&to.tokens, &window.tokens)),
                )?;
            }
        }

        let bytes = to_write.read()?;
        for piece in &output_pieces {
            self.output.write(window, piece, &bytes)?;
        }
        Ok(hashes.into_iter().sum())
    }
}

/// Pinned memory that grows to the largest window.
#[derive(Default)]
struct Staging(Option<PinnedBuffer<u8>>);

impl Staging {
    fn fit(&mut self, device: &Device, pieces: &[Piece]) -> Result<&mut PinnedBuffer<u8>> {
        let bytes = pieces.last().map_or(0, |piece| piece.bytes.end);
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= bytes) {
            Some(buffer) => buffer,
            None => device.alloc_pinned(bytes)?,
        };
        Ok(self.0.insert(buffer))
    }
}

fn shape(window: &Window, piece: &Piece, dtype: kv::Dtype) -> kv::Shape {
    kv::Shape {
        layers: window.layers.len(),
        parts: window.group.parts.len(),
        heads: piece.heads.len(),
        block_size: piece.block_size,
        head_dim: window.group.head_dim,
        dtype,
    }
}

fn blocks(piece: &Piece) -> usize {
    piece.tokens.len() / piece.block_size
}

/// `inner`, counted from the start of `outer`.
fn within(outer: &Range<usize>, inner: &Range<usize>) -> Range<usize> {
    inner.start - outer.start..inner.end - outer.start
}
