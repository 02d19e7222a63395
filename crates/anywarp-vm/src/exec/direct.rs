//! The commonest loads and stores, by the shortest path: a weak access to one register's worth of
//! bytes, at a uniform or affine address, or from a sparse group. Anything else is left to `access`.

use super::access::{Batch, Intent, Pattern, generic, width_mask};
use super::block::{Block, Step};
use super::link::Operands;
use super::mask::WARP;
use super::observer::Event;
use super::registers::{Lane, kind};
use super::segment::Segment;
use super::transfer::{self, Stride};
use crate::ir::{Access, Instruction, Order, Reg};
use crate::types::Space;

#[inline(always)]
fn is_direct(access: &Access) -> bool {
    access.order == Order::Weak && transfer::fills_one_lane(access)
}

#[inline(always)]
fn intent(stores: bool) -> Intent {
    if stores { Intent::Write } else { Intent::Read }
}

impl Block<'_> {
    #[inline(always)]
    pub(super) fn load(
        &mut self,
        access: &Access,
        operands: &Operands,
        instruction: &Instruction,
    ) -> Step {
        let address = operands.src[0];
        match self.registers[address].kind {
            kind::UNIFORM if access.space != Space::Local => {
                self.load_uniform(access, operands, instruction)
            }
            kind::AFFINE if is_direct(access) => self.vectorised(
                #[inline(always)]
                |block| block.move_directly::<false>(access, operands),
            ),
            kind::VARYING if self.suits_sparse(access) => self.vectorised(
                #[inline(always)]
                |block| block.move_sparsely::<false>(access, operands),
            ),
            _ => self.load_rows(access, &instruction.dst, address),
        }
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        access: &Access,
        operands: &Operands,
        instruction: &Instruction,
    ) -> Step {
        let address = operands.src[0];
        if self.suits_sparse(access)
            && !self.registers.bounds.solid
            && self.registers[address].kind != kind::UNIFORM
        {
            self.vectorised(
                #[inline(always)]
                |block| block.move_sparsely::<true>(access, operands),
            )
        } else if self.registers[address].kind == kind::AFFINE && is_direct(access) {
            self.vectorised(
                #[inline(always)]
                |block| block.move_directly::<true>(access, operands),
            )
        } else {
            self.store_rows(access, address, &instruction.src[1..])
        }
    }

    /// Runs `body`, compiled for this processor's vector instructions.
    #[inline(always)]
    fn vectorised(&mut self, body: impl FnOnce(&mut Self) -> Step) -> Step {
        self.registers.simd.run(
            self,
            #[inline(always)]
            move |_, block| body(block),
        )
    }

    /// Loads from an address that all lanes share.
    #[inline(never)]
    fn load_uniform(
        &mut self,
        access: &Access,
        operands: &Operands,
        instruction: &Instruction,
    ) -> Step {
        let address = operands.src[0];
        let (target, size) = (
            generic(access, self.registers[address].base),
            u64::from(access.size),
        );
        let segment = self.find_segment(target, size, access.space, Intent::Read);
        let Some(segment) =
            segment.filter(|segment| segment.space != Space::Local && target & (size - 1) == 0)
        else {
            return self.load_rows(access, &instruction.dst, address);
        };
        let first = target - segment.start;
        if self.observer.is_some() || !is_direct(access) {
            let pattern = Pattern::Strided {
                first,
                dx: 0,
                dy: 0,
            };
            return self.load_once(access, &instruction.dst, &Batch { segment, pattern });
        }
        let memory = segment.host.wrapping_add(first as usize);
        // SAFETY: the segment holds `size` bytes there, which is 4 or 8.
        let value = unsafe {
            if size == 4 {
                memory.cast::<u32>().read_unaligned().into()
            } else {
                memory.cast::<u64>().read_unaligned()
            }
        };
        self.registers.set_uniform(operands.dst, value);
        Ok(())
    }

    /// Moves the row of an affine address.
    #[inline(always)]
    fn move_directly<const STORE: bool>(&mut self, access: &Access, operands: &Operands) -> Step {
        let [address, value, ..] = operands.src;
        let found = self.stride(access, intent(STORE), address);
        let Some((segment, stride)) = found.filter(|found| found.0.space != Space::Local) else {
            return self.move_generally::<STORE>(access, operands);
        };
        if STORE {
            self.registers.fill(value);
        }
        if self.observer.is_some() {
            self.announce(access, &stride.batch(segment), STORE.then_some(value))?;
        }
        if access.size == 4 {
            self.move_row::<u32, STORE>(segment.host, stride, value);
        } else {
            self.move_row::<u64, STORE>(segment.host, stride, value);
        }
        self.finish_move::<STORE>(&segment, operands);
        Ok(())
    }

    #[inline(always)]
    fn move_generally<const STORE: bool>(&mut self, access: &Access, operands: &Operands) -> Step {
        let [address, value, ..] = operands.src;
        if STORE {
            self.store_rows(access, address, &[value])
        } else {
            self.load_rows(access, &[operands.dst], address)
        }
    }

    #[inline(always)]
    fn finish_move<const STORE: bool>(&mut self, segment: &Segment, operands: &Operands) {
        if STORE {
            self.progress.changed |= segment.space != Space::Local;
        } else {
            self.registers.commit(operands.dst);
        }
    }

    /// Stores `value`, or loads the spare row.
    #[inline(always)]
    fn move_row<T: Lane, const STORE: bool>(&mut self, host: *mut u8, stride: Stride, value: Reg) {
        let (area, registers) = (self.registers.bounds, &mut self.registers);
        let row = if STORE {
            &mut registers.file[value.index()].row
        } else {
            &mut registers.spare
        };
        let values = &mut row.view_mut::<T>()[registers.shape.lanes(area)];
        // SAFETY: the stride was proved for this rectangle, in the segment at `host`.
        unsafe { transfer::strided::<T, STORE>(host, stride, area, values) };
    }

    /// An observer wants whole batches, which take a pass over every lane of every active warp.
    #[inline(always)]
    fn suits_sparse(&self, access: &Access) -> bool {
        self.registers.is_sparse && self.observer.is_none() && is_direct(access)
    }

    /// Checks and moves one lane at a time. If any lane strays from the first one's segment, the general
    /// path starts again, which at worst repeats some stores.
    #[inline(always)]
    fn move_sparsely<const STORE: bool>(&mut self, access: &Access, operands: &Operands) -> Step {
        let [address, value, ..] = operands.src;
        let first = self.lane_address(access, address, self.registers.active.first());
        let found = self.find_segment(first, access.size.into(), access.space, intent(STORE));
        let Some(segment) = &found else {
            return self.move_generally::<STORE>(access, operands);
        };
        self.registers.fill(address);
        self.registers.fill(value);
        let is_done = match (access.size, self.registers[address].wide) {
            (4, false) => self.move_lanes::<u32, u32, STORE>(access, segment, address, value),
            (4, true) => self.move_lanes::<u32, u64, STORE>(access, segment, address, value),
            (_, false) => self.move_lanes::<u64, u32, STORE>(access, segment, address, value),
            (_, true) => self.move_lanes::<u64, u64, STORE>(access, segment, address, value),
        };
        if !is_done {
            return self.move_generally::<STORE>(access, operands);
        }
        self.finish_move::<STORE>(segment, operands);
        Ok(())
    }

    /// Stores `value`, or loads the spare row, through addresses of type `A`. Says whether all were sound.
    #[inline(always)]
    fn move_lanes<T: Lane, A: Lane, const STORE: bool>(
        &mut self,
        access: &Access,
        segment: &Segment,
        address: Reg,
        value: Reg,
    ) -> bool {
        let (size, is_local) = (size_of::<T>() as u64, segment.space == Space::Local);
        if !segment.start.is_multiple_of(size) || is_local && size > 4 {
            return false;
        }
        let bias = access
            .offset
            .wrapping_add(access.space.window())
            .wrapping_sub(segment.start);
        let (mask, host, elements) = (width_mask(access.space), segment.host, segment.len / size);
        let pitch = 4 * WARP * self.grid.shape.warps;
        let (lanes, file, spare) = self.registers.by_lane();
        // With one length for all rows, each lane takes one check of its index.
        let addresses = &file[address.index()].row.view::<A>()[..pitch / 4];
        // Rotating turns a misaligned offset into a huge index.
        let index = move |lane: usize| {
            let index =
                (bias.wrapping_add(addresses[lane].into()) & mask).rotate_right(size.ilog2());
            (index < elements).then_some(index as usize)
        };
        let values = &file[value.index()].row.view::<T>()[..addresses.len()];
        let results = &mut spare.view_mut::<T>()[..addresses.len()];
        // SAFETY: the segment holds the element of each index, and allows the access. Local memory
        // has a word of each lane in turn.
        unsafe {
            if is_local {
                move_each::<T, STORE>(lanes, values, results, |lane| {
                    Some(host.add(index(lane)? * pitch + 4 * lane))
                })
            } else {
                move_each::<T, STORE>(lanes, values, results, |lane| {
                    Some(host.add(index(lane)? * size_of::<T>()))
                })
            }
        }
    }

    /// Tells the observer of a read, or of a write of `value`.
    #[inline(never)]
    fn announce(&mut self, access: &Access, batch: &Batch, value: Option<Reg>) -> Step {
        let Some(value) = value else {
            return self.notify(|| Event::Access {
                access,
                intent: Intent::Read,
                batch,
                data: &[],
            });
        };
        let row = std::mem::take(&mut self.registers.file[value.index()].row);
        let result = self.notify(|| Event::Access {
            access,
            intent: Intent::Write,
            batch,
            data: row.view(),
        });
        self.registers.file[value.index()].row = row;
        result
    }
}

/// Stores `values` or loads `results`, until a lane has no place. Says whether all had one.
///
/// # Safety
///
/// Each place must be valid for the access.
#[inline(always)]
unsafe fn move_each<T: Lane, const STORE: bool>(
    lanes: &[u16],
    values: &[T],
    results: &mut [T],
    place: impl Fn(usize) -> Option<*mut u8>,
) -> bool {
    for lane in lanes.iter().map(|&lane| usize::from(lane)) {
        let Some(memory) = place(lane).map(<*mut u8>::cast::<T>) else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe {
            if STORE {
                memory.write_unaligned(values[lane])
            } else {
                results[lane] = memory.read_unaligned()
            }
        }
    }
    true
}
