//! The runtime's buffers over imported arrays, and the arrays' lifetime.

use std::any::Any;
use std::mem;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use anywarp_runtime::place::Place;
use anywarp_runtime::raw::{PointerInfo, SliceExt};
use anywarp_runtime::{Buffer, Device, Location, PageableBuffer, PinnedBuffer, Slice, SliceMut};
use anywarp_sys::MemoryType;
use pyo3::prelude::*;

use crate::dlpack::Array;
use crate::error::{Error, Result};
use crate::stream::Framework;
use crate::{buffer, fork, release};

/// Some arrays in one place. They stay alive until this is dropped and their work has ended.
///
/// Dropping it may take the GIL, so only Python's threads and the release thread may do that.
pub(crate) struct Storage {
    /// `None` for host memory.
    pub(crate) device: Option<Device>,
    pub(crate) framework: Option<Framework>,
    pub(crate) spans: Vec<Range<u64>>,
    is_read_only: bool,
    /// Host memory has buffers for each driver that it meets: the CPU device's, and NVIDIA's. They
    /// are made on first use, so that work on the host alone never starts CUDA.
    buffers: [OnceLock<Vec<AnyBuffer>>; 2],
    arrays: Option<Arc<Arrays>>,
}

impl Storage {
    /// Each of `spans` becomes one of a cache's buffers, and must lie within the memory of `arrays`.
    pub(crate) fn new(arrays: Vec<Array>, spans: Vec<Range<u64>>) -> Result<Arc<Self>> {
        let first = arrays.first();
        let device = first.and_then(|array| array.device.clone());
        if let Some(index) = arrays.iter().position(|array| array.device != device) {
            return Err(Error::value(format!(
                "the arrays must be on one device, but array 0 is {} and array {index} is {}",
                arrays[0], arrays[index]
            )));
        }
        Ok(Arc::new(Self {
            device,
            framework: first.and_then(|array| array.framework),
            spans,
            is_read_only: arrays.iter().any(|array| array.is_read_only),
            buffers: Default::default(),
            arrays: Some(Arc::new(Arrays(arrays))),
        }))
    }

    /// Arrays that must be contiguous, as a buffer each.
    pub(crate) fn contiguous(arrays: Vec<Array>, what: &str) -> Result<Arc<Self>> {
        let spans = arrays.iter().map(|array| array.contiguous_span(what));
        let spans = spans.collect::<Result<_>>()?;
        Self::new(arrays, spans)
    }

    pub(crate) fn require_writable(&self) -> Result<()> {
        match self.is_read_only {
            true => Err(Error::value(
                "the destination is read-only, as all of JAX's arrays are",
            )),
            false => Ok(()),
        }
    }

    /// A slice for each span, for `user` to read.
    pub(crate) fn slices(
        &self,
        user: &Device,
    ) -> Result<impl Iterator<Item = Slice<'_, u8>> + use<'_>> {
        let buffers = self.buffers(user)?.iter().cycle();
        Ok(self.spans.iter().zip(buffers).map(|(span, buffer)| {
            let whole = buffer.bytes();
            let offset = |address| (address - whole.address()) as usize;
            whole.slice(offset(span.start)..offset(span.end))
        }))
    }

    /// The same, for `user` to write.
    pub(crate) fn slices_mut(
        &self,
        user: &Device,
    ) -> Result<impl Iterator<Item = SliceMut<'_, u8>> + use<'_>> {
        self.require_writable()?;
        // SAFETY: we never take a host guard, and the Python program orders its own work.
        Ok(self
            .slices(user)?
            .map(|slice| unsafe { slice.assume_exclusive() }))
    }

