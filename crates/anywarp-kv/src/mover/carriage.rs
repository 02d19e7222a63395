//! Queues a chunk's rectangles, on the copy engines or for the host.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anywarp_runtime::{CopyRoute, Location, SliceMut, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Table};

use super::rects::{self, Rect};
use crate::Result;
use crate::cache::View;
use crate::crew::{self, Stores};
use crate::engine::Way;
use crate::rows::{self, Rows};

/// Rectangles with their memory and direction.
pub(super) struct Carriage<'a> {
    rects: Vec<Rect>,
    way: Way,
    far: &'a View<'a>,
    far_uses: Uses<'a>,
    staging: SliceMut<'a, u8>,
}

impl<'a> Carriage<'a> {
    /// Lists the far side of each rectangle as used.
    pub(super) fn new(
        rects: Vec<Rect>,
        staging: SliceMut<'a, u8>,
        far: &'a View<'a>,
        way: Way,
    ) -> Self {
        let mut far_uses = Uses::new();
        for rect in &rects {
            match way {
                Way::Out => far_uses.writes(rect.far_span(far)),
                Way::In => far_uses.reads(rect.far_span(far)),
            };
        }
        Self {
            rects,
            way,
            far,
            far_uses,
            staging,
        }
    }

    /// Leaves it to the caller to order this use of the far cache.
    pub(super) fn claimed(self) -> Self {
        Self {
            far_uses: Uses::new(),
            ..self
        }
    }

    /// Queues the rectangles on the copy engines, in a batch if that takes less of their time.
    ///
    /// # Safety
    ///
    /// On the way out, the caller must have exclusive access to the far cache.
    pub(super) unsafe fn by_driver(self, stream: &Stream) -> Result<()> {
        let calls = match self.peer_routes(stream)? {
            Some(routes) => Calls::Linear(self.rows(), routes),
            None => match self.batch(stream) {
                Some(rows) => Calls::Batched(rows),
                None => Calls::Rectangular(self.rows()),
            },
        };
        // SAFETY: every rectangle lies within memory that is listed or claimed, and no two of them
        // overlap where they are written. The caller vouches for what is written.
        Ok(unsafe { stream.submit(&self.into_uses(), |driver, raw| calls.queue(driver, raw)) }?)
    }

    /// Queues the rectangles for the host to copy.
    ///
    /// # Safety
    ///
    /// As for [`Carriage::by_driver`], and both sides must be in the host's memory.
    pub(super) unsafe fn by_host(self, stream: &Stream) -> Result<()> {
        let rows = self.rows();
        let uses = self.into_uses();
        // SAFETY: the rows lie within memory that `uses` lists, and copying makes no CUDA call.
        Ok(unsafe { stream.submit_host(&uses, move || crew::copy(rows, Stores::Streamed)) }?)
    }

    fn into_uses(mut self) -> Uses<'a> {
        self.far_uses.writes(self.staging);
        self.far_uses
    }

    /// Slicing the staging buffer checks the rectangle against it.
    fn place(&self, rect: &Rect, far_address: u64) -> Rows {
        let staged = self.staging.slice(rect.staged_span());
        rect.placed(staged.address(), far_address, self.way)
    }

    fn rows(&self) -> Vec<Rows> {
        let place = |rect: &Rect| self.place(rect, rect.far_span(self.far).address());
        self.rects.iter().map(place).collect()
    }

    /// The rows for the batched copy, which takes the addresses that kernels do, if it is faster.
    fn batch(&self, stream: &Stream) -> Option<Vec<Rows>> {
        let (singly, batched) = rects::costs(&self.rects, self.way);
        let is_faster = self.rects.len() > 1 && batched < singly;
        if !is_faster || !rows::can_batch(stream.device().info().driver().table()) {
            return None;
        }
        let mut rows = Vec::with_capacity(self.rects.len());
        for rect in &self.rects {
            rows.push(self.place(rect, rect.far_span(self.far).device_address().ok()?));
        }
        Some(rows)
    }

    /// The route of each rectangle, if any of them needs the peer copy.
    fn peer_routes(&self, stream: &Stream) -> Result<Option<Vec<CopyRoute>>> {
        let mut by_buffer = BTreeMap::new();
        for rect in &self.rects {
            let buffer = self.far.buffers[rect.buffer()];
            if buffer.location() == Location::Device
                && let Entry::Vacant(unknown) = by_buffer.entry(rect.buffer())
            {
                let (from, to) = self.way.arrange(self.staging.slice(..), buffer);
                unknown.insert(stream.copy_route(from, to)?);
            }
        }
        if by_buffer.values().all(|&route| route == CopyRoute::Direct) {
            return Ok(None);
        }
        let route = |rect: &Rect| *by_buffer.get(&rect.buffer()).unwrap_or(&CopyRoute::Direct);
        Ok(Some(self.rects.iter().map(route).collect()))
    }
}

/// The driver's calls that carry a chunk.
enum Calls {
    /// One for each rectangle.
    Rectangular(Vec<Rows>),
    /// One for many rows.
    Batched(Vec<Rows>),
    /// One for each row, along its rectangle's route.
    Linear(Vec<Rows>, Vec<CopyRoute>),
}

impl Calls {
    /// # Safety
    ///
    /// As for [`rows::queue_batches`], on a stream of the device that chose the routes.
    unsafe fn queue(self, driver: &Table, stream: sys::Stream) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the memory and the routes.
        unsafe {
            match self {
                Self::Rectangular(all) => {
                    all.iter().try_for_each(|rows| rows.queue(driver, stream))
                }
                Self::Batched(all) => rows::queue_batches(driver, stream, all.into_iter()),
                Self::Linear(all, routes) => {
                    all.iter().zip(routes).try_for_each(|(rows, route)| {
                        rows.each().try_for_each(|row| {
                            route.queue(driver, stream, row.from, row.to, row.width)
                        })
                    })
                }
            }
        }
    }
}
