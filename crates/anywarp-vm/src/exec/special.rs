//! Special registers.

use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use super::affine::Affine;
use super::block::Block;
use super::mask::WARP;
use crate::ir::{Reg, Special};

impl Block<'_> {
    #[inline(never)]
    pub(super) fn read_special(&mut self, special: Special, dst: Reg) {
        let (grid, launch) = (self.grid, self.grid.launch);
        let value = match special {
            Special::Thread(axis) => return self.read_thread(axis.into(), dst),
            Special::Lane => return self.read_by_warp(dst, |_, lane| lane),
            Special::Warp => return self.read_by_warp(dst, |warp, _| warp as u32),
            Special::Block(0) if grid.gangs.are_used() => {
                return self.registers.set_affine(
                    dst,
                    Affine {
                        base: self.index[0].into(),
                        dx: 0,
                        dy: 1,
                    },
                );
            }
            Special::ActiveMask => {
                let active = self.registers.active.clone();
                let first = active.warp(active.first() / WARP);
                if active.warps().any(|warp| active.warp(warp) != first) {
                    return self.read_by_warp(dst, |warp, _| active.warp(warp));
                }
                first.into()
            }
            Special::BlockSize(axis) => launch.block[usize::from(axis)].into(),
            Special::Block(axis) => self.index[usize::from(axis)].into(),
            Special::GridSize(axis) => launch.grid[usize::from(axis)].into(),
            Special::Multiprocessor => self.number % u64::from(launch.multiprocessors.max(1)),
            Special::Multiprocessors => launch.multiprocessors.into(),
            Special::GridId => grid.id,
            Special::Time(shift) => {
                self.progress.lively = true;
                nanoseconds() >> shift
            }
            Special::DynamicShared => launch.dynamic_shared_bytes as u64,
            Special::TotalShared => {
                (grid.info.static_shared_bytes + launch.dynamic_shared_bytes) as u64
            }
            Special::Workspace(shift) => {
                grid.workspace.as_ref().map_or(0, |region| region.address()) >> shift
            }
        };
        self.registers.set_uniform(dst, value);
    }

    fn read_thread(&mut self, axis: usize, dst: Reg) {
        let block = self.grid.launch.block;
        let (dx, dy) = match axis {
            _ if block[axis] == 1 => (0, 0),
            0 => (1, 0),
            _ if self.grid.gangs.are_used() => {
                let thread = self.grid.gangs.first_thread(self.number, 0);
                return self.registers.set_uniform(dst, thread[axis].into());
            }
            _ if block[axis] == self.grid.shape.height => (0, 1),
            _ => {
                let rows = &self.grid.shape.y;
                let coordinate = |row| {
                    if axis == 1 {
                        row % block[1]
                    } else {
                        row / block[1]
                    }
                };
                return self.read_by_warp(dst, |warp, lane| coordinate(rows[warp][lane as usize]));
            }
        };
        self.registers.set_affine(dst, Affine { base: 0, dx, dy });
    }

    fn read_by_warp(&mut self, dst: Reg, value: impl Fn(usize, u32) -> u32) {
        let registers = &mut self.registers;
        for warp in registers.active.warps() {
            registers.spare.view_mut::<[u32; WARP]>()[warp] =
                std::array::from_fn(|lane| value(warp, lane as u32));
        }
        registers.commit(dst);
    }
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
