//! The commonest loads and stores, by the shortest path: a weak access to one register's worth of
//! bytes, at a uniform or affine address, or from a sparse group. Anything else is left to `access`.

use super::access;
use super::access::{generic, width_mask};
use super::batch::{Batch, Intent, Pattern};
use super::block::{Block, ExecResult};
use super::forward;
use super::link::Operands;
use super::mask::WARP;
use super::observer::Event;
use super::registers::kind;
use super::row::Lane;
use super::segment::Segment;
use super::transfer::{self, Stride};
use crate::ir::{Access, Instruction, MemoryOrder, Reg};
use crate::types::Space;

#[inline(always)]
fn is_direct(access: &Access) -> bool {
    access.order == MemoryOrder::Weak && transfer::fills_one_lane(access)
}

#[inline(always)]
fn intent(stores: bool) -> Intent {
    if stores { Intent::Write } else { Intent::Read }
}

/// `MAY_FORWARD` says that the load is an [`Action::ForwardedLoad`](super::link::Action).
#[inline(always)]
pub(super) fn load<const MAY_FORWARD: bool>(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
    instruction: &Instruction,
) -> ExecResult {
    let address = operands.src[0];
    match block.registers[address].kind {
        kind::UNIFORM if access.space != Space::Local => {
            load_uniform(block, access, operands, instruction)
        }
        kind::AFFINE if is_direct(access) => vectorised(
            block,
            #[inline(always)]
            |block| move_directly::<false>(block, access, operands, MAY_FORWARD),
        ),
        kind::VARYING if suits_sparse(block, access) => vectorised(
            block,
            #[inline(always)]
            |block| move_sparsely::<false>(block, access, operands),
        ),
        _ => access::load_rows(block, access, &instruction.dst, address),
    }
}

#[inline(always)]
pub(super) fn store(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
    instruction: &Instruction,
) -> ExecResult {
    let address = operands.src[0];
    if block.registers[address].kind == kind::AFFINE
        && !block.registers.bounds.solid
        && block.observer.is_none()
        && is_direct(access)
        && store_masked(block, access, operands)
    {
        Ok(())
    } else if suits_sparse(block, access)
        && !block.registers.bounds.solid
        && block.registers[address].kind != kind::UNIFORM
    {
        vectorised(
            block,
            #[inline(always)]
            |block| move_sparsely::<true>(block, access, operands),
        )
    } else if block.registers[address].kind == kind::AFFINE && is_direct(access) {
        vectorised(
            block,
            #[inline(always)]
            |block| move_directly::<true>(block, access, operands, false),
        )
    } else {
        access::store_rows(block, access, address, &instruction.src[1..])
    }
}

