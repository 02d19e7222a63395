//! Straight code with many bounds checks, which the compiler merges, moves and shortens.

use std::fmt::Write;
use std::ops::Range;

use fastrand::Rng;

const TABLE_LEN: usize = 200;

pub(crate) fn cases(seeds: Range<u64>) -> String {
    let table = Vec::from_iter((0..TABLE_LEN).map(|i| (i * 67 % 211).to_string())).join(", ");
    let cases: String = seeds.step_by(2).map(case).collect();
    format!("static TABLE: [u32; {TABLE_LEN}] = [{table}];\n{cases}")
}

fn case(seed: u64) -> String {
    let mut rng = Rng::with_seed(seed);
    let ty = if rng.bool() { "u32" } else { "usize" };
    // Small negative numbers, and steps of half the type's range, make indices that wrap into bounds.
    let mut body = format!(
        "let table = &TABLE[..{TABLE_LEN} - (x[3] % 64) as usize];
        let (a, n, m) = ((x[0] % 128) as {ty}, x[1] as i8 as {ty}, (x[2] as {ty}).rotate_right(1));
        let mut sum = 0u64;\n"
    );
    let mut outputs = 0..60;
    for _ in 0..rng.usize(1..4) {
        let form = rng.u32(..8);
        let step = rng.usize(1..4);
        let mut positions = Vec::from_iter(0..rng.usize(4..20));
        if rng.bool() {
            rng.shuffle(&mut positions);
        }
        for i in positions {
            let index = index(form, ty, i * step);
            writeln!(
                body,
                "sum = sum.rotate_left(7) ^ table[{index} as usize] as u64;"
            )
            .unwrap();
            if rng.u32(..4) == 0 {
                writeln!(body, "out[{}] = sum;", outputs.next().unwrap()).unwrap();
            }
        }
    }
    format!("pub fn indices_{seed}(x: &[u64], out: &mut [u64]) {{\n{body}out[60] = sum;\n}}\n")
}

fn index(form: u32, ty: &str, i: usize) -> String {
    match form {
        0 => format!("n.wrapping_add({i})"),
        1 => format!("a.wrapping_add(n.wrapping_mul({i}))"),
        2 => format!("a.wrapping_sub(n.wrapping_mul({i}))"),
        3 => format!("a.wrapping_add(m.wrapping_mul({i}))"),
        4 => format!(
            "(a % 8 + {}).wrapping_mul(n).wrapping_add({})",
            i / 3,
            i % 3
        ),
        5 => format!("(a + {}).wrapping_add(m << {})", i, i % 3),
        6 => format!("(table[(a + {i}) as usize] as {ty} / 2)"),
        _ => format!("(table[table[a as usize + {i}] as usize / 2] as {ty} / 2).wrapping_add(n)"),
    }
}
