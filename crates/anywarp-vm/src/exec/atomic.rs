//! Atomics, and loads and stores that other cores must see whole.
//!
//! On global memory every such load acquires and every such store releases, which is at least what
//! any ordering asks for. Shared memory belongs to one host thread, and needs no atomic instructions.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use parking_lot::Mutex;

use super::access;
use super::alu::mbarrier;
use super::batch::{Batch, BatchView, Intent};
use super::block::{Block, ExecResult};
use super::observer::Event;
use super::{pack, transfer};
use crate::ReportKind;
use crate::ir::{Access, MemoryOrder, Reg, Update};
use crate::num::{Float, Format, Rounding};
use crate::tensor_map::Element;
use crate::types::{Space, Type};

#[inline(never)]
pub(super) fn execute(
    block: &mut Block<'_>,
    access: &Access,
    update: Update,
    dst: &[Reg],
    src: &[Reg],
) -> ExecResult {
    let address = src[0];
    let operands = &src[1..];
    operands
        .iter()
        .for_each(|&operand| block.registers.fill(operand));
    let mut old = access::take_buffer(block, false);
    access::for_each_batch(
        block,
        access,
        Intent::Update,
        address,
        None,
        |block, batch| {
            let first = block.scatter.lanes.first();
            if batch.segment.space == Space::Local {
                return update_local(block, batch, access, update, operands, old.view_mut());
            }
            block.notify(|| Event::Access {
                access,
                intent: Intent::Update,
                batch,
                data: &[],
            })?;
            let view = &block.view(batch);
            block.progress.changed |= match access.size {
                _ if usize::from(access.size) != access.element.bytes() => {
                    update_vectors(view, access, update, operands, old.view_mut())
                }
                2 => update_scalars::<u16, u32>(
                    view,
                    access.element,
                    update,
                    operands,
                    old.view_mut(),
                ),
                4 => update_scalars::<u32, u32>(
                    view,
                    access.element,
                    update,
                    operands,
                    old.view_mut(),
                ),
                _ => update_scalars::<u64, u64>(
                    view,
                    access.element,
                    update,
                    operands,
                    old.view_mut(),
                ),
            };
            access::note_poll(
                block,
                batch,
                old.view::<u8>()[first * usize::from(access.size)].into(),
                true,
            );
            block.notify(|| Event::Accessed)
        },
    )?;
    pack::unpack(&mut block.registers, access.element, &old, dst);
    block.staging = old;
    Ok(())
}

/// Updates local memory through a generic address, as a `cuda::barrier` of thread scope does. No
/// other thread can reach it, so this is a plain load and a store, as it is in ptxas's code.
#[cold]
fn update_local(
    block: &mut Block<'_>,
    batch: &Batch,
    access: &Access,
    update: Update,
    operands: &[Reg],
    old: &mut [u8],
) -> ExecResult {
    let size = usize::from(access.size);
    if size != access.element.bytes() {
        let lane = block.batch_lanes(batch).first();
        let message = "an atomic on a vector in local memory";
        return Err(block.fault(ReportKind::IllegalInstruction, lane, message));
    }
    let plain = Access {
        order: MemoryOrder::Weak,
        ..*access
    };
    let view = block.view(batch);
    transfer::transfer(&view, &plain, Intent::Read, old);
    let mut new = vec![0u64; old.len().div_ceil(8)];
    let new = bytemuck::cast_slice_mut(&mut new);
    for lane in view.lanes().lanes() {
        let mut before = [0; 8];
        before[..size].copy_from_slice(&old[lane * size..][..size]);
        let before = u64::from_le_bytes(before);
        let given = [operands[0], operands[operands.len() - 1]];
        let given = given.map(|reg| view.registers.lane(reg, lane));
        let after = combine(update, access.element, false, before, given);
        new[lane * size..][..size].copy_from_slice(&after.to_le_bytes()[..size]);
    }
    transfer::transfer(&view, &plain, Intent::Write, new);
    Ok(())
}

