use std::mem::offset_of;

use super::*;

const LAYOUT_HEADER: &str = include_str!("../../../../../cuda-src/kv_layout.cuh");

/// The C++ assertions that hold for a struct. It does not compile unless every field is listed.
/// With `in`, the C++ struct is as large as that type, which starts with these fields.
macro_rules! struct_assertions {
    ($type:ident: $($field:ident),*) => {
        struct_assertions!($type in $type: $($field),*)
    };
    ($type:ident in $whole:ty: $($field:ident),*) => {{
        let name = stringify!($type);
        let $type { $($field),* } = Zeroable::zeroed();
        let mut lines = format!("static_assert(sizeof({name}) == {});\n", size_of::<$whole>());
        $(
            lines += &format!(
                "ASSERT_FIELD({name}, {}, {}, {});\n",
                stringify!($field),
                offset_of!($type, $field),
                size_of_val(&$field),
            );
        )*
        lines
    }};
}

#[test]
fn the_layouts_are_those_that_the_kernels_assert() {
    let constants = [
        ("THREADS", THREADS),
        ("MAX_OUTER", MAX_OUTER),
        ("INLINE_WORDS", INLINE_WORDS),
        ("UNITS_PER_THREAD", UNITS_PER_THREAD),
        ("UNIT_BYTES", UNIT_BYTES),
        ("SHORT_RUN", SHORT_RUN),
        ("ROW", ROW),
        ("QUAD", QUAD),
        ("QUADS_PER_UNIT", QUADS_PER_UNIT),
        ("SECTOR_BYTES", SECTOR_BYTES),
        ("INTERLEAVED_TOKENS", INTERLEAVED_TOKENS),
        ("NOWHERE", List::NOWHERE as usize),
        ("IN_PLAN", List::IN_PLAN as usize),
        ("IN_MEMORY_64", List::IN_MEMORY_64 as usize),
        ("IN_MEMORY_32", List::IN_MEMORY_32 as usize),
    ];
    let assertion = |(name, value)| format!("static_assert({name} == {value});\n");
    let words = format!(
        "ASSERT_FIELD(Plan, words, {}, {});\n",
        offset_of!(Parameter, words),
        size_of::<[u64; INLINE_WORDS]>()
    );
    #[rustfmt::skip]
    let sections = [
        constants.map(assertion).concat(),
        struct_assertions!(Divisor: value, magic, shift),
        struct_assertions!(List: address, location, first_word),
        struct_assertions!(AxisStride: bytes, entries, unused),
        struct_assertions!(Side: base, table, blocks, slots, block, group_bytes, groups_per_block,
            first_group, slot_count, unused),
        struct_assertions!(OuterAxis: extent, scale_step, src, dst),
        struct_assertions!(InnerAxis: extent, scale_step, src_bytes, dst_bytes),
        struct_assertions!(ElementAxis: group, unused, bytes, group_bytes),
        struct_assertions!(Plan in Parameter: src, dst, outer, inner, elements, units_per_run, tiles_per_piece,
            run, outer_rank, group_axis, pieces, units_per_piece, bytes_per_piece, tile_threads_log2,
            interleave_log2, rounds, src_pitch, dst_pitch, is_bf16, is_e5m2, unused, scales,
            error_word, error_code) + &words,
    ];
    let expected = sections.join("\n");
    assert!(
        LAYOUT_HEADER.replace("\r\n", "\n").ends_with(&expected),
        "make kv_plan.cuh agree, end kv_layout.cuh with these lines, and run `cargo xtask ptx`:\n\
         {expected}"
    );
}

#[test]
fn divisors_are_exact_at_the_ends_of_their_range() {
    let top = (1 << 31) - 1;
    for value in (1..200).chain([641, 65_535, 65_537, (1 << 30) + 1, top, top + 1]) {
        let Divisor { magic, shift, .. } = Divisor::new(value);
        let last_multiple = top / value * value;
        for n in [
            0,
            value - 1,
            last_multiple,
            last_multiple.saturating_sub(1),
            top,
        ] {
            let high = ((n as u64 * u64::from(magic)) >> 32) as u32;
            assert_eq!(
                (high + n as u32) >> shift,
                (n / value) as u32,
                "{n} / {value}"
            );
        }
    }
}
