//! Random integer programs with divergent control flow, against running each thread alone.
//!
//! This is what holds the interpreter's short cuts to account: affine registers, unmasked writes,
//! the optimiser, register allocation and gangs.

use std::fmt::Write;

use anywarp_vm::{CheckLevel, Launch};
use fastrand::Rng;

use crate::support::{self, scramble};

/// Registers that any statement may write. The last three have 64 bits.
const VARIABLES: usize = 9;
const INPUT_WORDS: u64 = 1 << 12;

/// PTX for `D` from `A`, `B` and `C`; the width of each, narrow or wide; and what it computes.
type Operation = (&'static str, &'static str, fn([u64; 3]) -> u64);

fn signed(value: u64) -> i64 {
    i64::from(value as i32)
}

#[rustfmt::skip]
const OPERATIONS: &[Operation] = &[
    ("mov.b32 D, A", "nn", |[a, ..]| a),
    ("mov.b64 D, A", "ww", |[a, ..]| a),
    ("add.s32 D, A, B", "nnn", |[a, b, _]| a + b),
    ("add.s64 D, A, B", "www", |[a, b, _]| a.wrapping_add(b)),
    ("sub.s32 D, A, B", "nnn", |[a, b, _]| a.wrapping_sub(b)),
    ("neg.s64 D, A", "ww", |[a, ..]| a.wrapping_neg()),
    ("not.b32 D, A", "nn", |[a, ..]| !a),
    ("mul.lo.s32 D, A, B", "nnn", |[a, b, _]| a * b),
    ("mul.lo.s64 D, A, B", "www", |[a, b, _]| a.wrapping_mul(b)),
    ("mad.lo.s32 D, A, B, C", "nnnn", |[a, b, c]| a * b + c),
    ("mul.wide.u32 D, A, B", "wnn", |[a, b, _]| a * b),
    ("mad.wide.s32 D, A, B, C", "wnnw", |[a, b, c]| c.wrapping_add_signed(signed(a) * signed(b))),
    ("shl.b32 D, A, B", "nnn", |[a, b, _]| a << b.min(32)),
    ("shl.b64 D, A, B", "wwn", |[a, b, _]| a.unbounded_shl(b as u32)),
    ("shr.u32 D, A, B", "nnn", |[a, b, _]| a >> b.min(32)),
    ("shr.s32 D, A, B", "nnn", |[a, b, _]| (signed(a) >> b.min(32)) as u64),
    ("shr.s64 D, A, B", "wwn", |[a, b, _]| (a as i64 >> b.min(63)) as u64),
    ("and.b32 D, A, B", "nnn", |[a, b, _]| a & b),
    ("and.b64 D, A, B", "www", |[a, b, _]| a & b),
    ("or.b32 D, A, B", "nnn", |[a, b, _]| a | b),
    ("xor.b32 D, A, B", "nnn", |[a, b, _]| a ^ b),
    ("div.u32 D, A, B", "nnn", |[a, b, _]| a.checked_div(b).unwrap_or(!0)),
    ("rem.s32 D, A, B", "nnn", |[a, b, _]| signed(a).checked_rem(signed(b)).unwrap_or(-1) as u64),
    ("min.s32 D, A, B", "nnn", |[a, b, _]| signed(a).min(signed(b)) as u64),
    ("max.u64 D, A, B", "www", |[a, b, _]| a.max(b)),
    ("cvt.u64.u32 D, A", "wn", |[a, ..]| a),
    ("cvt.s64.s32 D, A", "wn", |[a, ..]| signed(a) as u64),
    ("cvt.u32.u64 D, A", "nw", |[a, ..]| a),
    ("setp.le.u32 %p1, A, B; selp.b32 D, C, 5, %p1", "nnnn", |[a, b, c]| if a <= b { c } else { 5 }),
    ("setp.gt.s64 %p1, A, B; selp.b64 D, C, A, %p1", "wwww", |[a, b, c]| if a as i64 > b as i64 { c } else { a }),
    ("and.b32 %r3, A, 4095; mad.wide.u32 %rd3, %r3, 8, in; ld.global.b64 D, [%rd3]", "wn", |[a, ..]| scramble(a % INPUT_WORDS)),
    ("and.b32 %r3, A, 4095; mad.wide.u32 %rd3, %r3, 8, in; ld.u16 D, [%rd3+2]", "nn", |[a, ..]| scramble(a % INPUT_WORDS) >> 16 & 0xffff),
];

#[derive(Clone, Copy)]
enum Value {
    Register(usize),
    Constant(u64),
}

enum Statement {
    Compute(&'static Operation, usize, [Value; 3]),
    /// Swaps a register with the element of a local array that a value picks.
    Swap(usize, Value),
    /// Chooses by a signed comparison.
    If([Value; 2], Vec<Statement>, Vec<Statement>),
    /// Repeats one to four times, as a value picks. The register counts.
    Repeat(usize, Value, Vec<Statement>),
    Break,
    Exit,
}

struct Generator {
    random: Rng,
    /// Whether each register is wide.
    wide: Vec<bool>,
    /// Registers that hold a value here.
    visible: Vec<usize>,
}

impl Generator {
    fn new_register(&mut self, wide: bool) -> usize {
        self.wide.push(wide);
        self.wide.len() - 1
    }