/// Runs `body`, compiled for this processor's vector instructions.
#[inline(always)]
fn vectorised(
    block: &mut Block<'_>,
    body: impl FnOnce(&mut Block<'_>) -> ExecResult,
) -> ExecResult {
    block.registers.simd.run(
        block,
        #[inline(always)]
        move |_, block| body(block),
    )
}

/// Loads from an address that all lanes share.
#[inline(never)]
fn load_uniform(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
    instruction: &Instruction,
) -> ExecResult {
    let address = operands.src[0];
    let target = generic(access, block.registers[address].base);
    let size = u64::from(access.size);
    let segment = block.find_segment(target, size, access.space, Intent::Read);
    let Some(segment) =
        segment.filter(|segment| segment.space != Space::Local && target & (size - 1) == 0)
    else {
        return access::load_rows(block, access, &instruction.dst, address);
    };
    let first = target - segment.start;
    if block.observer.is_some() || !is_direct(access) {
        let pattern = Pattern::Strided {
            first,
            dx: 0,
            dy: 0,
        };
        return access::load_once(block, access, &instruction.dst, &Batch { segment, pattern });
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
    block.registers.set_uniform(operands.dst, value);
    Ok(())
}

/// Moves the row of an affine address.
#[inline(always)]
fn move_directly<const STORE: bool>(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
    may_forward: bool,
) -> ExecResult {
    let [address, value, ..] = operands.src;
    let found = access::find_stride(block, access, intent(STORE), address);
    let Some((segment, stride)) = found.filter(|found| found.0.space != Space::Local) else {
        return move_generally::<STORE>(block, access, operands);
    };
    if STORE {
        block.registers.fill(value);
    }
    if block.observer.is_some() {
        announce(
            block,
            access,
            &stride.batch(segment),
            STORE.then_some(value),
        )?;
    } else if may_forward && forward::try_load(&mut block.registers, &segment, stride, operands.dst)
    {
        return Ok(());
    }
    if access.size == 4 {
        move_row::<u32, STORE>(block, segment.host, stride, value);
    } else {
        move_row::<u64, STORE>(block, segment.host, stride, value);
    }
    finish_move::<STORE>(block, &segment, operands);
    Ok(())
}

#[inline(always)]
fn move_generally<const STORE: bool>(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
) -> ExecResult {
    let [address, value, ..] = operands.src;
    if STORE {
        access::store_rows(block, access, address, &[value])
    } else {
        access::load_rows(block, access, &[operands.dst], address)
    }
}

#[inline(always)]
fn finish_move<const STORE: bool>(block: &mut Block<'_>, segment: &Segment, operands: &Operands) {
    if STORE {
        block.progress.note_store(segment.space);
    } else {
        block.registers.commit(operands.dst);
    }
}

/// Stores `value`, or loads the spare row.
#[inline(always)]
fn move_row<T: Lane, const STORE: bool>(
    block: &mut Block<'_>,
    host: *mut u8,
    stride: Stride,
    value: Reg,
) {
    let area = block.registers.bounds;
    let registers = &mut block.registers;
    let row = if STORE {
        &mut registers.file[value.index()].row
    } else {
        &mut registers.spare
    };
    let values = &mut row.view_mut::<T>()[registers.shape.lanes(area)];
    // SAFETY: the stride was proved for this rectangle, in the segment at `host`.
    unsafe { transfer::strided::<T, STORE>(host, stride, area, values) };
}

/// Stores from a group with gaps in it, if neighbouring lanes have neighbouring addresses. Says
/// whether it did.
#[inline(never)]
fn store_masked(block: &mut Block<'_>, access: &Access, operands: &Operands) -> bool {
    let [address, value, ..] = operands.src;
    let found = access::find_rectangle(block, access, Intent::Write, address);
    let Some((segment, stride)) = found.filter(|found| found.0.space != Space::Local) else {
        return false;
    };
    let registers = &mut block.registers;
    let Some(origin) = stride.row_origin(access.size.into(), registers) else {
        return false;
    };
    registers.fill(value);
    let memory = segment.host.wrapping_offset(origin);
    // SAFETY: the stride was proved for a rectangle that holds every active lane.
    unsafe {
        if access.size == 4 {
            transfer::store_active::<u32>(memory, registers, value);
        } else {
            transfer::store_active::<u64>(memory, registers, value);
        }
    }
    block.progress.note_store(segment.space);
    true
}

/// An observer wants whole batches, which take a pass over every lane of every active warp.
#[inline(always)]
fn suits_sparse(block: &Block<'_>, access: &Access) -> bool {
    block.registers.is_sparse && block.observer.is_none() && is_direct(access)
}

/// Checks and moves one lane at a time. If any lane strays from the first one's segment, the general
/// path starts again, which at worst repeats some stores.
#[inline(always)]
fn move_sparsely<const STORE: bool>(
    block: &mut Block<'_>,
    access: &Access,
    operands: &Operands,
) -> ExecResult {
    let [address, value, ..] = operands.src;
    let first = access::lane_address(block, access, address, block.registers.active.first());
    let found = block.find_segment(first, access.size.into(), access.space, intent(STORE));
    let Some(segment) = &found.filter(|segment| !segment.needs_preparing) else {
        return move_generally::<STORE>(block, access, operands);
    };
    block.registers.fill(address);
    block.registers.fill(value);
    let is_done = match (access.size, block.registers[address].wide) {
        (4, false) => move_lanes::<u32, u32, STORE>(block, access, segment, address, value),
        (4, true) => move_lanes::<u32, u64, STORE>(block, access, segment, address, value),
        (_, false) => move_lanes::<u64, u32, STORE>(block, access, segment, address, value),
        (_, true) => move_lanes::<u64, u64, STORE>(block, access, segment, address, value),
    };
    if !is_done {
        return move_generally::<STORE>(block, access, operands);
    }
    finish_move::<STORE>(block, segment, operands);
    Ok(())
}

/// Stores `value`, or loads the spare row, through addresses of type `A`. Says whether all were sound.
#[inline(always)]
fn move_lanes<T: Lane, A: Lane, const STORE: bool>(
    block: &mut Block<'_>,
    access: &Access,
    segment: &Segment,
    address: Reg,
    value: Reg,
) -> bool {
    let size = size_of::<T>() as u64;
    let is_local = segment.space == Space::Local;
    if !segment.start.is_multiple_of(size) || is_local && size > 4 {
        return false;
    }
    let bias = access
        .offset
        .wrapping_add(access.space.window())
        .wrapping_sub(segment.start);
    let mask = width_mask(access.space);
    let host = segment.host;
    let elements = segment.len / size;
    let pitch = 4 * WARP * block.grid.shape.warps;
    let (lanes, file, spare) = block.registers.by_lane();
    // With one length for all rows, each lane takes one check of its index.
    let addresses = &file[address.index()].row.view::<A>()[..pitch / 4];
    // Rotating turns a misaligned offset into a huge index.
    let index = move |lane: usize| {
        let index = (bias.wrapping_add(addresses[lane].into()) & mask).rotate_right(size.ilog2());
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
fn announce(
    block: &mut Block<'_>,
    access: &Access,
    batch: &Batch,
    value: Option<Reg>,
) -> ExecResult {
    let Some(value) = value else {
        return block.notify(|| Event::Access {
            access,
            intent: Intent::Read,
            batch,
            data: &[],
        });
    };
    let row = std::mem::take(&mut block.registers.file[value.index()].row);
    let result = block.notify(|| Event::Access {
        access,
        intent: Intent::Write,
        batch,
        data: row.view(),
    });
    block.registers.file[value.index()].row = row;
    result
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
