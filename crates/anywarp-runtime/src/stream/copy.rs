//! Copies and fills.

use anywarp_sys::Table;
use bytemuck::Pod;

use super::{CopyRoute, Sink, Stream, StreamExt};
use crate::alarm::Stamp;
use crate::graph::Work;
use crate::memory::HostRead;
use crate::{Element, Error, Location, Result, Slice, SliceMut, Uses};

/// The host may free or reuse a borrowed slice as soon as the call returns, and the driver does
/// not promise to be done with it by then. So these copies wait, which a graph cannot.
const NOT_IN_GRAPHS: &str = "a copy with a host slice cannot be captured; use a PinnedBuffer";

impl Stream {
    /// Queues a copy between any two buffers of one driver: device, pinned or pageable. With
    /// pageable memory, the host may wait.
    pub fn copy<'a, T: Element>(
        &self,
        from: impl Into<Slice<'a, T>>,
        to: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let from = from.into();
        let into = Slice::from(to.into());
        require_same_length(from.len(), into.len())?;
        self.require_no_bypass_of_capture()?;
        let mut uses = Uses::new();
        uses.reads(from).replaces(into);
        if from.location() == Location::Pageable && !matches!(self.queue.sink, Sink::Capture(_)) {
            // The driver may read pageable memory at once, whatever the stream is waiting for.
            self.wait_on_host(Uses::new().reads(from), |_| true)?;
        }
        let route = match from.is_empty() {
            true => CopyRoute::Direct,
            false => self.copy_route(from, into)?,
        };
        let bytes = from.size_in_bytes();
        let describe = || (bytes > 0).then_some(Work::Copy);
        // SAFETY: the two slices are those listed, the route is theirs, and `to` was exclusive.
        unsafe {
            self.submit_step(&uses, describe, |driver, stream| {
                route.queue(driver, stream, from.address(), into.address(), bytes)
            })
        }
    }

    /// Copies from host memory, and waits for the copy.
    pub fn upload<'a, T: Element>(&self, from: &[T], to: impl Into<SliceMut<'a, T>>) -> Result<()> {
        self.require_running(NOT_IN_GRAPHS)?;
        let to = to.into();
        require_same_length(from.len(), to.len())?;
        let source = from.as_ptr() as u64;
        let target = to.address();
        // SAFETY: `to` is listed and was exclusive. `from` stays borrowed until the wait ends.
        unsafe {
            self.copy_bytes(
                Uses::new().replaces(to.into()),
                source,
                target,
                size_of_val(from),
            )?
        };
        self.finish().map(drop)
    }

    /// Copies to host memory, and waits for the copy.
    pub fn download<'a, T: Pod>(&self, from: impl Into<Slice<'a, T>>, to: &mut [T]) -> Result<()> {
        let from = from.into();
        require_same_length(from.len(), to.len())?;
        // SAFETY: `to` is as long, and takes any bytes.
        let (read, stamp) = unsafe { self.download_raw(from, to.as_mut_ptr())? };
        read.check_download(self, &stamp)
    }

    /// Gives the read, which has yet to be checked, and the stamp of the work that it followed.
    ///
    /// # Safety
    ///
    /// `to` must have room for the elements, whose bytes are not checked.
    unsafe fn download_raw<'a, T: Element>(
        &self,
        from: Slice<'a, T>,
        to: *mut T,
    ) -> Result<(HostRead<'a>, Stamp)> {
        self.require_running(NOT_IN_GRAPHS)?;
        let read = HostRead::begin(from.allocation, from.access(false));
        let source = from.address();
        let bytes = from.size_in_bytes();
        // SAFETY: `from` is listed, and `to` is valid until the wait ends.
        unsafe { self.copy_bytes(Uses::new().downloads(from), source, to as u64, bytes)? };
        Ok((read, self.finish()?))
    }

    /// Queues the setting of every byte of `to`, which is in device or pinned memory.
    pub fn fill<'a, T: Element>(&self, to: impl Into<SliceMut<'a, T>>, byte: u8) -> Result<()> {
        self.require_no_bypass_of_capture()?;
        self.fill_now(to.into(), byte)
    }

    /// Like [`Stream::fill`], and allowed wherever [`Stream::submit_now`] is.
    pub(crate) fn fill_now<T: Element>(&self, to: SliceMut<'_, T>, byte: u8) -> Result<()> {
        let to = Slice::from(to);
        let address = to.device_address()?;
        let bytes = to.size_in_bytes();
        let mut uses = Uses::new();
        uses.replaces(to).require_reachable_from(self)?;
        let fill = |driver: &Table, stream| match bytes {
            0 => Ok(()),
            // SAFETY: the range is that of `to`.
            _ => unsafe { driver.memset_d8_async(address, byte, bytes, stream) },
        };
        // SAFETY: only `to` is written, and it was exclusive.
        unsafe { self.submit_step(&uses, || (bytes > 0).then_some(Work::Fill(byte)), fill) }
    }

    /// # Safety
    ///
    /// Each range must be listed in `uses`, or else stay valid until the copy has finished.
    pub(super) unsafe fn copy_bytes(
        &self,
        uses: &Uses<'_>,
        from: u64,
        to: u64,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        let copy = |driver: &Table, stream| unsafe {
            CopyRoute::Direct.queue(driver, stream, from, to, bytes)
        };
        // SAFETY: as above.
        unsafe { self.submit_now(uses, copy) }
    }
}

impl<T: Element> Slice<'_, T> {
    /// A download for a caller that names no stream, which the device's own stream does.
    ///
    /// # Safety
    ///
    /// `to` must have room for the elements, whose bytes are not checked.
    pub(crate) unsafe fn download_alone(self, to: *mut T) -> Result<()> {
        let device = self.device();
        // SAFETY: the contract is the same.
        let (read, stamp) = unsafe { device.stream().download_raw(self, to)? };
        // The results of a stream that the program made have nothing to do with the device's own.
        match read.is_of_another_stream() {
            true => read.check(),
            false => read.check_download(device.stream(), &stamp),
        }
    }
}

fn require_same_length(from: usize, to: usize) -> Result<()> {
    match from == to {
        true => Ok(()),
        false => Err(Error::LengthMismatch { from, to }),
    }
}