    fn value(&mut self, wide: bool) -> Value {
        let constants = [
            0,
            1,
            2,
            3,
            4,
            5,
            8,
            16,
            31,
            32,
            40,
            96,
            255,
            1 << 20,
            i32::MAX.into(),
            -1,
            -4,
            -32,
            -50,
        ];
        if self.random.u8(..3) == 0 {
            let constant: i64 = constants[self.random.usize(..constants.len())];
            return Value::Constant(if wide {
                constant as u64
            } else {
                u64::from(constant as u32)
            });
        }
        let fitting: Vec<_> = self
            .visible
            .iter()
            .filter(|&&register| self.wide[register] == wide)
            .collect();
        Value::Register(*fitting[self.random.usize(..fitting.len())])
    }

    fn statements(&mut self, depth: u32, in_loop: bool) -> Vec<Statement> {
        let outer = self.visible.len();
        let count = self.random.usize(..14 - 3 * depth as usize);
        let statements = (0..count).map(|_| self.statement(depth, in_loop)).collect();
        self.visible.truncate(outer);
        statements
    }

    fn statement(&mut self, depth: u32, in_loop: bool) -> Statement {
        let condition = [self.value(false), self.value(false)];
        match self.random.u8(..40) {
            0..6 if depth < 3 => Statement::If(
                condition,
                self.statements(depth + 1, in_loop),
                self.statements(3, in_loop),
            ),
            6..10 if depth < 3 => Statement::Repeat(
                self.new_register(false),
                condition[0],
                self.statements(depth + 1, true),
            ),
            10..12 if in_loop => Statement::If(condition, vec![Statement::Break], Vec::new()),
            12 if depth == 2 => Statement::If(condition, vec![Statement::Exit], Vec::new()),
            13..15 => Statement::Swap(self.random.usize(..6), condition[0]),
            _ => {
                let operation = &OPERATIONS[self.random.usize(..OPERATIONS.len())];
                let is_wide = |index: usize| operation.1.as_bytes().get(index) == Some(&b'w');
                let sources = [1, 2, 3].map(|index| self.value(is_wide(index)));
                let variables = if is_wide(0) { 6..VARIABLES } else { 0..6 };
                let result = if self.random.bool() {
                    self.random.usize(variables)
                } else {
                    self.new_register(is_wide(0))
                };
                self.visible.push(result);
                Statement::Compute(operation, result, sources)
            }
        }
    }
}

fn operand(value: Value) -> String {
    match value {
        Value::Register(register) => format!("v{register}"),
        Value::Constant(constant) => constant.to_string(),
    }
}

/// Labels are scoped by braces, so each construct can use the same few.
fn emit(statements: &[Statement], ptx: &mut String) -> std::fmt::Result {
    for statement in statements {
        match statement {
            Statement::Compute((template, ..), result, sources) => {
                let [a, b, c] = sources.map(operand);
                let text = template.replace('A', &a).replace('B', &b).replace('C', &c);
                writeln!(ptx, "{};", text.replace('D', &format!("v{result}")))?;
            }
            Statement::Swap(register, index) => {
                writeln!(
                    ptx,
                    "and.b32 %r3, {}, 3; mov.u32 %r4, array; mad.lo.u32 %r3, %r3, 4, %r4;",
                    operand(*index)
                )?;
                writeln!(
                    ptx,
                    "ld.local.b32 %r4, [%r3]; st.local.b32 [%r3], v{register}; mov.b32 v{register}, %r4;"
                )?;
            }
            Statement::If([a, b], then, otherwise) => {
                writeln!(
                    ptx,
                    "{{ setp.lt.s32 %p0, {}, {}; @!%p0 bra OTHERWISE;",
                    operand(*a),
                    operand(*b)
                )?;
                emit(then, ptx)?;
                writeln!(ptx, "bra JOIN; OTHERWISE:")?;
                emit(otherwise, ptx)?;
                writeln!(ptx, "JOIN: }}")?;
            }
            Statement::Repeat(counter, count, body) => {
                writeln!(ptx, "{{ and.b32 v{counter}, {}, 3; AGAIN:", operand(*count))?;
                emit(body, ptx)?;
                writeln!(
                    ptx,
                    "sub.s32 v{counter}, v{counter}, 1; setp.ge.s32 %p0, v{counter}, 0; @%p0 bra AGAIN; DONE: }}"
                )?;
            }
            Statement::Break => writeln!(ptx, "bra DONE;")?,
            Statement::Exit => writeln!(ptx, "exit;")?,
        }
    }
    Ok(())
}

fn kernel(statements: &[Statement], wide: &[bool]) -> Result<String, std::fmt::Error> {
    let mut ptx =
        ".local .align 16 .b32 array[4]; st.local.v4.b32 [array], {0, 0, 0, 0};\n".to_owned();
    for (register, &wide) in wide.iter().enumerate() {
        writeln!(ptx, ".reg .b{} v{register};", if wide { 64 } else { 32 })?;
    }
    ptx += "mov.b32 v0, %tid.x; mov.b32 v1, %tid.y; mov.b32 v2, %ctaid.x; mov.b32 v3, thread; mov.b32 v4, 7;
        sub.s32 v5, 20, v0; cvt.u64.u32 v6, v0; cvt.u64.u32 v7, thread; mov.b64 v8, -3;\n";
    emit(statements, &mut ptx)?;
    writeln!(ptx, "mad.wide.u32 out, thread, {}, out;", 8 * VARIABLES)?;
    for (register, &wide) in wide[..VARIABLES].iter().enumerate() {
        writeln!(
            ptx,
            "st.global.b{} [out+{}], v{register};",
            if wide { 64 } else { 32 },
            8 * register
        )?;
    }
    Ok(ptx)
}

struct Thread<'a> {
    registers: Vec<u64>,
    wide: &'a [bool],
    array: [u64; 4],
}

