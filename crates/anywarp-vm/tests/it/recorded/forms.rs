//! Makes a kernel of each line of `tests/data/forms.txt`.
//!
//! A line is PTX in which `<a,b>` stands for each alternative in turn (`<a;b>` if they hold commas),
//! and `x1..x4` for a run of registers. It runs in 1,024 threads, with these registers:
//!
//! - Inputs are a class from `inputs.rs` and a number, as in `f2`.
//! - Outputs are `x1` to `x8` (32 bits), `X1` to `X4` (64 bits), `x16`, and the predicates `xp` and
//!   `yp`. `F1` and `D1` are floats whose NaNs all count as equal.
//! - `own` and `slot` point at 16 bytes for the thread, in global and in shared memory; `tile` at
//!   the slots of its warp; and `table` at 16-bit numbers that count up.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::{Case, inputs};
use crate::support::data;

const THREADS: usize = 1024;
const ROW_BYTES: usize = 8 * THREADS;
const TABLE_BYTES: usize = 8192;

const PROLOGUE: &str = "
.version 8.4
.target sm_90
.address_size 64
.global .align 16 .b8 scratch[16384];
.visible .entry test(.param .u64 input, .param .u64 output) {
    .shared .align 128 .b8 slots[4096];
    .reg .b64 table, in, out, own, wide, X<5>, D1;
    .reg .b32 thread, block, slot, tile, x<9>, F1;
    .reg .b16 x16;
    .reg .pred xp, yp, is_nan;
    mov.u32 thread, %tid.x;
    mov.u32 slot, slots;
    mad.lo.u32 slot, thread, 16, slot;
    and.b32 tile, thread, 31;
    mad.lo.s32 tile, tile, -16, slot;
    mov.u32 block, %ctaid.x;
    mad.lo.u32 thread, block, 256, thread;
    ld.param.u64 table, [input];
    ld.param.u64 out, [output];
    cvta.global.u64 own, scratch;
    mad.wide.u32 own, thread, 16, own;
    mad.wide.u32 in, thread, 8, table;
    mad.wide.u32 out, thread, 8, out;
";

pub(super) fn cases() -> Vec<Case> {
    let text = std::fs::read_to_string(data("forms.txt")).unwrap();
    text.lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(case)
        .collect()
}

fn case(line: &str) -> Case {
    let forms = alternatives(&expand_runs(line));
    let mut ptx = PROLOGUE.to_owned();
    let mut rows = Vec::new();
    let mut input: Vec<_> = (0..TABLE_BYTES as u16 / 2)
        .flat_map(u16::to_le_bytes)
        .collect();
    for (class, ty, number) in inputs_of(&forms.join(" ")) {
        let name = format!("{class}{number}");
        let offset = input.len();
        let load = match ty {
            "pred" => format!("ld.b64 wide, [in+{offset}]; setp.ne.b64 {name}, wide, 0"),
            _ => format!("ld.{ty} {name}, [in+{offset}]"),
        };
        writeln!(ptx, ".reg .{ty} {name}; {load};").unwrap();
        input.extend(
            (0..THREADS).flat_map(|thread| inputs::value(class, number, thread).to_le_bytes()),
        );
    }
    for form in &forms {
        writeln!(ptx, "{{ {form}; }}").unwrap();
        for (name, widen) in operands(form)
            .into_iter()
            .filter_map(|name| Some((name, widen(name)?)))
        {
            writeln!(
                ptx,
                "{widen}; st.b64 [out+{}], wide;",
                rows.len() * ROW_BYTES
            )
            .unwrap();
            rows.push(format!("{name} of {form}"));
        }
    }
    ptx.push('}');
    Case {
        name: line.to_owned(),
        ptx,
        grid: [4, 1, 1],
        block: [256, 1, 1],
        cooperative: false,
        input,
        rows,
    }
}

/// PTX that copies a register to `wide`, if it is an output.
fn widen(name: &str) -> Option<String> {
    Some(match name.as_bytes() {
        b"x16" => "cvt.u64.u16 wide, x16".to_owned(),
        b"xp" | b"yp" => format!("selp.b64 wide, 1, 0, {name}"),
        b"F1" => {
            "setp.nan.f32 is_nan, F1, F1; cvt.u64.u32 wide, F1; selp.b64 wide, -1, wide, is_nan"
                .to_owned()
        }
        b"D1" => "setp.nan.f64 is_nan, D1, D1; selp.b64 wide, -1, D1, is_nan".to_owned(),
        [b'x', b'1'..=b'8'] => format!("cvt.u64.u32 wide, {name}"),
        [b'X', b'1'..=b'4'] => format!("mov.b64 wide, {name}"),
        _ => return None,
    })
}

/// The words of some PTX, less modifiers and selectors.
fn operands(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '.');
    words.filter_map(|word| word.split('.').next()).collect()
}

/// The class, type and number of each input register that some PTX names.
fn inputs_of(text: &str) -> Vec<(&'static str, &'static str, usize)> {
    let input = |word: &str| {
        let (class, number) = word.split_at_checked(word.len().checked_sub(1)?)?;
        let &(class, ty) = inputs::CLASSES.iter().find(|entry| entry.0 == class)?;
        Some((class, ty, number.parse().ok()?))
    };
    operands(text).into_iter().filter_map(input).collect()
}

pub(super) fn describe_inputs(form: &str, thread: usize) -> String {
    let describe = |(class, _, number)| {
        format!(
            " {class}{number}={:x}",
            inputs::value(class, number, thread)
        )
    };
    inputs_of(form).into_iter().map(describe).collect()
}

fn expand_runs(line: &str) -> String {
    let Some((before, after)) = line.split_once("..") else {
        return line.to_owned();
    };
    let digit = after.find(|c: char| c.is_ascii_digit()).unwrap();
    let first = before.as_bytes()[before.len() - 1];
    let last = after.as_bytes()[digit];
    let rest: String = (first + 1..=last)
        .map(|number| format!(", {}{}", &after[..digit], char::from(number)))
        .collect();
    format!("{before}{rest}{}", expand_runs(&after[digit + 1..]))
}

fn alternatives(line: &str) -> Vec<String> {
    let Some((before, rest)) = line.split_once('<') else {
        return vec![line.to_owned()];
    };
    let (choices, after) = rest.split_once('>').unwrap();
    let choices = choices.split(if choices.contains(';') { ';' } else { ',' });
    choices
        .flat_map(|choice| alternatives(&format!("{before}{choice}{after}")))
        .collect()
}
