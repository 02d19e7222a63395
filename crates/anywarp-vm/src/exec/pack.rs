//! Converts between registers and the packed bytes of a vector or narrow access.

use bytemuck::Pod;

use super::mask::WARP;
use super::registers::Registers;
use super::row::Row;
use crate::ir::Reg;
use crate::types::Type;

/// Sets each destination to its element of the lanes' packed values, extended by its sign.
#[inline(never)]
pub(super) fn unpack(registers: &mut Registers<'_>, element: Type, packed: &Row, dst: &[Reg]) {
    for (index, &reg) in dst.iter().enumerate() {
        let count = dst.len();
        match (element.bytes(), element.is_signed()) {
            (1, false) => extract(registers, packed, index, count, |value: u8| {
                u32::from(value)
            }),
            (1, true) => extract(registers, packed, index, count, |value: i8| {
                i32::from(value)
            }),
            (2, false) => extract(registers, packed, index, count, |value: u16| {
                u32::from(value)
            }),
            (2, true) => extract(registers, packed, index, count, |value: i16| {
                i32::from(value)
            }),
            (4, _) => extract(registers, packed, index, count, |value: u32| value),
            _ => extract(registers, packed, index, count, |value: u64| value),
        }
        registers.commit(reg);
    }
}

#[inline(always)]
fn extract<E: Pod, L: Pod>(
    registers: &mut Registers<'_>,
    packed: &Row,
    index: usize,
    count: usize,
    extend: impl Fn(E) -> L,
) {
    #[inline(always)]
    fn every<const N: usize, const I: usize, E: Pod, L>(
        out: &mut [L],
        packed: &[E],
        extend: impl Fn(E) -> L,
    ) {
        for (out, vector) in out.iter_mut().zip(packed.as_chunks::<N>().0) {
            *out = extend(vector[I]);
        }
    }
    let span = registers.active.warp_span();
    let packed = &packed.view::<E>()[span.start * WARP * count..];
    let out = &mut registers.spare.view_mut::<L>()[span.start * WARP..span.end * WARP];
    // Constant strides vectorise. The usual ones are worth their code.
    registers.simd.run(
        out,
        #[inline(always)]
        move |_, out| match (count, index, size_of::<E>()) {
            (1, ..) => every::<1, 0, _, _>(out, packed, extend),
            (2, 0, 4..) => every::<2, 0, _, _>(out, packed, extend),
            (2, 1, 4..) => every::<2, 1, _, _>(out, packed, extend),
            (4, 0, 4) => every::<4, 0, _, _>(out, packed, extend),
            (4, 1, 4) => every::<4, 1, _, _>(out, packed, extend),
            (4, 2, 4) => every::<4, 2, _, _>(out, packed, extend),
            (4, 3, 4) => every::<4, 3, _, _>(out, packed, extend),
            _ => out
                .iter_mut()
                .zip(packed.chunks_exact(count))
                .for_each(|(out, vector)| *out = extend(vector[index])),
        },
    );
}

/// Packs the low bytes of filled registers, lane by lane.
#[inline(never)]
pub(super) fn pack(registers: &Registers<'_>, element: Type, src: &[Reg], packed: &mut Row) {
    match element.bytes() {
        1 => interleave(registers, src, packed, |lane: u32| lane as u8),
        2 => interleave(registers, src, packed, |lane: u32| lane as u16),
        4 => interleave(registers, src, packed, |lane: u32| lane),
        _ => interleave(registers, src, packed, |lane: u64| lane),
    }
}

#[inline(always)]
fn interleave<L: Pod, E: Pod>(
    registers: &Registers<'_>,
    src: &[Reg],
    packed: &mut Row,
    narrow: impl Fn(L) -> E,
) {
    #[inline(always)]
    fn all<const N: usize, L: Pod, E>(packed: &mut [E], rows: [&[L]; N], narrow: impl Fn(L) -> E) {
        let vectors = packed.as_chunks_mut::<N>().0;
        let rows = rows.map(|row| &row[..vectors.len()]);
        for (lane, vector) in vectors.iter_mut().enumerate() {
            (0..N).for_each(|index| vector[index] = narrow(rows[index][lane]));
        }
    }
    let span = registers.active.warp_span();
    let count = src.len();
    let row = |index: usize| &registers[src[index]].row.view::<L>()[span.start * WARP..];
    let packed = &mut packed.view_mut::<E>()[span.start * WARP * count..span.end * WARP * count];
    registers.simd.run(
        packed,
        #[inline(always)]
        move |_, packed| match (count, size_of::<E>()) {
            (1, _) => all(packed, [row(0)], narrow),
            (2, 4..) => all(packed, [row(0), row(1)], narrow),
            (4, 4) => all(packed, [row(0), row(1), row(2), row(3)], narrow),
            _ => {
                for index in 0..count {
                    let elements = packed[index..].iter_mut().step_by(count);
                    elements
                        .zip(row(index))
                        .for_each(|(element, &lane)| *element = narrow(lane));
                }
            }
        },
    );
}
