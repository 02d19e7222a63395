//! Writes PTX text.

use std::collections::HashMap;
use std::fmt::{Result, Write};
use std::mem;

use anywarp_ptx_syntax::{Header, PtxVersion};

use super::cancellation::{CANCELLATION_REGISTERS, Cancellation, repeat_until_true};
use super::report::{RAISE_REGISTERS, raise_routine, reported_apart};
use super::{AsmKind, Location, Opcode, Panic, Space, Symbol, SymbolId, memory_type};
use super::{BlockId, Class, Code, DYNAMIC_SHARED, Effect, Exit, Instruction, Operand, Register};
use crate::scalar::{Number, Scalar};

/// The oldest version that modules state, which CUDA 11.0 introduced.
const OLDEST_VERSION: PtxVersion = PtxVersion::new(7, 0);

const VPRINTF_DECLARATION: &str =
    ".extern .func (.param .b32 status) vprintf(.param .b64 format, .param .b64 values);\n";
const VPRINTF_CALL: &str = "{
\t.param .b64 format;
\t.param .b64 values;
\t.param .b32 status;
\tst.param.b64 [format], $0;
\tst.param.b64 [values], $1;
\tcall (status), vprintf, (format, values);
\t}";

/// What one parameter of the PTX holds.
#[derive(Clone, Copy)]
pub(crate) enum ParameterType {
    Scalar(Scalar),
    TensorMap,
}

/// A kernel, ready to print.
pub(crate) struct KernelEntry<'e> {
    pub(crate) name: &'e str,
    /// Named `param_0` and so on. The alarm's two parameters follow them.
    pub(crate) params: &'e [ParameterType],
    pub(crate) block: [u32; 3],
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) min_blocks: Option<u32>,
    pub(crate) code: &'e Code,
}

/// Prints a module for the oldest GPU that has all its instructions.
pub(crate) fn print_module(entry: &KernelEntry) -> String {
    let code = entry.code;
    let header = header(code);
    let mut text = format!("{header}.address_size 64\n");
    for (number, file) in (1..).zip(source_files(code)) {
        // PTX strings are ASCII, and have no escapes.
        let file = file
            .replace('\\', "/")
            .replace(|c: char| !matches!(c, ' ' | '!' | '#'..='~'), "?");
        text += &format!(".file {number} \"{file}\"\n");
    }
    let is_dynamic_shared =
        |it: &Opcode| matches!(it, Opcode::AddressOf(SymbolId::DynamicShared, _));
    if code.opcodes().any(is_dynamic_shared)
        || code
            .cancellation
            .is_some_and(Cancellation::uses_dynamic_shared)
    {
        let align = code.dynamic_shared_align();
        text += &format!(".extern .shared .align {align} .b8 {DYNAMIC_SHARED}[];\n");
    }
    if code.opcodes().any(|it| matches!(it, Opcode::Printf)) {
        text += VPRINTF_DECLARATION;
    }
    Printer::new(code, entry.block)
        .entry(entry, &mut text)
        .expect("writing to a string cannot fail");
    text
}

/// The files that the code comes from, in the order of their numbers.
fn source_files(code: &Code) -> Vec<&'static str> {
    let mut files = Vec::new();
    for instruction in code.blocks.iter().flat_map(|block| &block.instructions) {
        if !files.contains(&instruction.location.file) {
            files.push(instruction.location.file);
        }
    }
    files
}

fn header(code: &Code) -> Header {
    let target = code.target();
    let version = code
        .opcodes()
        .map(Opcode::least_version)
        .fold(target.least_version().max(OLDEST_VERSION), Ord::max);
    Header { version, target }
}

struct Printer<'a> {
    code: &'a Code,
    block: [u32; 3],
    text: String,
    /// Registers are numbered again as they appear, for each class apart.
    numbers: Vec<Option<usize>>,
    counts: [usize; 4],
    /// The number of the label of each panic, with the values that it shows.
    failures: HashMap<(Panic, &'a [Operand]), usize>,
    files: Vec<&'static str>,
    location: Location,
    /// Whether an [`Opcode::SkipTest`] still needs its label.
    is_skipping: bool,
}

