//! Cubins: ELF files of machine code, which the CPU device runs if they embed their PTX.
//!
//! With `-lineinfo` or `-g`, ptxas copies its input into a section for debuggers. Each line ends in a
//! NUL, and comments, `.loc` and `.file` are blanked, so [`source_lines`] puts the last two back. A
//! linked cubin has one such section for each of its parts.

mod line_table;
mod source_lines;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use elf::file::{Elf64_Ehdr, FileHeader};

use self::source_lines::SourceLines;
use crate::image::{CubinError, MAX_IMAGE};

type Elf<'a> = ElfBytes<'a, LittleEndian>;

/// The name of a section of PTX. A linker adds a number to it.
const PTX_SECTION: &str = ".nv_debug_ptx_txt";

pub(crate) const HEADER_BYTES: usize = size_of::<Elf64_Ehdr>();

/// The size of the cubin that has this header. NVIDIA's tools put the tables of headers last.
pub(crate) fn total_bytes(header: &[u8]) -> Option<usize> {
    let (ident, tail) = header.split_at_checked(elf::abi::EI_NIDENT)?;
    let ident = elf::file::parse_ident::<LittleEndian>(ident).ok()?;
    let header = FileHeader::parse_tail(ident, tail).ok()?;
    let end =
        |start: u64, count: u16, size: u16| start.checked_add(u64::from(count) * u64::from(size));
    let sections = end(header.e_shoff, header.e_shnum, header.e_shentsize)?;
    let segments = end(header.e_phoff, header.e_phnum, header.e_phentsize)?;
    let total = usize::try_from(sections.max(segments)).ok()?;
    let is_sound = header.e_machine == elf::abi::EM_CUDA && total <= MAX_IMAGE;
    is_sound.then_some(total)
}

/// The PTX that a cubin was compiled from, if a GPU of architecture `sm_{sm}` would load the cubin.
pub(crate) fn embedded_ptx(image: &[u8], sm: u32) -> Result<String, CubinError> {
    let elf = Elf::minimal_parse(image).map_err(|_| CubinError::Damaged)?;
    if elf.ehdr.e_machine != elf::abi::EM_CUDA {
        return Err(CubinError::Damaged);
    }
    let built_for = architecture(&elf);
    if built_for > sm || built_for / 10 != sm / 10 {
        return Err(CubinError::OtherArchitecture(built_for));
    }
    let sections = ptx_sections(&elf).ok_or(CubinError::Damaged)?;
    if sections.is_empty() {
        return Err(CubinError::NoPtx);
    }
    // Without its tables the code still runs, and findings name lines of the PTX.
    let source_lines = SourceLines::read(&elf).unwrap_or_default();
    let texts = sections.into_iter().map(|(name, lines)| {
        let text = String::from_utf8_lossy(lines).replace('\0', "\n");
        source_lines.restore(name, &text)
    });
    Ok(crate::link::link(&Vec::from_iter(texts)))
}

/// The 90 of `sm_90`. Version 8 of the ABI moved it up by one byte.
fn architecture(elf: &Elf<'_>) -> u32 {
    let [old, new, ..] = elf.ehdr.e_flags.to_le_bytes();
    u32::from(if elf.ehdr.abiversion < 8 { old } else { new })
}

/// The name and the bytes of each section of PTX.
fn ptx_sections<'a>(elf: &Elf<'a>) -> Option<Vec<(&'a str, &'a [u8])>> {
    let (headers, names) = elf.section_headers_with_strtab().ok()?;
    let mut sections = Vec::new();
    for header in headers? {
        let name = names?.get(header.sh_name as usize).ok()?;
        if name.starts_with(PTX_SECTION) {
            sections.push((name, elf.section_data(&header).ok()?.0));
        }
    }
    Some(sections)
}