/// Updates a word `W` for each lane, with operands in lanes of `L`. Says whether any changed.
fn update_scalars<W: Word, L: Word>(
    view: &BatchView<'_>,
    ty: Type,
    update: Update,
    operands: &[Reg],
    old: &mut [W],
) -> bool {
    let is_shared = view.batch.segment.space == Space::Shared;
    let rows =
        [operands[0], operands[operands.len() - 1]].map(|reg| view.registers[reg].row.view::<L>());
    // Sums are by far the commonest, and get loops with no dispatch inside.
    if matches!(update, Update::Add) && ty.is_integer() && !is_shared {
        // SAFETY: `for_each_word` passes aligned words of a writable region.
        return for_each_word(view, old, |word, lane| unsafe {
            let operand = W::narrow(rows[0][lane].into());
            (W::fetch_add(word, operand), operand.into() != 0)
        });
    }
    let apply = |word: *mut W, change: &dyn Fn(W) -> W| {
        // SAFETY: `for_each_word` passes aligned words of a writable region.
        let before = unsafe { W::fetch_update(word, change) };
        (before, change(before) != before)
    };
    let apply_alone = |word: *mut W, after: u64, before: W| {
        // SAFETY: `for_each_word` passes words of this cluster's shared memory.
        unsafe { word.write_unaligned(W::narrow(after)) };
        (before, W::narrow(after) != before)
    };
    // SAFETY: as for `apply_alone`.
    let peek = |word: *mut W| unsafe { word.read_unaligned() };
    let next = |before: W, lane: usize| {
        combine(
            update,
            ty,
            !is_shared,
            before.into(),
            rows.map(|row| row[lane].into()),
        )
    };
    match (is_shared, update) {
        (true, Update::Add) if ty.is_integer() => for_each_word(view, old, |word, lane| {
            apply_alone(
                word,
                peek(word).into().wrapping_add(rows[0][lane].into()),
                peek(word),
            )
        }),
        (true, _) => for_each_word(view, old, |word, lane| {
            apply_alone(word, next(peek(word), lane), peek(word))
        }),
        (false, _) => for_each_word(view, old, |word, lane| {
            apply(word, &|before| W::narrow(next(before, lane)))
        }),
    }
}

/// Calls `update` on each lane's word; it returns the old value and whether that changed.
#[inline(always)]
fn for_each_word<W>(
    view: &BatchView<'_>,
    old: &mut [W],
    update: impl Fn(*mut W, usize) -> (W, bool),
) -> bool {
    let mut changed = false;
    view.for_each_lane(
        #[inline(always)]
        |lane, word| {
            let (before, differs) = update(word.cast(), lane);
            old[lane] = before;
            changed |= differs;
        },
    );
    changed
}

/// Updates vectors, whose elements are each atomic, and 128-bit values, which are as a whole.
fn update_vectors(
    view: &BatchView<'_>,
    access: &Access,
    update: Update,
    operands: &[Reg],
    old: &mut [u8],
) -> bool {
    let size = usize::from(access.size);
    let element = access.element.bytes();
    let mut changed = false;
    for lane in view.scatter.lanes.lanes() {
        let memory = view.host(lane);
        let old = &mut old[lane * size..][..size];
        let operand = |index: usize| view.registers.lane(operands[index], lane);
        if element == 8 {
            let value =
                |first: usize| u128::from(operand(first)) | u128::from(operand(first + 1)) << 64;
            let _guard = wide_lock(memory).lock();
            // SAFETY: the batch proves 16 writable bytes, and the lock excludes other wide accesses.
            let before = unsafe { memory.cast::<u128>().read_unaligned() };
            if matches!(update, Update::Exchange) || before == value(0) {
                // SAFETY: as above.
                unsafe {
                    memory
                        .cast::<u128>()
                        .write_unaligned(value(operands.len() - 2))
                };
                changed |= before != value(operands.len() - 2);
            }
            old.copy_from_slice(&before.to_le_bytes());
            continue;
        }
        for (index, old) in old.chunks_mut(element).enumerate() {
            let next =
                |before: u64| combine(update, access.element, true, before, [operand(index); 2]);
            let word = memory.wrapping_add(index * element);
            // SAFETY: the batch proves the vector's aligned, writable bytes, in global memory.
            let before: u64 =
                unsafe {
                    match element {
                        2 => u16::fetch_update(word.cast(), &|before| next(before.into()) as u16)
                            .into(),
                        _ => u32::fetch_update(word.cast(), &|before| next(before.into()) as u32)
                            .into(),
                    }
                };
            old.copy_from_slice(&before.to_le_bytes()[..element]);
            changed |= next(before) != before;
        }
    }
    changed
}

/// Updates one element of a bulk reduction.
///
/// # Safety
///
/// `memory` must be valid for writing the element, and aligned to it.
pub(super) unsafe fn reduce(memory: *mut u8, update: Update, element: Element, operand: u64) {
    let next = |before: u64| combine(update, element.ty, element.flushes, before, [operand; 2]);
    // SAFETY: the caller's promise.
    unsafe {
        match element.ty.bytes() {
            2 => _ = u16::fetch_update(memory.cast(), &|old| next(old.into()) as u16),
            4 => _ = u32::fetch_update(memory.cast(), &|old| next(old.into()) as u32),
            _ => _ = u64::fetch_update(memory.cast(), &next),
        }
    }
}

