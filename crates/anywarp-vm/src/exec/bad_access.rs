//! Explains why an access is not allowed.

use super::batch::Intent;
use super::block::Block;
use crate::ir::Access;
use crate::ir::cluster::rank_of;
use crate::types::Space;
use crate::{Report, ReportKind};

/// A bad address is reported against the nearest allocation if it is less than twice that one's
/// length, plus this, from its start.
const NEARBY_BYTES: u64 = 1 << 20;

#[cold]
pub(super) fn explain(
    block: &mut Block<'_>,
    address: u64,
    access: &Access,
    intent: Intent,
    lane: usize,
) -> Box<Report> {
    let memory = block.grid.instance.memory();
    let size = u64::from(access.size);
    let segment = block
        .memory
        .look_up(&mut block.frames, address)
        .or_else(|| {
            let nearest = memory
                .nearest(address)
                .filter(|_| Space::of(address) == Space::Global)?;
            let is_close =
                address.abs_diff(nearest.address()) < nearest.len() as u64 * 2 + NEARBY_BYTES;
            block
                .memory
                .look_up(&mut block.frames, nearest.address())
                .filter(|_| is_close)
        });
    let place = segment.map(|segment| {
        format!(
            "offset {} of {}",
            address.wrapping_sub(segment.start) as i64,
            block.describe(&segment)
        )
    });
    let (kind, problem) = match (segment, place, memory.was_freed(address)) {
        (.., Some(freed)) => {
            let offset = address - freed.start;
            let len = freed.end - freed.start;
            (
                ReportKind::UseAfterFree,
                format!(
                    "offset {offset} of a freed allocation ({len} bytes at {:#x})",
                    freed.start
                ),
            )
        }
        (Some(segment), Some(place), _)
            if segment.holds(address, 1) && address & (size - 1) != 0 =>
        {
            (
                ReportKind::Misaligned,
                format!("{place}, which is not aligned to {size}"),
            )
        }
        (Some(segment), Some(place), _) if segment.holds(address, size) => {
            let reason = if segment.allows(access.space, Intent::Read) {
                "is read-only".to_owned()
            } else {
                format!("is not {} memory", access.space)
            };
            (ReportKind::OutOfBounds, format!("{place}, which {reason}"))
        }
        (_, Some(place), _) => (ReportKind::OutOfBounds, place),
        _ if Space::of(address) == Space::Shared => {
            let rank = rank_of(address).unwrap_or(block.rank);
            let blocks = block.grid.clusters.blocks;
            let problem = format!("the shared memory of rank {rank}, in a cluster of {blocks}");
            (ReportKind::OutOfBounds, problem)
        }
        _ => {
            let space = Space::of(address);
            let address = address - Space::of(address).window();
            (
                ReportKind::OutOfBounds,
                format!("{space} address {address:#x}, which is in no allocation"),
            )
        }
    };
    let mut report = block.fault(kind, lane, format!("{size}-byte {intent} at {problem}"));
    let segment = segment.filter(|_| kind != ReportKind::UseAfterFree);
    report.place = segment.map(|segment| segment.place(block.describe(&segment), address));
    report
}
