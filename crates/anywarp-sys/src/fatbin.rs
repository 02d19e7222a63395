//! The fat binary: the container in which a program holds its device code.
//!
//! ```text
//! FatbinWrapper --> FatbinHeader | EntryHeader | options | payload | EntryHeader | ...
//! ```
//!
//! Each entry is PTX or machine code for one target. NVIDIA documents only the wrapper, in
//! `fatbinary_section.h`; the rest is as nvcc 12 and 13 write it. All numbers are little-endian, as
//! is every host that CUDA runs on.

use std::ffi::c_void;

use anywarp_ptx_syntax::{FeatureSet, Header, Target};
use bytemuck::{Pod, Zeroable};

/// How a compiler's host code refers to a fat binary: `__fatBinC_Wrapper_t`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FatbinWrapper {
    /// [`Self::MAGIC`].
    pub magic: u32,
    /// 1, or [`Self::LINKED`].
    pub version: u32,
    /// The fat binary.
    pub image: *const c_void,
    /// In [`Self::LINKED`], the fat binaries that `image` was linked from, and then null.
    pub parts: *const *const FatbinHeader,
}

impl FatbinWrapper {
    /// The first word of a wrapper.
    pub const MAGIC: u32 = 0x4662_43B1;
    /// The version that `nvcc -dlink` writes. Its image has only machine code, and its parts have
    /// the PTX.
    pub const LINKED: u32 = 2;
}

/// The start of a fat binary.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct FatbinHeader {
    magic: u32,
    version: u16,
    header_bytes: u16,
    body_bytes: u64,
}

impl FatbinHeader {
    /// The first word of a fat binary.
    pub const MAGIC: u32 = 0xBA55_ED50;

    /// The size that the header claims for the whole fat binary, with itself.
    pub fn total_bytes(&self) -> usize {
        let total = self.body_bytes.saturating_add(self.header_bytes.into());
        total.try_into().unwrap_or(usize::MAX)
    }
}

/// The start of an entry.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
struct EntryHeader {
    kind: u16,
    version: u16,
    /// The size of this structure and of what lies between it and the payload.
    header_bytes: u32,
    /// The size of the payload with its padding.
    payload_bytes: u64,
    compressed_bytes: u32,
    /// The offset of the place and size of the compiler's options. NVIDIA's driver reads those two
    /// words without checking that they exist.
    options_offset: u32,
    ptx_minor: u16,
    ptx_major: u16,
    sm: u32,
    source_name_offset: u32,
    source_name_bytes: u32,
    flags: u64,
    reserved: u64,
    uncompressed_bytes: u64,
}

impl EntryHeader {
    const PTX: u16 = 1;
    const MACHINE_CODE: u16 = 2;

    const ADDRESSES_64: u64 = 0x1;
    const LINUX_HOST: u64 = 0x10;
    const LZ4: u64 = 0x2000;
    const ZSTD: u64 = 0x8000;
    const ARCHITECTURE_SPECIFIC: u64 = 0x10_0000;
    const FAMILY_SPECIFIC: u64 = 0x20_0000;

    fn has(&self, flag: u64) -> bool {
        self.flags & flag != 0
    }

    fn target(&self) -> Target {
        let features = if self.has(Self::ARCHITECTURE_SPECIFIC) {
            FeatureSet::ArchitectureSpecific
        } else if self.has(Self::FAMILY_SPECIFIC) {
            FeatureSet::FamilySpecific
        } else {
            FeatureSet::Baseline
        };
        Target {
            sm: self.sm,
            features,
        }
    }
}

// These are the sums of the fields' sizes, so neither structure has padding.
const _: () = assert!(size_of::<FatbinHeader>() == 16 && size_of::<EntryHeader>() == 64);

// SAFETY: every field is an integer.
unsafe impl Zeroable for FatbinHeader {}
// SAFETY: every field is an integer, and there is no padding.
unsafe impl Pod for FatbinHeader {}
// SAFETY: every field is an integer.
unsafe impl Zeroable for EntryHeader {}
// SAFETY: every field is an integer, and there is no padding.
unsafe impl Pod for EntryHeader {}

/// An entry, which holds PTX or a cubin.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    header: EntryHeader,
    payload: &'a [u8],
}

/// An entry's contents as they are stored. PTX ends in one or more NULs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Payload<'a> {
    /// The contents themselves.
    Plain(&'a [u8]),
    /// One block of LZ4.
    Lz4(&'a [u8]),
    /// One frame of Zstandard.
    Zstd(&'a [u8]),
}

impl<'a> Entry<'a> {
    /// The target of its code.
    pub fn target(&self) -> Target {
        self.header.target()
    }

    /// Its contents, or `None` if the entry is damaged.
    pub fn payload(&self) -> Option<Payload<'a>> {
        let compressed = self.payload.get(..self.header.compressed_bytes as usize);
        if self.header.has(EntryHeader::LZ4) {
            compressed.map(Payload::Lz4)
        } else if self.header.has(EntryHeader::ZSTD) {
            compressed.map(Payload::Zstd)
        } else {
            Some(Payload::Plain(self.payload))
        }
    }

    /// The size that a compressed payload claims to expand to.
    pub fn uncompressed_bytes(&self) -> u64 {
        self.header.uncompressed_bytes
    }
}

/// Whether `image` starts as a fat binary does.
pub fn is_fat_binary(image: &[u8]) -> bool {
    image.starts_with(&FatbinHeader::MAGIC.to_le_bytes())
}

/// The entries of a fat binary that hold PTX, or `None` if its sizes do not fit together.
pub fn ptx_entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    entries_of_kind(fatbin, EntryHeader::PTX)
}