/// The prefix and type of each [`Class`].
const CLASSES: [(&str, &str); 4] = [("p", "pred"), ("h", "b16"), ("r", "b32"), ("d", "b64")];

impl<'a> Printer<'a> {
    fn new(code: &'a Code, block: [u32; 3]) -> Self {
        Self {
            code,
            block,
            text: String::new(),
            numbers: vec![None; code.registers.len()],
            counts: [0; 4],
            failures: HashMap::new(),
            files: source_files(code),
            location: Location::default(),
            is_skipping: false,
        }
    }

    fn entry(&mut self, entry: &KernelEntry, out: &mut String) -> Result {
        if let Some(cancellation) = self.code.cancellation {
            self.text += &cancellation.prologue(self.code, self.block);
        }
        self.blocks()?;
        self.cold_paths()?;

        let (global, own): (Vec<_>, Vec<_>) = self
            .code
            .symbols
            .iter()
            .partition(|symbol| matches!(symbol.space, Space::Global | Space::ReadOnly));
        writeln!(out)?;
        for symbol in global {
            writeln!(out, "{};", declaration(symbol))?;
        }
        writeln!(out, ".visible .entry {}(", entry.name)?;
        for (position, &ty) in entry.params.iter().enumerate() {
            match ty {
                ParameterType::Scalar(ty) => {
                    writeln!(out, "\t.param .{} param_{position},", memory_type(ty))?;
                }
                ParameterType::TensorMap => {
                    writeln!(out, "\t.param .align 64 .b8 param_{position}[128],")?;
                }
            }
        }
        writeln!(
            out,
            "\t.param .u64 alarm_word,\n\t.param .u64 alarm_table\n)"
        )?;
        let [x, y, z] = entry.block;
        writeln!(out, ".reqntid {x}, {y}, {z}")?;
        if let Some([x, y, z]) = entry.cluster {
            writeln!(out, ".explicitcluster\n.reqnctapercluster {x}, {y}, {z}")?;
        }
        if let Some(blocks) = entry.min_blocks {
            writeln!(out, ".minnctapersm {blocks}")?;
        }
        writeln!(out, "{{")?;
        for ((prefix, ty), count) in CLASSES.into_iter().zip(self.counts) {
            if count > 0 {
                writeln!(out, "\t.reg .{ty} %{prefix}<{count}>;")?;
            }
        }
        if !self.failures.is_empty() {
            out.push_str(RAISE_REGISTERS);
        }
        if self.code.cancellation.is_some() {
            out.push_str(CANCELLATION_REGISTERS);
        }
        for symbol in own {
            writeln!(out, "\t{};", declaration(symbol))?;
        }
        writeln!(out, "{}}}", self.text)
    }

    fn blocks(&mut self) -> Result {
        let mut blocks = self.code.reachable_blocks().peekable();
        while let Some((id, block)) = blocks.next() {
            if id > 0 {
                writeln!(self.text, "$block{id}:")?;
            }
            for instruction in &block.instructions {
                self.instruction(instruction)?;
            }
            self.exit(block.exit, blocks.peek().map(|(next, _)| *next))?;
        }
        Ok(())
    }

    fn exit(&mut self, exit: Exit, next: Option<BlockId>) -> Result {
        match exit {
            Exit::Return | Exit::Unreachable => {
                let end = self.code.cancellation.map_or("ret", Cancellation::end);
                writeln!(self.text, "\t{end};")
            }
            Exit::Jump(target) if Some(target) == next => Ok(()),
            Exit::Jump(target) => writeln!(self.text, "\tbra $block{target};"),
            Exit::Branch {
                condition,
                then,
                otherwise,
            } => {
                let (sense, far, near) = if Some(otherwise) == next {
                    ("", then, otherwise)
                } else {
                    ("!", otherwise, then)
                };
                let condition = self.register(condition);
                writeln!(self.text, "\t@{sense}{condition} bra $block{far};")?;
                self.exit(Exit::Jump(near), next)
            }
            Exit::Fail(_) => Ok(()),
        }
    }

