//! Pauses between copies, in which a copy engine can serve other streams.
//!
//! A copy engine stays with one stream for as long as that stream has a copy ready, whatever the
//! streams' priorities. An engine copies a few KiB in and out at every decode step, so behind an
//! unbroken transfer one step waits for all of it.
//!
//! A long copy is therefore cut into *bursts*, and the stream writes one word of device memory
//! between them. That write is not the copy engine's work, so the engine finds the stream not ready
//! and turns to any other. It costs a few microseconds and needs no SM. An empty kernel would do
//! too, but it costs more, and waits for as long as another kernel fills the device.

use anywarp_sys::{self as sys, CallError, Status, Table};

use crate::rows::{self, Rows};

/// Shorter bursts would be nothing but pauses.
const MIN_BURST_BYTES: usize = 4 << 10;

/// Where and how often one stream pauses.
pub(crate) struct Pacer<'a> {
    word: u64,
    burst_bytes: usize,
    /// The bytes that have been queued since the last pause.
    unpaused_bytes: &'a mut usize,
}

impl<'a> Pacer<'a> {
    /// Pauses by writing the 4 bytes at `word`.
    pub(crate) fn new(word: u64, burst_bytes: usize, unpaused_bytes: &'a mut usize) -> Self {
        Self {
            word,
            burst_bytes: burst_bytes.max(MIN_BURST_BYTES),
            unpaused_bytes,
        }
    }

    /// Queues `rows` by [`Rows::queue`].
    ///
    /// # Safety
    ///
    /// As for that, and for [`Pacer::queue`].
    pub(crate) unsafe fn queue_in_calls(
        &mut self,
        driver: &Table,
        stream: sys::Stream,
        rows: impl IntoIterator<Item = Rows>,
    ) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the rows and the word.
        unsafe {
            self.queue(driver, stream, rows.into_iter(), |burst| {
                burst.iter().try_for_each(|rows| rows.queue(driver, stream))
            })
        }
    }

    /// Queues `rows` by [`rows::queue_batches`].
    ///
    /// # Safety
    ///
    /// As for that, and for [`Pacer::queue`].
    pub(crate) unsafe fn queue_in_batches(
        &mut self,
        driver: &Table,
        stream: sys::Stream,
        rows: impl IntoIterator<Item = Rows>,
    ) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the rows and the word.
        unsafe {
            self.queue(driver, stream, rows.into_iter(), |burst| {
                rows::queue_batches(driver, stream, burst.iter().copied())
            })
        }
    }

    /// Gives `rows` to `queue_burst` a burst at a time, and queues a pause between bursts.
    ///
    /// # Safety
    ///
    /// The word must be device memory that only `stream` uses, until that has done this work.
    pub(crate) unsafe fn queue(
        &mut self,
        driver: &Table,
        stream: sys::Stream,
        rows: impl Iterator<Item = Rows>,
        mut queue_burst: impl FnMut(&[Rows]) -> Result<(), CallError>,
    ) -> Result<(), CallError> {
        let burst_bytes = self.burst_bytes;
        let mut burst = Vec::new();
        for part in rows.flat_map(|rows| rows.cut(burst_bytes)) {
            if self.unpaused_bytes.saturating_add(part.bytes()) > burst_bytes {
                queue_burst(&burst)?;
                burst.clear();
                // SAFETY: the caller vouches for the word.
                unsafe { self.pause(driver, stream)? };
            }
            *self.unpaused_bytes += part.bytes();
            burst.push(part);
        }
        queue_burst(&burst)
    }

    /// # Safety
    ///
    /// As for [`Pacer::queue`].
    unsafe fn pause(&mut self, driver: &Table, stream: sys::Stream) -> Result<(), CallError> {
        *self.unpaused_bytes = 0;
        let is_lacking = |error: &CallError| {
            driver.entries().stream_write_value_32.is_none()
                || matches!(error.status, Status::NOT_SUPPORTED | Status::INVALID_VALUE)
        };
        // SAFETY: the caller vouches for the word.
        unsafe {
            match driver.stream_write_value_32(stream, self.word, 0, 0) {
                // Some platforms have no stream memory operations. A memset pauses too, for longer.
                Err(error) if is_lacking(&error) => {
                    driver.memset_d32_async(self.word, 0, 1, stream)
                }
                written => written,
            }
        }
    }
}