/// The value that an update leaves. `flush` is for `f32` sums, which flush only in global memory.
fn combine(update: Update, ty: Type, flush: bool, old: u64, [operand, last]: [u64; 2]) -> u64 {
    if ty.is_float() {
        return combine_floats(update, ty, flush, old, operand);
    }
    let before = ty.integer(old);
    let given = ty.integer(operand);
    match update {
        Update::Add => old.wrapping_add(operand),
        Update::And => old & operand,
        Update::Or => old | operand,
        Update::Xor => old ^ operand,
        Update::Min => before.min(given) as u64,
        Update::Max => before.max(given) as u64,
        Update::Increment if before >= given => 0,
        Update::Increment => old + 1,
        Update::Decrement if before == 0 || before > given => operand,
        Update::Decrement => old - 1,
        Update::Exchange => operand,
        Update::CompareExchange if before == given => last,
        Update::CompareExchange => old,
        Update::CountDown => mbarrier::count_down(old, operand),
    }
}

fn combine_floats(update: Update, ty: Type, flush: bool, old: u64, operand: u64) -> u64 {
    let single =
        |bits: u64| f32::from_bits(if flush { Format::F32.flush(bits) } else { bits } as u32);
    match ty {
        Type::F32 => single((single(old) + single(operand)).canonical().to_bits().into())
            .to_bits()
            .into(),
        Type::F64 => (f64::from_bits(old) + f64::from_bits(operand))
            .canonical()
            .to_bits(),
        _ => crate::num::each_part(ty, [old, operand, 0], |format, [a, b, _]| match update {
            Update::Min => format.min(a, b),
            Update::Max => format.max(a, b),
            _ => format.encode(
                format.decode(a).add(format.decode(b), Rounding::Nearest),
                Rounding::Nearest,
            ),
        }),
    }
}

/// An unsigned integer with an atomic twin.
///
/// Each function needs a pointer that is aligned and valid for its access.
trait Word: bytemuck::Pod + Into<u64> + Eq {
    fn narrow(value: u64) -> Self;
    unsafe fn fetch_add(word: *mut Self, operand: Self) -> Self;
    unsafe fn fetch_update(word: *mut Self, change: &dyn Fn(Self) -> Self) -> Self;
}

macro_rules! word {
    ($($ty:ty: $atomic:ty),*) => {$(
        impl Word for $ty {
            fn narrow(value: u64) -> Self {
                value as Self
            }

            unsafe fn fetch_add(word: *mut Self, operand: Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(word) }.fetch_add(operand, SeqCst)
            }

            unsafe fn fetch_update(word: *mut Self, change: &dyn Fn(Self) -> Self) -> Self {
                // SAFETY: the caller's promise.
                unsafe { <$atomic>::from_ptr(word) }.update(SeqCst, SeqCst, change)
            }
        }
    )*};
}

word!(u16: AtomicU16, u32: AtomicU32, u64: AtomicU64);

/// The lock for strong accesses of 16 bytes or more, which no portable instruction makes whole.
/// CUB relies on that to publish a value and its flag together.
fn wide_lock(memory: *mut u8) -> &'static Mutex<()> {
    static LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; 64];
    &LOCKS[memory.addr() / 32 % LOCKS.len()]
}

/// Reads `bytes` whole.
///
/// # Safety
///
/// `memory` must be valid for that many bytes, a power of two, and aligned to it.
pub(super) unsafe fn read(memory: *mut u8, bytes: &mut [u8]) {
    // SAFETY: the caller's promise. A relaxed load is allowed on read-only memory.
    unsafe {
        match bytes.len() {
            1 => bytes[0] = AtomicU8::from_ptr(memory).load(Relaxed),
            2 => bytes.copy_from_slice(
                &AtomicU16::from_ptr(memory.cast())
                    .load(Relaxed)
                    .to_le_bytes(),
            ),
            4 => bytes.copy_from_slice(
                &AtomicU32::from_ptr(memory.cast())
                    .load(Relaxed)
                    .to_le_bytes(),
            ),
            8 => bytes.copy_from_slice(
                &AtomicU64::from_ptr(memory.cast())
                    .load(Relaxed)
                    .to_le_bytes(),
            ),
            _ => {
                let _guard = wide_lock(memory).lock();
                bytes
                    .chunks_mut(8)
                    .zip(0..)
                    .for_each(|(word, index)| read(memory.add(8 * index), word));
            }
        }
    }
    fence(Acquire);
}

/// Writes `bytes` whole.
///
/// # Safety
///
/// `memory` must be valid for that many bytes, a power of two, and aligned to it.
pub(super) unsafe fn write(memory: *mut u8, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes.len() {
            1 => AtomicU8::from_ptr(memory).store(bytes[0], Release),
            2 => AtomicU16::from_ptr(memory.cast())
                .store(bytemuck::pod_read_unaligned(bytes), Release),
            4 => AtomicU32::from_ptr(memory.cast())
                .store(bytemuck::pod_read_unaligned(bytes), Release),
            8 => AtomicU64::from_ptr(memory.cast())
                .store(bytemuck::pod_read_unaligned(bytes), Release),
            _ => {
                let _guard = wide_lock(memory).lock();
                bytes
                    .chunks(8)
                    .zip(0..)
                    .for_each(|(word, index)| write(memory.add(8 * index), word));
            }
        }
    }
}