    /// `trap` would destroy the context, so a failing thread notes its message and exits.
    fn cold_paths(&mut self) -> Result {
        let stop = self.code.cancellation.map_or("exit", |_| "bra $stop");
        for (id, replay) in self.code.replays.iter().enumerate() {
            writeln!(self.text, "$replay{id}:")?;
            for instruction in replay {
                self.instruction(instruction)?;
            }
            writeln!(self.text, "\t{stop};")?;
        }
        let mut failures = Vec::from_iter(self.failures.clone());
        failures.sort_by_key(|&(_, label)| label);
        let mut raise = raise_routine(stop);
        // An earlier kernel's failure must be the one that is reported.
        if self.code.starts_early() {
            raise.insert_str(0, &format!("\t{};\n", Opcode::DependencyWait));
        }
        let apart = reported_apart(self.code);
        for ((panic, values), label) in failures {
            writeln!(self.text, "$fail{label}:")?;
            self.prepare_report(panic, values)?;
            let has_copy = apart.contains(&(panic, values));
            self.text += if has_copy { &raise } else { "\tbra $raise;\n" };
        }
        if !self.failures.is_empty() {
            write!(self.text, "$raise:\n{raise}")?;
        }
        if let Some(cancellation) = self.code.cancellation {
            self.text += &cancellation.epilogue(self.code, self.block);
        }
        Ok(())
    }

    fn prepare_report(&mut self, panic: Panic, values: &[Operand]) -> Result {
        let offset = panic.table_offset();
        writeln!(self.text, "\tmov.u64 %offset, {offset};")?;
        for (position, name) in ["%first", "%second"].into_iter().enumerate() {
            let value = values.get(position).copied().unwrap_or(Operand::usize(0));
            let widen = match value {
                Operand::Register(_, ty) if ty.bytes() < 8 && ty.is_signed() => "cvt.s64.s32",
                Operand::Register(_, ty) if ty.bytes() < 8 => "cvt.u64.u32",
                _ => "mov.b64",
            };
            let value = self.operand(value);
            writeln!(self.text, "\t{widen} {name}, {value};")?;
        }
        Ok(())
    }

    /// The number of the label at which a thread reports `panic`.
    fn failure_label(&mut self, panic: Panic, values: &'a [Operand]) -> usize {
        let next = self.failures.len();
        *self.failures.entry((panic, values)).or_insert(next)
    }

    fn instruction(&mut self, instruction: &'a Instruction) -> Result {
        let Location { file, line, column } = instruction.location;
        if (file, line) != (self.location.file, self.location.line)
            || (instruction.effect() != Effect::Pure && column != self.location.column)
        {
            self.location = instruction.location;
            let number = 1 + self.files.iter().take_while(|&&it| it != file).count();
            writeln!(self.text, "\t.loc {number} {line} {column}")?;
        }
        let mut operands: Vec<_> = instruction
            .results
            .iter()
            .map(|&it| self.register(it))
            .collect();
        operands.extend(instruction.inputs.iter().map(|&input| self.operand(input)));
        let opcode = &instruction.opcode;
        match *opcode {
            Opcode::Check(panic) => {
                let label = self.failure_label(panic, &instruction.inputs[1..]);
                writeln!(self.text, "\t@!{} bra $fail{label};", operands[0])
            }
            Opcode::Panic(panic) => {
                let label = self.failure_label(panic, &instruction.inputs);
                writeln!(self.text, "\tbra $fail{label};")
            }
            Opcode::SkipTest => {
                self.is_skipping = true;
                writeln!(self.text, "\t{{\n\t@{} bra $tested;", operands[0])
            }
            Opcode::Replay(id) => {
                let label = if mem::take(&mut self.is_skipping) {
                    "$tested:\n\t}\n"
                } else {
                    ""
                };
                write!(self.text, "\t@!{} bra $replay{id};\n{label}", operands[0])
            }
            Opcode::Cancellable { ref point, replay } => {
                let statement = |test: &Opcode| self.statement(test, &operands);
                let text = point.print(replay, &operands, statement);
                self.text.write_str(&text)
            }
            _ if opcode.is_asm(AsmKind::UntilTrue) => {
                let test = self.statement(opcode, &operands);
                self.text.write_str(&repeat_until_true(&test, &operands[0]))
            }
            _ => {
                let note = self
                    .code
                    .cancellation
                    .map_or("", |it| it.note_after(opcode));
                let statement = self.statement(opcode, &operands);
                write!(self.text, "{statement}{note}")
            }
        }
    }

