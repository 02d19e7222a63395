//! Reads the DWARF line tables of a cubin, which give the line that each machine instruction came from.

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, LittleEndian, Reader, Relocate, RelocateReader,
};
use rustc_hash::FxHashMap;

use super::Elf;

/// NVIDIA's opcode for inlined code. Its first operand is the number of the row that has the call,
/// counted from 1 within the sequence, or 0 for code that is not inlined.
const INLINED_CALL: DwLne = DwLne(0x90);
const ADDRESS_BYTES: u8 = 8;

/// The rows of every function.
#[derive(Default)]
pub(super) struct LineTable {
    /// The paths of the files. A row whose file has no entry has an empty one.
    pub(super) files: Vec<String>,
    pub(super) rows: Vec<Row>,
}

/// The place of the code from one address up to the next row's.
#[derive(Clone, Copy)]
pub(super) struct Row {
    /// The function's symbol in the high half, and the offset from it in the low half.
    pub(super) address: u64,
    /// An index into [`LineTable::files`].
    pub(super) file: usize,
    /// From 1, or 0 if the code has no line or the function has ended.
    pub(super) line: u32,
    /// The index of the earlier row that has the call which this code was inlined at.
    pub(super) call: Option<usize>,
}

impl LineTable {
    /// Reads the section with this name, unless it is missing or damaged.
    pub(super) fn read(elf: &Elf<'_>, name: &str) -> Option<Self> {
        let section = elf.section_header_by_name(name).ok()??;
        let bytes = elf.section_data(&section).ok()?.0;
        let relocations = Relocations::read(elf, name)?;
        let reader = RelocateReader::new(EndianSlice::new(bytes, LittleEndian), &relocations);
        let units = DebugLine::from(reader);

        let mut table = Self::default();
        let mut offset = 0;
        while offset < bytes.len() {
            let unit = units.program(DebugLineOffset(offset), ADDRESS_BYTES, None, None);
            let unit = unit.ok()?;
            let header = unit.header();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            table.add_unit(unit).ok()?;
        }
        Some(table)
    }

    /// gimli's own iterator over the rows would skip NVIDIA's opcode.
    fn add_unit<R: Reader>(&mut self, mut unit: IncompleteLineProgram<R>) -> gimli::Result<()> {
        let header = unit.header().clone();
        let mut instructions = header.instructions();
        let mut state = LineRow::new(&header);
        let mut files = FxHashMap::default();
        let mut sequence_start = self.rows.len();
        let mut call = None;
        while let Some(instruction) = instructions.next_instruction(&header)? {
            if let LineInstruction::UnknownExtended(INLINED_CALL, mut operands) = instruction {
                let number = operands.read_uleb128_u32()? as usize;
                call = number.checked_sub(1).map(|index| sequence_start + index);
            } else if state.execute(instruction, &mut unit)? {
                let file = *files.entry(state.file_index()).or_insert_with(|| {
                    self.files.push(path(&header, &state).unwrap_or_default());
                    self.files.len() - 1
                });
                let line = state.line().filter(|_| !state.end_sequence());
                self.rows.push(Row {
                    address: state.address(),
                    file,
                    line: line.map_or(0, |line| line.get().try_into().unwrap_or(0)),
                    call: call.filter(|&call| call < self.rows.len()),
                });
                if state.end_sequence() {
                    sequence_start = self.rows.len();
                    call = None;
                }
                state.reset(&header);
            }
        }
        Ok(())
    }
}

impl Row {
    /// A linker leaves the rows of a function that it has dropped, but with no symbol.
    pub(super) fn has_code(&self) -> bool {
        self.line != 0 && self.address >> 32 != 0
    }
}

fn path<R: Reader>(header: &LineProgramHeader<R>, row: &LineRow) -> Option<String> {
    let text = |value: AttributeValue<R>| match value {
        AttributeValue::String(text) => Some(text.to_string_lossy().ok()?.into_owned()),
        _ => None,
    };
    let file = row.file(header)?;
    let name = text(file.path_name())?;
    Some(match file.directory(header).and_then(text) {
        Some(directory) if !name.starts_with('/') => format!("{directory}/{name}"),
        _ => name,
    })
}

/// What to add to the address at each offset of a section. Every function starts at 0 until it is
/// loaded, so this gives each a range of its own.
#[derive(Debug)]
struct Relocations(FxHashMap<u64, u64>);

impl Relocations {
    fn read(elf: &Elf<'_>, section: &str) -> Option<Self> {
        let header = |prefix| elf.section_header_by_name(&format!("{prefix}{section}"));
        let start = |symbol: u32| u64::from(symbol) << 32;
        let mut bases = FxHashMap::default();
        if let Some(header) = header(".rel").ok()? {
            let entries = elf.section_data_as_rels(&header).ok()?;
            bases.extend(entries.map(|it| (it.r_offset, start(it.r_sym))));
        }
        if let Some(header) = header(".rela").ok()? {
            let entries = elf.section_data_as_relas(&header).ok()?;
            bases.extend(entries.map(|it| {
                (
                    it.r_offset,
                    start(it.r_sym).wrapping_add_signed(it.r_addend),
                )
            }));
        }
        Some(Self(bases))
    }
}

impl Relocate for &Relocations {
    fn relocate_address(&self, offset: usize, value: u64) -> gimli::Result<u64> {
        let base = self.0.get(&(offset as u64));
        Ok(value.wrapping_add(base.copied().unwrap_or(0)))
    }

    fn relocate_offset(&self, _offset: usize, value: usize) -> gimli::Result<usize> {
        Ok(value)
    }
}
