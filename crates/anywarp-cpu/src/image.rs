//! Module images: PTX text, or a fat binary that holds some.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};

use anywarp_sys::Status;
use anywarp_vm::ParseErrorKind;

use crate::Arch;

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();
/// Starts the structure by which nvcc's host code refers to a fat binary.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43B1_u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const FATBIN_HEADER: usize = 16;
const PTX_ENTRY: u64 = 1;
const LZ4: u64 = 0x2000;
const ZSTD: u64 = 0x8000;
/// The `a` and `f` of targets such as `sm_90a`.
const ARCH_SPECIFIC: u64 = 0x10_0000;
const FAMILY_SPECIFIC: u64 = 0x20_0000;
/// No image, compressed or not, is taken past this size.
pub(crate) const MAX_IMAGE: usize = 1 << 30;

/// Why an image was refused: the code, and the text for the JIT's error log.
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) log: String,
    /// Whether the image came from a compiler, so that a GPU would probably have run it.
    pub(crate) is_our_limit: bool,
}

impl Refusal {
    pub(crate) fn new(status: Status, log: impl Into<String>) -> Self {
        Self {
            status,
            log: log.into(),
            is_our_limit: status == Status::NO_BINARY_FOR_GPU,
        }
    }

    fn damaged() -> Self {
        Self::new(Status::INVALID_IMAGE, "the fat binary is damaged")
    }

    fn no_ptx(arch: Arch) -> Self {
        let log = format!(
            "the image has no PTX for {arch} or older, and the CPU device runs only PTX; rebuild \
             with `anywarp cc`, or with -gencode arch=compute_{0},code=compute_{0}",
            arch.sm()
        );
        Self::new(Status::NO_BINARY_FOR_GPU, log)
    }
}

/// Finds the end of an image, which the API passes without a length.
///
/// # Safety
///
/// `image` must be null, a C string, a fat binary, the wrapper of one, or a cubin.
pub(crate) unsafe fn delimit<'a>(image: *const c_void) -> crate::Result<&'a [u8]> {
    crate::valid(!image.is_null())?;
    let start = image.cast::<u8>();
    // SAFETY: no magic number has a zero byte, so this stops within even the shortest string.
    let starts_with = |magic: [u8; 4]| (0..4).all(|i| unsafe { *start.add(i) } == magic[i]);
    // SAFETY: the magic number says which layout the caller vouches for.
    unsafe {
        if starts_with(WRAPPER_MAGIC) {
            delimit(start.add(8).cast::<*const c_void>().read_unaligned())
        } else if starts_with(FATBIN_MAGIC) {
            let header = usize::from(start.add(6).cast::<u16>().read_unaligned());
            let entries = start.add(8).cast::<u64>().read_unaligned();
            let len = if entries > MAX_IMAGE as u64 {
                0
            } else {
                header + entries as usize
            };
            Ok(std::slice::from_raw_parts(start, len.max(FATBIN_HEADER)))
        } else if starts_with(ELF_MAGIC) {
            Ok(&ELF_MAGIC)
        } else {
            Ok(CStr::from_ptr(image.cast()).to_bytes())
        }
    }
}

/// Parses an image's PTX, and checks that a device of this architecture could run it.
pub(crate) fn compile(image: &[u8], arch: Arch) -> Result<anywarp_vm::Module, Refusal> {
    let module = anywarp_vm::Module::parse(&ptx_of(image, arch)?).map_err(|error| {
        let status = match error.kind {
            ParseErrorKind::NotPtx => Status::INVALID_IMAGE,
            ParseErrorKind::VersionTooNew => Status::UNSUPPORTED_PTX_VERSION,
            ParseErrorKind::Invalid => Status::INVALID_PTX,
        };
        Refusal {
            is_our_limit: is_fat_binary(image),
            ..Refusal::new(status, error.to_string())
        }
    })?;
    check_target(&module, arch)?;
    Ok(module)
}

