//! Queues a chunk's rectangles, on the copy engines or for the host.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anywarp_runtime::raw::{CopyRoute, StreamExt};
use anywarp_runtime::{Location, SliceMut, Stream, Uses};
use anywarp_sys::{self as sys, CallError, Table};

use super::CopyCall;
use super::rects::{Estimate, Rect};
use crate::cache::View;
use crate::host_copy::{self, Stores};
use crate::pacing::Pacer;
use crate::profile::Direction;
use crate::rows::{self, Rows};
use crate::{BusProfile, Result};

/// The copies between one staging or bounce buffer and the remote cache.
pub(super) struct RectCopies<'a> {
    rects: Vec<Rect>,
    direction: Direction,
    remote: &'a View<'a>,
    remote_uses: Uses<'a>,
    staging: SliceMut<'a, u8>,
}

impl<'a> RectCopies<'a> {
    /// Lists the remote side of each rectangle as used.
    pub(super) fn new(
        rects: Vec<Rect>,
        staging: SliceMut<'a, u8>,
        remote: &'a View<'a>,
        direction: Direction,
    ) -> Self {
        let mut remote_uses = Uses::new();
        for rect in &rects {
            match direction {
                Direction::Offload => remote_uses.writes(rect.remote_span(remote)),
                Direction::Onboard => remote_uses.reads(rect.remote_span(remote)),
            };
        }
        Self {
            rects,
            direction,
            remote,
            remote_uses,
            staging,
        }
    }

    /// Leaves it to the caller to order this use of the remote cache.
    pub(super) fn without_remote_uses(self) -> Self {
        Self {
            remote_uses: Uses::new(),
            ..self
        }
    }

    /// Queues the rectangles on the copy engines, and returns the call that it chose.
    ///
    /// # Safety
    ///
    /// In an offload, the caller must have exclusive access to the remote cache. The pacer must be
    /// that of `stream`.
    pub(super) unsafe fn queue_on_copy_engines(
        self,
        stream: &Stream,
        profile: &BusProfile,
        mut pacer: Pacer<'_>,
    ) -> Result<CopyCall> {
        let calls = self.choose_calls(stream, profile)?;
        let chosen = calls.kind();
        // SAFETY: every rectangle lies within memory that is listed or that the caller has ordered,
        // and no two overlap where they are written. The caller vouches for what is written.
        unsafe {
            stream.submit(&self.into_uses(), |driver, raw| {
                calls.queue(driver, raw, &mut pacer)
            })?
        };
        Ok(chosen)
    }

    fn choose_calls(&self, stream: &Stream, profile: &BusProfile) -> Result<DriverCalls> {
        if let Some(routes) = self.peer_routes(stream)? {
            return Ok(DriverCalls::Peer(self.rows(), routes));
        }
        let call = match profile.preferred_copy_call {
            None | Some(CopyCall::Kernel) => {
                Estimate::of(&self.rects, self.direction, profile).call
            }
            Some(preferred) => preferred,
        };
        if call == CopyCall::RowByRow {
            return Ok(DriverCalls::RowByRow(self.rows()));
        }
        if call == CopyCall::Batched
            && let Some(rows) = self.batch_rows(stream)
        {
            return Ok(DriverCalls::Batched(rows));
        }
        Ok(DriverCalls::TwoDimensional(self.rows()))
    }

    /// Queues the rectangles for the host to copy.
    ///
    /// # Safety
    ///
    /// As for [`RectCopies::queue_on_copy_engines`], and both sides must be in the host's memory.
    pub(super) unsafe fn queue_on_host(self, stream: &Stream) -> Result<()> {
        let rows = self.rows();
        let uses = self.into_uses();
        // SAFETY: the rows lie within memory that `uses` lists, and copying makes no CUDA call.
        Ok(unsafe { stream.submit_host(&uses, move || host_copy::copy(rows, Stores::Streamed)) }?)
    }

    fn into_uses(mut self) -> Uses<'a> {
        self.remote_uses.writes(self.staging);
        self.remote_uses
    }

    /// Slicing the staging buffer checks the rectangle against it.
    fn place(&self, rect: &Rect, remote_address: u64) -> Rows {
        let staged = self.staging.slice(rect.staged_span());
        rect.placed(staged.address(), remote_address, self.direction)
    }

    fn rows(&self) -> Vec<Rows> {
        let place = |rect: &Rect| self.place(rect, rect.remote_span(self.remote).address());
        self.rects.iter().map(place).collect()
    }

    /// The rows for the batched copy, which takes the addresses that kernels use. It gives `None`
    /// if the driver lacks that call, or if a rectangle has no such address.
    fn batch_rows(&self, stream: &Stream) -> Option<Vec<Rows>> {
        if !rows::can_batch(stream.device().info().driver().table()) {
            return None;
        }
        let mut rows = Vec::with_capacity(self.rects.len());
        for rect in &self.rects {
            rows.push(self.place(rect, rect.remote_span(self.remote).device_address().ok()?));
        }
        Some(rows)
    }

    /// The route of each rectangle, if any of them needs the peer copy.
    fn peer_routes(&self, stream: &Stream) -> Result<Option<Vec<CopyRoute>>> {
        let mut by_buffer = BTreeMap::new();
        for rect in &self.rects {
            let buffer = self.remote.buffers[rect.buffer()];
            if buffer.location() == Location::Device
                && let Entry::Vacant(unknown) = by_buffer.entry(rect.buffer())
            {
                let (from, to) = self.direction.arrange(self.staging.slice(..), buffer);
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
enum DriverCalls {
    /// One for each rectangle.
    TwoDimensional(Vec<Rows>),
    /// One for many rows.
    Batched(Vec<Rows>),
    /// One for each row.
    RowByRow(Vec<Rows>),
    /// One for each row, along its rectangle's route to another device.
    Peer(Vec<Rows>, Vec<CopyRoute>),
}

impl DriverCalls {
    fn kind(&self) -> CopyCall {
        match self {
            Self::TwoDimensional(_) => CopyCall::TwoDimensional,
            Self::Batched(_) => CopyCall::Batched,
            Self::RowByRow(_) | Self::Peer(..) => CopyCall::RowByRow,
        }
    }

    /// # Safety
    ///
    /// As for [`rows::queue_batches`] and [`Pacer::queue`], on a stream of the device that chose
    /// the routes.
    unsafe fn queue(
        self,
        driver: &Table,
        stream: sys::Stream,
        pacer: &mut Pacer<'_>,
    ) -> Result<(), CallError> {
        // SAFETY: the caller vouches for the memory, the routes and the pacer.
        unsafe {
            match self {
                Self::TwoDimensional(all) => pacer.queue_in_calls(driver, stream, all),
                Self::Batched(all) => pacer.queue_in_batches(driver, stream, all),
                Self::RowByRow(all) => {
                    pacer.queue_in_calls(driver, stream, all.into_iter().flat_map(Rows::each))
                }
                Self::Peer(all, routes) => all.iter().zip(routes).try_for_each(|(rows, route)| {
                    pacer.queue(driver, stream, rows.each(), |burst| {
                        burst.iter().try_for_each(|row| {
                            route.queue(driver, stream, row.from, row.to, row.width)
                        })
                    })
                }),
            }
        }
    }
}
