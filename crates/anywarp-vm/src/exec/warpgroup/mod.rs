//! `wgmma`, which is computed at once, though a GPU may take until the wait.
//!
//! The four warps of a warpgroup first come together. Programs rely on that: in CUTLASS, one thread
//! waits for a product, and then lets its operands be overwritten.
//!
//! A core matrix in shared memory has the layout of one register of an `mma` fragment. So the
//! operands are copied out as such registers, and each warp then computes a wide `mma`.

mod descriptor;

use std::ops::Range;

use descriptor::Descriptor;
pub(crate) use descriptor::PIECE_BYTES;

use super::bad_access;
use super::batch::{Batch, Intent, Pattern};
use super::block::{Block, ExecResult};
use super::groups::Wait;
use super::interpret::Continuation;
use super::mask::{Mask, WARP};
use super::matrix::{MatrixBuffers, fill_operands, read_warp, write_warp};
use super::observer::Event;
use super::segment::Segment;
use crate::ReportKind;
use crate::ir::{
    Access, DESCRIPTOR_SPAN, Extent, RESERVED_SHARED, Reg, SharedOperand, WARPGROUP_WARPS,
    WarpgroupOp, WarpgroupProduct,
};
use crate::num::matrix::{BAND, WarpRegister, tile};
use crate::simd::Simd;
use crate::types::{Space, Type};

/// What a warpgroup reads of one operand in shared memory.
pub(crate) struct OperandRead {
    pub segment: Segment,
    /// The offset in the segment of each row of each core matrix. K varies faster than M or N.
    pub core_matrices: Vec<[u32; BAND]>,
}

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    operation: &WarpgroupOp,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult<Continuation> {
    match operation {
        WarpgroupOp::Converge => return Ok(converge(block)),
        WarpgroupOp::Multiply(product) => multiply(block, product, dst, src)?,
        WarpgroupOp::Order(order) => block.notify(|| Event::WarpgroupOrder(*order))?,
        WarpgroupOp::Use(register_use) => {
            let is_local = |&address: &Reg| {
                let lane = block.registers.active.first();
                Space::of(block.registers.lane(address, lane)) == Space::Local
            };
            if !src.iter().any(is_local) {
                block.notify(|| Event::RegisterUse(register_use))?;
            }
        }
    }
    Ok(Continuation::Next)
}

/// The lanes of each warpgroup that is wholly in a set.
fn whole_warpgroups(lanes: &Mask) -> Mask {
    let is_whole = |warp: &usize| warps_of(warp / WARPGROUP_WARPS).all(|w| lanes.warp(w) == !0);
    let warps = lanes.warps().filter(is_whole);
    lanes.in_warps(warps.fold(0, |bits, warp| bits | 1 << warp))
}

pub(crate) fn warps_of(warpgroup: usize) -> Range<usize> {
    warpgroup * WARPGROUP_WARPS..(warpgroup + 1) * WARPGROUP_WARPS
}

fn converge(block: &mut Block<'_>) -> Continuation {
    let active = block.registers.active.clone();
    if whole_warpgroups(&active) == active {
        return Continuation::Next;
    }
    block.wait(active, Wait::Warpgroup);
    settle_warpgroups(block);
    Continuation::Dispersed
}

/// Releases the warpgroups whose threads have all come. After a panic, a warp that has lost some
/// threads counts as whole, as it does on an H100.
pub(super) fn settle_warpgroups(block: &mut Block<'_>) {
    let mut arrived = Mask::default();
    for waiter in block.groups.waiting() {
        if waiter.cause == Wait::Warpgroup {
            arrived.add(&waiter.group.lanes);
        }
    }
    if block.grid.abandoned.is_set() {
        let mut exited = block.grid.shape.all.in_warps(block.live.warp_bits());
        exited.remove(&block.live);
        arrived.add(&exited);
    }
    block.release(Wait::Warpgroup, &whole_warpgroups(&arrived), |_, _| [0; 2]);
}

