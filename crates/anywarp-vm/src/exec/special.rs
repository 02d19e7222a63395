//! Special registers.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use super::affine::Affine;
use super::block::Block;
use super::grid::Grid;
use super::mask::WARP;
use super::registers::Registers;
use crate::ir::{Reg, Special};

/// Where a block or a gang is in its grid.
pub(super) struct BlockPosition<'a> {
    pub grid: &'a Grid<'a>,
    /// `%ctaid`; in a gang, that of its first block.
    pub index: [u32; 3],
    pub number: u64,
}

impl<'a> Block<'a> {
    pub(super) fn position(&self) -> BlockPosition<'a> {
        BlockPosition {
            grid: self.grid,
            index: self.index,
            number: self.number,
        }
    }

    /// Reads one of this block's special registers into another file.
    pub(crate) fn read_special(&self, registers: &mut Registers<'_>, special: Special, dst: Reg) {
        read(registers, &self.position(), special, dst);
    }
}

#[inline(never)]
pub(super) fn read(
    registers: &mut Registers<'_>,
    position: &BlockPosition<'_>,
    special: Special,
    dst: Reg,
) {
    let grid = position.grid;
    let launch = position.grid.launch;
    let value = match special {
        Special::Thread(axis) => return read_thread(registers, position, axis.into(), dst),
        Special::Lane => return read_by_warp(registers, dst, |_, lane| lane),
        Special::Warp => return read_by_warp(registers, dst, |warp, _| warp as u32),
        Special::Block(0) if grid.gangs.are_used() => {
            return registers.set_affine(
                dst,
                Affine {
                    base: position.index[0].into(),
                    dx: 0,
                    dy: 1,
                },
            );
        }
        Special::ActiveMask => {
            let active = registers.active.clone();
            let first = active.warp(active.first() / WARP);
            if active.warps().any(|warp| active.warp(warp) != first) {
                return read_by_warp(registers, dst, |warp, _| active.warp(warp));
            }
            first.into()
        }
        Special::BlockSize(axis) => launch.block[usize::from(axis)].into(),
        Special::Block(axis) => position.index[usize::from(axis)].into(),
        Special::GridSize(axis) => launch.grid[usize::from(axis)].into(),
        Special::ClusterSize(axis) => grid.clusters.size[usize::from(axis)].into(),
        Special::ClusterBlocks => grid.clusters.blocks as u64,
        Special::ClusterRank => position.number % grid.clusters.blocks as u64,
        Special::IsExplicitCluster => launch.cluster.is_some().into(),
        Special::Multiprocessor => position.number % u64::from(launch.multiprocessors.max(1)),
        Special::Multiprocessors => launch.multiprocessors.into(),
        Special::GridId => grid.id,
        Special::Time(shift) => nanoseconds() >> shift,
        Special::DynamicShared => launch.dynamic_shared_bytes as u64,
        Special::SharedAddress(variable) => grid.kernel.shared_address(variable).into(),
        Special::TotalShared => {
            (grid.info.static_shared_bytes + launch.dynamic_shared_bytes) as u64
        }
        Special::Workspace(shift) => {
            grid.workspace.as_ref().map_or(0, |region| region.address()) >> shift
        }
    };
    registers.set_uniform(dst, value);
}

fn read_thread(registers: &mut Registers<'_>, position: &BlockPosition<'_>, axis: usize, dst: Reg) {
    let block = position.grid.launch.block;
    let (dx, dy) = match axis {
        _ if block[axis] == 1 => (0, 0),
        0 => (1, 0),
        _ if position.grid.gangs.are_used() => {
            let thread = position.grid.gangs.first_thread(position.number, 0);
            return registers.set_uniform(dst, thread[axis].into());
        }
        _ if block[axis] == position.grid.shape.height => (0, 1),
        _ => {
            let rows = &position.grid.shape.y;
            let coordinate = |row| {
                if axis == 1 {
                    row % block[1]
                } else {
                    row / block[1]
                }
            };
            return read_by_warp(registers, dst, |warp, lane| {
                coordinate(rows[warp][lane as usize])
            });
        }
    };
    registers.set_affine(dst, Affine { base: 0, dx, dy });
}

fn read_by_warp(registers: &mut Registers<'_>, dst: Reg, value: impl Fn(usize, u32) -> u32) {
    for warp in registers.active.warps() {
        registers.spare.view_mut::<[u32; WARP]>()[warp] =
            std::array::from_fn(|lane| value(warp, lane as u32));
    }
    registers.commit(dst);
}

/// Time since 1970, on a clock that never steps back.
fn nanoseconds() -> u64 {
    static START: LazyLock<(Instant, SystemTime)> =
        LazyLock::new(|| (Instant::now(), SystemTime::now()));
    let (instant, time) = *START;
    (time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        + instant.elapsed())
    .as_nanos() as u64
}