    /// The slice of a storage that has one array.
    pub(crate) fn slice(&self, user: &Device) -> Result<Slice<'_, u8>> {
        Ok(self.slices(user)?.next().expect("there is one array"))
    }

    /// The same, for writing.
    pub(crate) fn slice_mut(&self, user: &Device) -> Result<SliceMut<'_, u8>> {
        Ok(self.slices_mut(user)?.next().expect("there is one array"))
    }

    /// On the host, a buffer for each span, since only some may be pinned. On a device, one buffer
    /// around them all, since each buffer that a launch uses costs it two locks.
    fn buffers(&self, user: &Device) -> Result<&[AnyBuffer]> {
        let device = self.device.as_ref().unwrap_or(user);
        let slot = &self.buffers[usize::from(device.info().is_cpu())];
        if let Some(buffers) = slot.get() {
            return Ok(buffers);
        }
        let spans = self.spans.iter().cloned();
        let made: Result<_> = match self.device {
            None => spans.map(|span| self.adopt_host(device, &span)).collect(),
            Some(_) => {
                let hull = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
                // SAFETY: the arrays are on this device, and work is given only their own spans.
                let buffer = unsafe { adopt(device, &hull.unwrap_or(0..0), self.arrays.clone())? };
                Ok(vec![AnyBuffer::Device(buffer)])
            }
        };
        let made = made?;
        Ok(slot.get_or_init(|| made))
    }

    /// Whether `user`'s kernels cannot reach some of the memory, because it is not pinned.
    pub(crate) fn is_pageable(&self, user: &Device) -> Result<bool> {
        let is_pageable = |buffer: &AnyBuffer| buffer.bytes().location() == Location::Pageable;
        Ok(self.device.is_none() && self.buffers(user)?.iter().any(is_pageable))
    }

    fn adopt_host(&self, device: &Device, span: &Range<u64>) -> Result<AnyBuffer> {
        let owner = (buffer::registrations_of(span), self.arrays.clone());
        // SAFETY: the span is within the arrays, which are on the host. If we pinned them, they
        // stay pinned. If other code did, it must not undo that while they are in use.
        Ok(unsafe {
            match is_pinned(device, span)? {
                true => AnyBuffer::Pinned(adopt(device, span, owner)?),
                false => AnyBuffer::Pageable(adopt(device, span, owner)?),
            }
        })
    }
}

/// # Safety
///
/// All that work is given of `span` must be in the place `P`, and valid while `owner` lives.
unsafe fn adopt<P: Place>(
    device: &Device,
    span: &Range<u64>,
    owner: impl Any + Send + Sync,
) -> Result<Buffer<u8, P>> {
    let bytes = (span.end - span.start) as usize;
    // SAFETY: the caller vouches for the memory. We never take a host guard, and the Python program
    // orders its streams, as it must anyway for its framework's kernels.
    unsafe {
        let mut buffer = Buffer::adopt_raw(device, span.start, bytes, owner);
        buffer.order_manually()?;
        Ok(buffer)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        let slots = self.buffers.iter_mut().filter_map(OnceLock::take);
        let buffers: Vec<_> = slots.flatten().collect();
        let arrays = self.arrays.take();
        if fork::is_child() && !buffers.is_empty() {
            return mem::forget((buffers, arrays));
        }
        let is_in_use = buffers.iter().any(|buffer| buffer.bytes().is_in_use());
        let release = move || {
            // This waits for their work.
            drop(buffers);
            if let Some(mut arrays) = arrays.and_then(Arc::into_inner) {
                give_back(mem::take(&mut arrays.0));
            }
        };
        match is_in_use {
            true => release::in_background(release),
            false => release(),
        }
    }
}

/// The owner of a storage's buffers. The runtime may be the last to hold it, on any thread.
struct Arrays(Vec<Array>);

impl Drop for Arrays {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            let arrays = mem::take(&mut self.0);
            release::in_background(|| give_back(arrays));
        }
    }
}

/// Calls the frameworks' deleters, unless Python is shutting down.
fn give_back(arrays: Vec<Array>) {
    let arrays = mem::ManuallyDrop::new(arrays);
    Python::try_attach(|_| drop(mem::ManuallyDrop::into_inner(arrays)));
}

/// Whether the driver has pinned all of a span, perhaps in several registrations. DLPack cannot be
/// asked, since PyTorch exports a pinned tensor as a plain one.
fn is_pinned(device: &Device, span: &Range<u64>) -> Result<bool> {
    let mut address = span.start;
    while address < span.end {
        let found = PointerInfo::query(device, address)?;
        if found.kind != MemoryType::HOST || found.bytes_to_end == 0 {
            return Ok(false);
        }
        address += found.bytes_to_end;
    }
    Ok(true)
}

/// A buffer whose place is known only at run time.
enum AnyBuffer {
    Device(Buffer<u8>),
    Pinned(PinnedBuffer<u8>),
    Pageable(PageableBuffer<u8>),
}

impl AnyBuffer {
    fn bytes(&self) -> Slice<'_, u8> {
        match self {
            Self::Device(buffer) => buffer.into(),
            Self::Pinned(buffer) => buffer.into(),
            Self::Pageable(buffer) => buffer.into(),
        }
    }
}