fn multiply(
    block: &mut Block<'_>,
    multiply: &WarpgroupProduct,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let mut strays = block.registers.active.clone();
    strays.remove(&whole_warpgroups(&block.registers.active));
    if !strays.is_empty() && block.grid.abandoned.is_set() {
        // The sums are undefined, and the launch has already failed.
        for &sum in dst {
            block.registers.set_uniform(sum, 0);
        }
        return Ok(());
    }
    if !strays.is_empty() {
        let message = "all 128 threads of a warpgroup must run the same `wgmma`";
        return Err(block.fault(ReportKind::Barrier, strays.first(), message));
    }
    for first in block.registers.active.warps().step_by(WARPGROUP_WARPS) {
        let warpgroup = first / WARPGROUP_WARPS;
        let sources = multiply.sources(src);
        let a = multiply.a.zip(sources.a_descriptor);
        let a = a.map(|(a, descriptor)| {
            locate(block, warpgroup, a, descriptor, WARPGROUP_WARPS * a.bands)
        });
        let a = a.transpose()?;
        let b = multiply.b;
        let b = locate(block, warpgroup, b, sources.b_descriptor, b.bands)?;
        if block.observer.is_some() {
            for read in a.iter().chain([&b]) {
                announce(block, warpgroup, read)?;
            }
        }
        block.notify(|| Event::WarpgroupProduct {
            warpgroup,
            product: multiply,
            a: a.as_ref(),
            b: &b,
        })?;
        compute(block, warpgroup, multiply, a.as_ref(), &b, dst, src);
    }
    Ok(())
}

fn compute(
    block: &mut Block<'_>,
    warpgroup: usize,
    multiply: &WarpgroupProduct,
    a: Option<&OperandRead>,
    b: &OperandRead,
    dst: &[Reg],
    src: &[Reg],
) {
    let product = &multiply.product;
    let operands = multiply.sources(src);
    let registers = &mut block.registers;
    let simd = registers.simd;
    let MatrixBuffers {
        panels,
        sources,
        results,
    } = &mut block.matrices;
    // A destination may take the row of `scale-d`, so that is read before any is written.
    let accumulates = registers.lane(operands.accumulates, warps_of(warpgroup).start * WARP) != 0;
    fill_operands(registers, dst, operands.fragments);

    sources.resize(product.b.words(), [0; WARP]);
    b.copy_out(simd, multiply.b, 0, sources);
    product.set_b(simd, panels, sources);

    let a_words = product.a.words();
    let from_shared = a_words - multiply.a_registers();
    sources.resize(from_shared + operands.fragments.len(), [0; WARP]);
    results.resize(dst.len(), [0; WARP]);
    for (index, warp) in warps_of(warpgroup).enumerate() {
        let (a_part, others) = sources.split_at_mut(from_shared);
        if let Some((read, operand)) = a.zip(multiply.a) {
            read.copy_out(simd, operand, index * a_words, a_part);
        }
        read_warp(registers, operands.fragments, warp, others);
        if !accumulates {
            sources[a_words..][..dst.len()].fill([0; WARP]);
        }
        product.multiply(simd, panels, sources, results);
        write_warp(registers, dst, warp, results);
    }
}

/// The index of the [`PIECE_BYTES`] of a shared array that hold an address.
#[inline(always)]
pub(crate) fn piece_of(array: &Segment, address: u64) -> usize {
    ((address - array.start) / u64::from(PIECE_BYTES)) as usize
}

/// The access to one row of a core matrix.
fn piece_access() -> Access {
    Access::vector(Space::Shared, Type::B32, PIECE_BYTES as usize / 4)
}