    /// The lines of an operation that does not branch.
    fn statement(&self, opcode: &Opcode, operands: &[String]) -> String {
        match opcode {
            Opcode::Printf => format!("\t{}\n", substitute(VPRINTF_CALL, operands)),
            Opcode::Asm { template, .. } if template.starts_with('{') => {
                format!("\t{}\n", substitute(template, operands))
            }
            Opcode::Asm { template, .. } if template.contains('$') => {
                format!("\t{};\n", substitute(template, operands))
            }
            _ if operands.is_empty() => format!("\t{opcode};\n"),
            _ => format!("\t{opcode} {};\n", self.operand_syntax(opcode, operands)),
        }
    }

    /// What follows the mnemonic. `operands` are the results and then the inputs.
    fn operand_syntax(&self, opcode: &Opcode, operands: &[String]) -> String {
        let first = &operands[0];
        match *opcode {
            Opcode::ReadSpecial(register) => format!("{first}, {register}"),
            Opcode::AddressOf(symbol, _) => format!("{first}, {}", self.code.symbol_name(symbol)),
            Opcode::LoadParameter(position, _) => format!("{first}, [param_{position}]"),
            Opcode::TensorMapAddress(position) => format!("{first}, param_{position}"),
            Opcode::JoinHalves(_) => format!("{first}, {}", vector(&operands[1..])),
            Opcode::SplitHalves(_) => format!("{}, {}", vector(&operands[..2]), operands[2]),
            Opcode::Load { count, .. } => {
                format!("{}, [{}]", vector(&operands[..count]), operands[count])
            }
            Opcode::Store { .. } => format!("[{first}], {}", vector(&operands[1..])),
            _ => operands.join(", "),
        }
    }

    fn register(&mut self, register: Register) -> String {
        let class: Class = self.code.registers[register.0];
        let count = &mut self.counts[class as usize];
        let number = *self.numbers[register.0].get_or_insert_with(|| {
            *count += 1;
            *count - 1
        });
        format!("%{}{number}", CLASSES[class as usize].0)
    }

    fn operand(&mut self, operand: Operand) -> String {
        match operand {
            Operand::Register(register, _) => self.register(register),
            Operand::Constant(number) => immediate(number),
        }
    }
}

/// A constant, as an operand.
pub(crate) fn immediate(number: Number) -> String {
    match number.ty {
        Scalar::F32 => format!("0f{:08X}", number.bits),
        Scalar::F64 => format!("0d{:016X}", number.bits),
        _ if number.bits > i64::MAX as u64 => format!("{:#x}", number.bits),
        _ => number.to_integer().to_string(),
    }
}

/// Whether the printer may give this name to a register, or numbers registers by this prefix.
pub(crate) fn is_register_name(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let prefix = stem.strip_prefix('%');
    CLASSES.iter().any(|&(class, _)| prefix == Some(class))
}

/// One operand as it is, or several in braces.
fn vector(operands: &[String]) -> String {
    match operands {
        [only] => only.clone(),
        _ => format!("{{{}}}", operands.join(", ")),
    }
}

/// Replaces each `$n` by that operand, and `$$` by a dollar sign.
fn substitute(template: &str, operands: &[String]) -> String {
    let mut pieces = template.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    while let Some(piece) = pieces.next() {
        if piece.is_empty() {
            text.push('$');
            text += pieces.next().unwrap_or_default();
            continue;
        }
        let rest = piece.trim_start_matches(|c: char| c.is_ascii_digit());
        let position: usize = piece[..piece.len() - rest.len()]
            .parse()
            .expect("a digit follows `$`");
        text += &operands[position];
        text += rest;
    }
    text
}

fn declaration(
    Symbol {
        name,
        space,
        bytes,
        align,
        contents,
    }: &Symbol,
) -> String {
    let declared = format!(
        ".{} .align {align} .b8 {name}[{}]",
        space.name(),
        bytes.max(&1)
    );
    if matches!(space, Space::Shared | Space::Local) || contents.is_empty() {
        return declared;
    }
    let bytes: Vec<_> = contents.iter().map(u8::to_string).collect();
    format!("{declared} = {{{}}}", bytes.join(", "))
}