pub(crate) fn check_target(module: &anywarp_vm::Module, arch: Arch) -> Result<(), Refusal> {
    let target = module.target();
    if target.sm == arch.sm() || (target.sm < arch.sm() && !target.specific) {
        return Ok(());
    }
    let sm = target.sm;
    let suffix = if target.specific { "a" } else { "" };
    let log = format!(
        "the module's .target is sm_{sm}{suffix}, but the device is {arch} (ANYWARP_CPU_ARCH)"
    );
    Err(Refusal::new(Status::INVALID_PTX, log))
}

/// The image's PTX: in a fat binary, that for the newest target that the device can run.
pub(crate) fn ptx_of(image: &[u8], arch: Arch) -> Result<Cow<'_, [u8]>, Refusal> {
    if image.starts_with(&ELF_MAGIC) {
        return Err(Refusal::no_ptx(arch));
    }
    if !is_fat_binary(image) {
        return Ok(Cow::Borrowed(until_nul(image)));
    }
    let entries = entries(image).ok_or_else(Refusal::damaged)?;
    let usable = entries.iter().filter(|entry| entry.runs_on(arch));
    let best = usable
        .max_by_key(|entry| entry.sm)
        .ok_or_else(|| Refusal::no_ptx(arch))?;
    let mut text = best.unpack().ok_or_else(Refusal::damaged)?;
    text.truncate(until_nul(&text).len());
    Ok(Cow::Owned(text))
}

pub(crate) fn is_fat_binary(image: &[u8]) -> bool {
    image.starts_with(&FATBIN_MAGIC)
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

struct Entry<'a> {
    kind: u64,
    sm: u64,
    flags: u64,
    packed_len: usize,
    plain_len: usize,
    payload: &'a [u8],
}

fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let mut rest = fatbin.get(field(fatbin, 6, 2)? as usize..)?;
    rest = rest.get(..usize::try_from(field(fatbin, 8, 8)?).ok()?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let (header, body) = rest.split_at_checked(field(rest, 4, 4)? as usize)?;
        let (payload, after) = body.split_at_checked(field(header, 8, 8)?.try_into().ok()?)?;
        entries.push(Entry {
            kind: field(header, 0, 2)?,
            packed_len: field(header, 16, 4)? as usize,
            sm: field(header, 28, 4)?,
            flags: field(header, 40, 8)?,
            plain_len: field(header, 56, 8)?.try_into().ok()?,
            payload,
        });
        rest = after;
    }
    Some(entries)
}

impl Entry<'_> {
    fn runs_on(&self, arch: Arch) -> bool {
        let sm = arch.sm().into();
        let is_portable = self.flags & (ARCH_SPECIFIC | FAMILY_SPECIFIC) == 0;
        self.kind == PTX_ENTRY && (self.sm == sm || (self.sm < sm && is_portable))
    }

    fn unpack(&self) -> Option<Vec<u8>> {
        if self.flags & (LZ4 | ZSTD) == 0 {
            return Some(self.payload.to_vec());
        }
        let packed = self
            .payload
            .get(..self.packed_len)
            .filter(|_| self.plain_len <= MAX_IMAGE)?;
        self.decompress(packed)
    }

    #[cfg(not(feature = "compressed"))]
    fn decompress(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    #[cfg(feature = "compressed")]
    fn decompress(&self, packed: &[u8]) -> Option<Vec<u8>> {
        use std::io::Read;

        if self.flags & LZ4 != 0 {
            return lz4_flex::block::decompress(packed, self.plain_len).ok();
        }
        let decoder = ruzstd::decoding::StreamingDecoder::new(packed).ok()?;
        let mut text = Vec::new();
        decoder
            .take(self.plain_len as u64)
            .read_to_end(&mut text)
            .ok()?;
        Some(text)
    }
}

/// A little-endian integer of `size` bytes.
fn field(bytes: &[u8], offset: usize, size: usize) -> Option<u64> {
    let mut value = [0; 8];
    value[..size].copy_from_slice(bytes.get(offset..offset + size)?);
    Some(u64::from_le_bytes(value))
}