/// Finds the core matrices of an operand, and proves that they are inside one shared array.
fn locate(
    block: &mut Block<'_>,
    warpgroup: usize,
    operand: SharedOperand,
    descriptor: Reg,
    bands: usize,
) -> ExecResult<OperandRead> {
    let mut lanes = warps_of(warpgroup).map(|warp| warp * WARP);
    let leader = warps_of(warpgroup).start * WARP;
    let value = block.registers.lane(descriptor, leader);
    if let Some(lane) = lanes.find(|&lane| block.registers.lane(descriptor, lane) != value) {
        let message = "the warps of a warpgroup give `wgmma` different matrix descriptors";
        return Err(block.fault(ReportKind::IllegalInstruction, lane, message));
    }
    let descriptor = Descriptor(value);
    let array = nearest_array(&block.grid.shared, descriptor.start());
    let mut core_matrices = vec![[0; BAND]; bands * operand.depth];
    let highest = block.registers.simd.run(
        core_matrices.as_mut_slice(),
        #[inline(always)]
        |_, core_matrices| {
            for (band, row) in core_matrices.chunks_mut(operand.depth).enumerate() {
                for (step, core) in row.iter_mut().enumerate() {
                    *core = descriptor.core_matrix(operand, band, step);
                    core.iter_mut().for_each(|at| *at = offset_in(array, *at));
                }
            }
            let offsets = core_matrices.as_flattened().iter();
            offsets.fold(0, |highest, &offset| highest.max(offset))
        },
    );
    let start = block.canonical_address(array.addresses(Space::Shared).start);
    let bytes = u64::from(highest + PIECE_BYTES);
    if let Some(segment) = block.find_segment(start, bytes, Space::Shared, Intent::Read) {
        return Ok(OperandRead {
            segment,
            core_matrices,
        });
    }
    let offsets = core_matrices.as_flattened().iter().copied();
    let outside = offsets.filter(|offset| offset + PIECE_BYTES > array.len);
    let offset = outside.min().unwrap_or(highest);
    let address = if DESCRIPTOR_SPAN - offset < offset.saturating_sub(array.len) {
        start - u64::from(DESCRIPTOR_SPAN - offset)
    } else {
        start + u64::from(offset)
    };
    let mut report = bad_access::explain(block, address, &piece_access(), Intent::Read, leader);
    report.notes.push(format!(
        "help: `wgmma` reads there because of the matrix descriptor {value:#018x}"
    ));
    Err(report)
}

/// The offset in an array that the low bits of an address stand for.
#[inline(always)]
fn offset_in(array: &Extent, address: u32) -> u32 {
    address.wrapping_sub(array.address) % DESCRIPTOR_SPAN
}

/// The array that holds an address of which only the low bits are known, or else the nearest. The
/// arrays of a kernel that has `wgmma` are placed so that their low bits differ.
fn nearest_array(arrays: &[Extent], address: u32) -> &Extent {
    let distance = |array: &&Extent| {
        let offset = offset_in(array, address);
        let past = (offset + 1).saturating_sub(array.len);
        let is_unusable = array.len == 0 || array.address == RESERVED_SHARED.start;
        (is_unusable, past.min(DESCRIPTOR_SPAN - offset))
    };
    let nearest = arrays.iter().min_by_key(distance);
    nearest.expect("every launch has a dynamic array")
}

/// Shows an operand to the observer as ordinary loads, which the warpgroup's threads share out.
fn announce(block: &mut Block<'_>, warpgroup: usize, read: &OperandRead) -> ExecResult {
    let access = piece_access();
    let batch = Batch {
        segment: read.segment,
        pattern: Pattern::Scattered { origin: 0 },
    };
    let warps = warps_of(warpgroup);
    let scatter = &mut block.scatter;
    scatter.lanes = Mask::default();
    warps.clone().for_each(|w| scatter.lanes.set_warp(w, !0));
    scatter.dense = 0;
    scatter.partial_warp_lanes.list(&scatter.lanes, 0);
    let pieces = read.core_matrices.as_flattened();
    for pieces in pieces.chunks(WARPGROUP_WARPS * WARP) {
        let offsets = block.scatter.offsets[warps.clone()].as_flattened_mut();
        for (offset, &piece) in offsets.iter_mut().zip(pieces.iter().cycle()) {
            *offset = piece;
        }
        block.notify(|| Event::Access {
            access: &access,
            intent: Intent::Read,
            batch: &batch,
            data: &[],
        })?;
    }
    Ok(())
}

impl OperandRead {
    /// Copies core matrices, from `first` on, to the registers of a fragment.
    fn copy_out(
        &self,
        simd: Simd,
        operand: SharedOperand,
        first: usize,
        registers: &mut [WarpRegister],
    ) {
        let host = self.segment.host;
        simd.run(
            registers,
            #[inline(always)]
            |simd, registers| {
                for (register, core) in registers.iter_mut().zip(&self.core_matrices[first..]) {
                    for (row, &offset) in register.as_chunks_mut().0.iter_mut().zip(core) {
                        // SAFETY: `locate` proved that these 16 bytes are inside the segment, and
                        // only this host thread uses a block's shared memory.
                        *row = unsafe { host.add(offset as usize).cast::<[u32; 4]>().read() };
                    }
                    if operand.transposed {
                        *register = tile::transpose(simd, register);
                    }
                }
            },
        );
    }
}
