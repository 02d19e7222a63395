//! Finds the allocations under a transfer: when it is made, and again when it runs.

use std::ops::Range;

use anywarp_sys::{AccessFlags, Context, Device, Status};
use anywarp_vm::{CheckLevel, RegionKind, Report, ReportKind};

use super::{MemorySpace, Regions, Transfer, TransferExtent, TransferSide};
use crate::driver::Driver;
use crate::host_memory::{Vacancy, vacancy};
use crate::memory::{Allocation, Allocations, Liveness, Pools};
use crate::{Result, valid};

/// What the caller says that an address is.
#[derive(Clone, Copy)]
pub(crate) enum ClaimedAddress {
    /// Memory that the driver knows.
    Device(u64),
    /// That, or else the caller's own.
    Any(u64),
}

impl ClaimedAddress {
    pub(crate) fn address(self) -> u64 {
        let (Self::Device(address) | Self::Any(address)) = self;
        address
    }
}

/// One side of a transfer as the caller describes it, before it is checked.
#[derive(Clone, Copy)]
pub(crate) struct SideRequest {
    pub(crate) claim: ClaimedAddress,
    pub(crate) pitch: usize,
    pub(crate) layer_pitch: usize,
}

impl SideRequest {
    /// A side of a transfer that has a single row.
    pub(crate) fn linear(claim: ClaimedAddress) -> Self {
        Self {
            claim,
            pitch: 0,
            layer_pitch: 0,
        }
    }
}

/// Checks one side of a transfer that is being made in `context`.
pub(crate) fn check_side(
    driver: &mut Driver,
    context: Context,
    request: SideRequest,
    extent: TransferExtent,
    needed: AccessFlags,
) -> Result<TransferSide> {
    let SideRequest {
        claim,
        pitch,
        layer_pitch,
    } = request;
    let allocations = &driver.allocations;
    let address = allocations.without_alias(claim.address());
    let side = TransferSide {
        address,
        pitch,
        layer_pitch,
        space: MemorySpace::Pageable,
    };
    valid(address != 0 && (extent.height == 1 || pitch >= extent.width))?;
    let span = side.span(extent).ok_or(Status::INVALID_VALUE)?;
    valid(extent.depth == 1 || layer_pitch >= pitch * (extent.height - 1) + extent.width)?;

    let covering = allocations.covering(span.clone());
    if let Some(found) = &covering {
        valid(found.iter().all(|found| found.access().0 >= needed.0))?;
        let space = match found[0].region.kind() {
            RegionKind::Pinned => MemorySpace::Pinned,
            RegionKind::Managed => MemorySpace::Managed,
            _ => MemorySpace::Device,
        };
        // A program may clear or save its whole pool, whatever pieces that has.
        let piece = found[0].piece_holding(address);
        let overrun = piece.filter(|piece| piece.end < span.end && span != found[0].range());
        drop(covering);
        if let Some(piece) = overrun {
            driver.report_and_go_on(context, past_the_end(&span, piece, "a piece of a pool"));
        }
        return Ok(TransferSide { space, ..side });
    }
    if let Some(found) = allocations.holding(address) {
        let report = past_the_end(&span, found.range(), "an allocation");
        driver.report_refused_call(context, report);
        return Err(Status::INVALID_VALUE);
    }
    match (vacancy(address), claim) {
        (Vacancy::Foreign, ClaimedAddress::Any(_)) => return Ok(side),
        (Vacancy::Foreign, ClaimedAddress::Device(_)) => {}
        (Vacancy::Freed(_), _) => {
            let context = driver.contexts.get_mut(context)?;
            if context.settings.check != CheckLevel::Off {
                context.report(vec![use_after_free(address)]);
            }
        }
        (Vacancy::Unused, _) => {
            let message =
                format!("a copy or memset starts at {address:#x}, which is in no allocation");
            driver.report_refused_call(context, Report::new(ReportKind::OutOfBounds, message));
        }
    }
    Err(Status::INVALID_VALUE)
}

fn past_the_end(span: &Range<u64>, bounds: Range<u64>, what: &str) -> Report {
    let Range { start, end } = bounds;
    let message = format!(
        "a copy or memset touches bytes {}..{} of {what} ({} bytes at {start:#x})",
        span.start - start,
        span.end - start,
        end - start,
    );
    Report::new(ReportKind::OutOfBounds, message)
}

/// Refuses a copy between two devices that only the peer calls can make: one with an end in
/// pooled or mapped memory that `device` has not been granted.
pub(crate) fn check_reach(
    allocations: &Allocations,
    pools: &Pools,
    device: Device,
    transfer: &Transfer,
) -> Result {
    let under = |side: TransferSide| {
        let span = side.span(transfer.extent)?;
        (side.space == MemorySpace::Device).then(|| allocations.covering(span))?
    };
    let (Some(src), Some(dst)) = (transfer.source_side().and_then(under), under(transfer.dst))
    else {
        return Ok(());
    };
    let mut both = src.iter().chain(&dst);
    let is_closed = both.any(|found| found.is_closed_to(device, pools));
    valid(src[0].device == dst[0].device || !is_closed)
}

/// The regions under one side of a transfer that is about to run, which keep its memory alive.
/// `None` if it has been freed.
pub(crate) fn pin_side(
    allocations: &Allocations,
    side: TransferSide,
    extent: TransferExtent,
) -> Option<Regions> {
    if side.space == MemorySpace::Pageable {
        return Some(Regions::new());
    }
    allocations.pin(side.span(extent)?)
}

impl Allocations {
    /// The regions that hold a range, which keep its memory alive. `None` unless all of it is live.
    pub(crate) fn pin(&self, range: Range<u64>) -> Option<Regions> {
        let pin = |found: &Allocation| {
            (found.liveness != Liveness::Dormant).then(|| found.region.clone())
        };
        self.covering(range)?.into_iter().map(pin).collect()
    }
}

pub(crate) fn use_after_free(address: u64) -> Report {
    let place = match vacancy(address) {
        Vacancy::Freed(start) if start <= address => {
            format!("offset {} of the allocation at {start:#x}", address - start)
        }
        _ => format!("the memory at {address:#x}"),
    };
    let message = format!("a copy or memset touches {place}, which has been freed");
    Report::new(ReportKind::UseAfterFree, message)
}