impl Thread<'_> {
    fn get(&self, value: Value) -> u64 {
        match value {
            Value::Register(register) => self.registers[register],
            Value::Constant(constant) => constant,
        }
    }

    /// The error is the `Break` or `Exit` that ends the statements early.
    fn run<'s>(&mut self, statements: &'s [Statement]) -> Result<(), &'s Statement> {
        for statement in statements {
            match *statement {
                Statement::Compute((_, _, compute), result, sources) => {
                    let value = compute(sources.map(|source| self.get(source)));
                    self.registers[result] = if self.wide[result] {
                        value
                    } else {
                        value & 0xffff_ffff
                    };
                }
                Statement::Swap(register, index) => {
                    let index = self.get(index) as usize % 4;
                    std::mem::swap(&mut self.array[index], &mut self.registers[register]);
                }
                Statement::If([a, b], ref then, ref otherwise) => {
                    self.run(if signed(self.get(a)) < signed(self.get(b)) {
                        then
                    } else {
                        otherwise
                    })?;
                }
                Statement::Repeat(_, count, ref body) => {
                    match (0..=self.get(count) % 4).try_for_each(|_| self.run(body)) {
                        Err(Statement::Break) => {}
                        other => other?,
                    }
                }
                Statement::Break | Statement::Exit => return Err(statement),
            }
        }
        Ok(())
    }
}

#[test]
fn threads_compute_what_they_would_alone() {
    // The last four are ganged, with a short gang at the end.
    let shapes = [
        (1, [100, 1]),
        (2, [16, 6]),
        (2, [5, 9]),
        (1, [64, 3]),
        (3, [1, 1]),
        (1, [256, 1]),
        (2, [8, 8]),
        (129, [32, 1]),
        (131, [8, 4]),
        (130, [5, 3]),
        (200, [1, 1]),
    ];
    let input: Vec<_> = (0..INPUT_WORDS)
        .flat_map(|index| scramble(index).to_le_bytes())
        .collect();
    let count = std::env::var("ANYWARP_PROGRAMS").map_or(600, |count| count.parse().unwrap());
    for seed in 0..count {
        let wide = (0..VARIABLES).map(|register| register >= 6).collect();
        let mut generator = Generator {
            random: Rng::with_seed(seed),
            wide,
            visible: (0..VARIABLES).collect(),
        };
        let statements = generator.statements(0, false);
        let ptx = kernel(&statements, &generator.wide).unwrap();

        let (blocks, [width, height]) = shapes[seed as usize % shapes.len()];
        let launch = Launch {
            block: [width, height, 1],
            seed: (seed % 3 == 0).then_some(seed),
            check: if seed % 5 == 0 {
                CheckLevel::All
            } else {
                CheckLevel::Off
            },
            ..support::shape(blocks, 1)
        };
        let bytes = 8 * VARIABLES * (blocks * width * height) as usize;
        let output = support::run(&support::module("", &ptx), launch, &input, bytes);
        let output = output.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{ptx}"));

        for (index, found) in (0..).zip(output.as_chunks().0.chunks(VARIABLES)) {
            let [x, y, block, index] = [
                index % width,
                index / width % height,
                index / (width * height),
                index,
            ]
            .map(u64::from);
            let mut registers = vec![
                x,
                y,
                block,
                index,
                7,
                20u32.wrapping_sub(x as u32).into(),
                x,
                index,
                !2,
            ];
            registers.resize(generator.wide.len(), 0);
            let mut thread = Thread {
                registers,
                wide: &generator.wide,
                array: [0; 4],
            };
            if thread.run(&statements).is_err() {
                thread.registers.fill(0);
            }
            let found: Vec<_> = found.iter().copied().map(u64::from_le_bytes).collect();
            assert_eq!(
                found,
                thread.registers[..VARIABLES],
                "seed {seed}, thread {index}\n{ptx}"
            );
        }
    }
}