/// The cubin that a GPU of architecture `sm_{sm}` would take from a fat binary. If there is one, the
/// GPU's driver never reads the PTX.
pub fn machine_code(fatbin: &[u8], sm: u32) -> Option<Entry<'_>> {
    let mut entries = entries_of_kind(fatbin, EntryHeader::MACHINE_CODE)?;
    entries.retain(|entry| entry.target().runs_on(sm) && entry.target().sm / 10 == sm / 10);
    entries.into_iter().max_by_key(Entry::target)
}

fn entries_of_kind(fatbin: &[u8], kind: u16) -> Option<Vec<Entry<'_>>> {
    let outer: FatbinHeader = read_prefix(fatbin)?;
    let mut rest = fatbin.get(outer.header_bytes.into()..outer.total_bytes())?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header: EntryHeader = read_prefix(rest)?;
        if (header.header_bytes as usize) < size_of::<EntryHeader>() {
            return None;
        }
        let body = rest.get(header.header_bytes as usize..)?;
        let (payload, after) = body.split_at_checked(header.payload_bytes.try_into().ok()?)?;
        if header.kind == kind {
            entries.push(Entry { header, payload });
        }
        rest = after;
    }
    Some(entries)
}

fn read_prefix<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytes
        .get(..size_of::<T>())
        .map(bytemuck::pod_read_unaligned)
}

/// A fat binary whose one entry is `ptx`, uncompressed. `header` is the header of that text.
pub fn wrap_ptx(ptx: &str, header: Header) -> Vec<u8> {
    const NO_OPTIONS: [u8; 8] = [0; 8];

    let mut payload = ptx.as_bytes().to_vec();
    payload.resize((payload.len() + 1).next_multiple_of(8), 0);
    let suffix_flag = match header.target.features {
        FeatureSet::Baseline => 0,
        FeatureSet::FamilySpecific => EntryHeader::FAMILY_SPECIFIC,
        FeatureSet::ArchitectureSpecific => EntryHeader::ARCHITECTURE_SPECIFIC,
    };
    let entry = EntryHeader {
        kind: EntryHeader::PTX,
        version: 0x0101,
        header_bytes: (size_of::<EntryHeader>() + NO_OPTIONS.len()) as u32,
        payload_bytes: payload.len() as u64,
        options_offset: size_of::<EntryHeader>() as u32,
        ptx_minor: header.version.minor as u16,
        ptx_major: header.version.major as u16,
        sm: header.target.sm,
        flags: EntryHeader::ADDRESSES_64 | EntryHeader::LINUX_HOST | suffix_flag,
        ..EntryHeader::zeroed()
    };
    let outer = FatbinHeader {
        magic: FatbinHeader::MAGIC,
        version: 1,
        header_bytes: size_of::<FatbinHeader>() as u16,
        body_bytes: u64::from(entry.header_bytes) + entry.payload_bytes,
    };
    let outer = bytemuck::bytes_of(&outer);
    [outer, bytemuck::bytes_of(&entry), &NO_OPTIONS, &payload].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(target: &str) -> (String, Vec<u8>) {
        let ptx = format!(".version 8.8\n.target {target}\n");
        let fatbin = wrap_ptx(&ptx, Header::parse(&ptx).unwrap());
        (ptx, fatbin)
    }

    #[test]
    fn wrapped_ptx_is_read_back() {
        for target in ["sm_80", "sm_90a", "sm_100f"] {
            let (ptx, fatbin) = wrapped(target);
            assert!(is_fat_binary(&fatbin));
            let [entry] = ptx_entries(&fatbin).unwrap()[..] else {
                panic!("there must be one entry");
            };
            assert_eq!(entry.target().to_string(), target);
            let padded = format!("{ptx:\0<32}");
            assert_eq!(entry.payload(), Some(Payload::Plain(padded.as_bytes())));
        }
    }

    #[test]
    fn a_truncated_fat_binary_is_refused() {
        let (_, fatbin) = wrapped("sm_80");
        assert!((0..fatbin.len()).all(|length| ptx_entries(&fatbin[..length]).is_none()));
    }

    #[test]
    fn an_entry_of_no_size_is_refused() {
        let (_, mut fatbin) = wrapped("sm_80");
        fatbin[size_of::<FatbinHeader>()..].fill(0);
        assert!(ptx_entries(&fatbin).is_none());
    }
}
