//! `wgmma` in every type, dense and sparse, over every layout that a descriptor can give.
//!
//! Shared memory is filled with random elements, so a wrong address changes the result. Floats have
//! so few bits that a product is exact in any order.

use std::fmt::Write;

use super::Case;
use crate::support::scramble;

/// Two warpgroups.
const THREADS: usize = 256;
const SHARED_BYTES: usize = 40 << 10;

/// The types of D, A and B, with any modifiers, and then N.
const FORMS: [(&str, usize); 14] = [
    ("f32.f16.f16", 8),
    ("f32.f16.f16", 72),
    ("f16.f16.f16", 40),
    ("f32.bf16.bf16", 24),
    ("f32.tf32.tf32", 16),
    ("f32.e4m3.e4m3", 16),
    ("f32.e5m2.e4m3", 8),
    ("f16.e4m3.e5m2", 16),
    ("s32.s8.s8", 24),
    ("s32.u8.s8", 8),
    ("s32.s8.u8.satfinite", 16),
    ("s32.u8.u8.satfinite", 8),
    ("s32.b1.b1.and.popc", 8),
    ("s32.b1.b1.and.popc", 48),
];

/// Each descriptor's swizzle mode, start, leading offset, stride and base offset.
const LAYOUTS: [[u64; 5]; 8] = [
    [0, 48, 2064, 272, 0],
    [1, 64, 4096, 1024, 0],
    [2, 0, 2048, 512, 0],
    [3, 256, 1024, 256, 0],
    [1, 384, 3072, 2048, 3],
    [2, 128, 1536, 1024, 1],
    [3, 640, 768, 512, 0],
    [0, 0, 128, 0, 0],
];

pub(super) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for (types, columns) in FORMS {
        let form = |is_sparse| Form {
            types,
            columns,
            is_sparse,
        };
        for a_is_shared in [true, false] {
            cases.push(form(false).case(a_is_shared));
            cases.extend((!types.contains("b1")).then(|| form(true).case(a_is_shared)));
        }
    }
    cases
}

struct Form {
    types: &'static str,
    columns: usize,
    is_sparse: bool,
}

impl Form {
    /// The type of D, A or B.
    fn element(&self, index: usize) -> &'static str {
        self.types.split('.').nth(index).unwrap()
    }

    fn bits(&self) -> usize {
        match self.element(1) {
            "tf32" => 32,
            "f16" | "bf16" => 16,
            "b1" => 1,
            _ => 8,
        }
    }

    fn accumulators(&self) -> usize {
        self.columns / if self.element(0) == "f16" { 4 } else { 2 }
    }

    fn opcode(&self) -> String {
        let depth = (256 / self.bits()) << u32::from(self.is_sparse);
        let sparse = if self.is_sparse { ".sp" } else { "" };
        let Self { types, columns, .. } = self;
        format!("wgmma.mma_async{sparse}.sync.aligned.m64n{columns}k{depth}.{types}")
    }

    /// Shared memory, whose first words are also A's registers; then the metadata; and then C.
    fn input(&self) -> Vec<u8> {
        let factors = (0..SHARED_BYTES / 4).map(|index| word(self.element(1), index));
        let metadata = (0..THREADS).map(|index| match self.bits() {
            32 => (word("b1", index) & 0x1111_1111) * 10 + 0x4444_4444,
            _ => (0..8).fold(0, |nibbles, nibble| {
                let ordered = [0x4, 0x8, 0x9, 0xc, 0xd, 0xe];
                nibbles << 4 | ordered[word("b1", 8 * index + nibble) as usize % 6]
            }),
        });
        let sums = (0..THREADS * self.accumulators()).map(|index| word(self.element(0), index));
        let words = factors.chain(metadata).chain(sums);
        words.flat_map(u32::to_le_bytes).collect()
    }

    /// The operands after D in one of a case's instructions.
    fn operands(&self, variant: usize, a_is_shared: bool) -> String {
        let a = if a_is_shared { "a" } else { "{a0, a1, a2, a3}" };
        let mut text = format!("{a}, b");
        if self.is_sparse {
            let selector = usize::from(self.bits() >= 16) * (variant % 2);
            write!(text, ", metadata, {selector}").unwrap();
        }
        write!(text, ", {}", u32::from(variant % 5 != 1)).unwrap();
        if self.element(0) != "s32" {
            text += [", 1, 1", ", -1, 1", ", 1, -1", ", -1, -1"][variant / 3 % 4];
        }
        if self.bits() == 16 {
            let transposes = variant / LAYOUTS.len();
            if a_is_shared {
                write!(text, ", {}", transposes / 2).unwrap();
            }
            write!(text, ", {}", transposes % 2).unwrap();
        }
        text
    }

    fn case(&self, a_is_shared: bool) -> Case {
        let count = self.accumulators();
        let transpositions = match (self.bits(), a_is_shared) {
            (16, true) => 4,
            (16, false) => 2,
            _ => 1,
        };
        let mut ptx = prologue(count);
        let mut rows = Vec::new();
        let opcode = self.opcode();
        let d: Vec<_> = (0..count).map(|index| format!("d{index}")).collect();
        let list = d.join(", ");
        for variant in 0..transpositions * LAYOUTS.len() {
            for (index, d) in d.iter().enumerate() {
                let offset = SHARED_BYTES + 4 * THREADS * (1 + index);
                writeln!(ptx, "ld.global.b32 {d}, [own+{offset}];").unwrap();
            }
            let a = descriptor(LAYOUTS[(variant + 3) % LAYOUTS.len()]);
            let b = descriptor(LAYOUTS[variant % LAYOUTS.len()]);
            let operands = self.operands(variant, a_is_shared);
            writeln!(
                ptx,
                "add.u64 a, a_start, {a}; add.u64 b, b_start, {b};
                wgmma.fence.sync.aligned;
                {opcode} {{{list}}}, {operands};
                wgmma.commit_group.sync.aligned;
                wgmma.wait_group.sync.aligned 0;"
            )
            .unwrap();
            for pair in d.chunks(2).map(|pair| pair.join(", ")) {
                let offset = 8 * THREADS * rows.len();
                writeln!(ptx, "st.global.v2.b32 [out+{offset}], {{{pair}}};").unwrap();
                rows.push(format!("{opcode} {pair} of variant {variant}"));
            }
        }
        let place = if a_is_shared { "shared" } else { "registers" };
        Case {
            name: format!("{opcode} with A in {place}"),
            ptx: ptx + "}",
            grid: [1; 3],
            block: [THREADS as u32, 1, 1],
            cooperative: false,
            input: self.input(),
            rows,
        }
    }
}

