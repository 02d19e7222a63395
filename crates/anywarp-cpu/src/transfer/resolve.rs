//! Finds the allocations under a transfer: when it is made, and again when it runs.

use anywarp_sys::{AccessFlags, Context, Device, Status};
use anywarp_vm::{CheckLevel, RegionKind, Report, ReportKind};

use super::{MemorySpace, Regions, Transfer, TransferExtent, TransferSide};
use crate::context::Contexts;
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
    allocations: &Allocations,
    contexts: &mut Contexts,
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

    if let Some(covering) = allocations.covering(span) {
        valid(covering.iter().all(|found| found.access().0 >= needed.0))?;
        let space = match covering[0].region.kind() {
            RegionKind::Pinned => MemorySpace::Pinned,
            RegionKind::Managed => MemorySpace::Managed,
            _ => MemorySpace::Device,
        };
        return Ok(TransferSide { space, ..side });
    }
    valid(allocations.holding(address).is_none())?;
    match (vacancy(address), claim) {
        (Vacancy::Foreign, ClaimedAddress::Any(_)) => return Ok(side),
        (Vacancy::Freed(_), _) => {
            let context = contexts.get_mut(context)?;
            if context.settings.check != CheckLevel::Off {
                context.report(vec![use_after_free(address)]);
            }
        }
        _ => {}
    }
    Err(Status::INVALID_VALUE)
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
    let pin =
        |found: &Allocation| (found.liveness != Liveness::Dormant).then(|| found.region.clone());
    allocations
        .covering(side.span(extent)?)?
        .into_iter()
        .map(pin)
        .collect()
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
