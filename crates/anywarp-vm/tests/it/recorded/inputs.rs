//! The values of input registers. Registers 1 and 2 of a class cross its edge values with each
//! other, register 3 runs through them alone, and the remaining threads get random values.

use crate::support::scramble;

/// Each class of register, with its PTX type.
pub(super) const CLASSES: [(&str, &str); 17] = [
    ("p", "pred"),
    ("s", "b16"),
    ("r", "b32"),
    ("l", "b64"),
    ("w", "b32"),
    ("n", "b32"),
    ("h", "b16"),
    ("hh", "b32"),
    ("b", "b16"),
    ("bb", "b32"),
    ("f", "b32"),
    ("d", "b64"),
    ("te", "b32"),
    ("th", "b32"),
    ("tb", "b32"),
    ("tf", "b32"),
    ("td", "b64"),
];

const EDGES: usize = 24;

pub(super) fn value(class: &str, register: usize, thread: usize) -> u64 {
    let random = scramble((register << 20 | thread) as u64);
    let edge = match register {
        1 if thread < EDGES * EDGES => Some(thread % EDGES),
        2 if thread < EDGES * EDGES => Some(thread / EDGES),
        3 if thread.is_multiple_of(5) => Some(thread / 5 % EDGES),
        _ => None,
    };
    let pair = |class| {
        value(class, register, thread) | value(class, register, (thread + 301) % 1024) << 16
    };
    match class {
        // Whole warps agree in the first block, so that votes have something to find.
        "p" if thread < 256 => (thread >> (4 + register) & 1) as u64,
        "p" => random & 1,
        "w" => random >> 32,
        "n" => random % 70,
        "s" => integer(16, edge, random),
        "r" => integer(32, edge, random),
        "l" => integer(64, edge, random),
        "h" => float(5, 10, edge, random),
        "b" => float(8, 7, edge, random),
        "f" => float(8, 23, edge, random),
        "d" => float(11, 52, edge, random),
        "hh" => pair("h"),
        "bb" => pair("b"),
        // Tame values have so few bits that a matrix product is exact in any order.
        "te" => random & 0x8484_8484 | 0x3838_3838,
        "th" => random & 0x8600_8600 | 0x3800_3800,
        "tb" => random & 0x80c0_80c0 | 0x3f00_3f00,
        "tf" => random & 0x80f0_0000 | 0x3f00_0000,
        _ => random & 0x801f_ffff_ffff_ffff | 0x3fe << 52,
    }
}

fn integer(bits: u32, edge: Option<usize>, random: u64) -> u64 {
    let top = 1i128 << (bits - 1);
    let edges: [i128; EDGES] = [
        0,
        1,
        2,
        3,
        7,
        31,
        32,
        33,
        64,
        127,
        128,
        255,
        256,
        -1,
        -2,
        -128,
        -129,
        top,
        top - 1,
        top + 1,
        top >> 1,
        top >> 8,
        (top >> 8) - 1,
        1 << (bits / 2),
    ];
    let value = edge.map_or(
        random as i64 >> (64 - bits) >> (random % u64::from(bits)),
        |edge| edges[edge] as i64,
    );
    value as u64 & u64::MAX >> (64 - bits)
}

fn float(exponent_bits: u32, fraction_bits: u32, edge: Option<usize>, random: u64) -> u64 {
    let sign = 1 << (exponent_bits + fraction_bits);
    let unit = 1u64 << fraction_bits;
    let infinity = sign - unit;
    let one = infinity >> 1 & infinity;
    let Some(edge) = edge else {
        // Half stay where they convert to integers and narrower floats, many of them as ties.
        let spread = (one / unit).min(34);
        let exponent = if random & 1 == 0 {
            one + (random >> 8) % (2 * spread) * unit - spread * unit
        } else {
            random & infinity
        };
        let zeros = if random & 2 == 0 {
            (random >> 16) % u64::from(fraction_bits)
        } else {
            0
        };
        return random >> 2 & sign | exponent | (scramble(random) % unit) >> zeros << zeros;
    };
    let magnitudes: [u64; EDGES / 2] = [
        0,
        1,
        unit - 1,
        unit,
        one - unit,
        one - 1,
        one,
        one + 1,
        one + unit + unit / 4,
        infinity - 1,
        infinity,
        infinity + unit / 2 + 1,
    ];
    magnitudes[edge / 2] | (edge as u64 % 2 * sign)
}