fn descriptor([swizzle, start, leading, stride, base]: [u64; 5]) -> u64 {
    start >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | base << 49 | swizzle << 62
}

/// A register of random elements.
fn word(element: &str, index: usize) -> u32 {
    let random = scramble(index as u64) as u32;
    match element {
        "e4m3" | "e5m2" => random & 0x8484_8484 | 0x3838_3838,
        "f16" => random & 0x8600_8600 | 0x3800_3800,
        "bf16" => random & 0x80c0_80c0 | 0x3f00_3f00,
        // The low bits must be ignored.
        "tf32" => random & 0x80f0_1fff | 0x3f00_0000,
        "f32" => random & 0x80f0_0000 | 0x3f00_0000,
        // Near both ends of the range, where sums wrap or saturate.
        "s32" => (random & 0x3_ffff) + 0x7ffe_0000,
        _ => random,
    }
}

/// Fills shared memory and A's registers. The second warpgroup's matrices start 2 KiB later.
fn prologue(accumulators: usize) -> String {
    format!(
        ".version 8.4
        .target sm_90a
        .address_size 64
        .visible .entry test(.param .u64 input, .param .u64 output) {{
        .shared .align 1024 .b8 tiles[{SHARED_BYTES}];
        .reg .b64 in, out, own, from, a, b, a_start, b_start;
        .reg .b32 thread, at, to, metadata, a<4>, d<{accumulators}>;
        .reg .pred more;
        ld.param.u64 in, [input];
        ld.param.u64 out, [output];
        mov.u32 thread, %tid.x;
        mad.wide.u32 own, thread, 4, in;
        mad.wide.u32 out, thread, 8, out;
        mov.u32 at, thread;
        FILL:
        mad.wide.u32 from, at, 16, in;
        ld.global.v4.b32 {{a0, a1, a2, a3}}, [from];
        mov.u32 to, tiles;
        mad.lo.u32 to, at, 16, to;
        st.shared.v4.b32 [to], {{a0, a1, a2, a3}};
        add.u32 at, at, {THREADS};
        setp.lt.u32 more, at, {SHARED_BYTES} / 16;
        @more bra FILL;
        fence.proxy.async;
        bar.sync 0;
        ld.global.b32 metadata, [own+{SHARED_BYTES}];
        mov.u32 to, tiles;
        shr.u32 at, thread, 7;
        mad.lo.u32 to, at, 2048, to;
        bfe.u32 to, to, 4, 14;
        cvt.u64.u32 b_start, to;
        add.u64 a_start, b_start, 8192 / 16;
        "
    )
}
