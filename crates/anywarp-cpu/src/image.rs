//! Module images: PTX text, or a fat binary that holds some.

use std::borrow::Cow;
use std::ffi::{CStr, c_void};

use anywarp_ptx_syntax::{Header, Target, trim_padding};
use anywarp_sys::Status;
pub(crate) use anywarp_sys::fatbin::is_fat_binary;
use anywarp_sys::fatbin::{self, FatbinHeader, FatbinWrapper, Payload, PtxEntry};
use anywarp_vm::ParseErrorKind;

use crate::Arch;

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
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
        if starts_with(FatbinWrapper::MAGIC.to_le_bytes()) {
            let wrapper = start.cast::<FatbinWrapper>();
            delimit((&raw const (*wrapper).image).read_unaligned())
        } else if starts_with(FatbinHeader::MAGIC.to_le_bytes()) {
            let claimed = start.cast::<FatbinHeader>().read_unaligned().total_bytes();
            // Given only its header, a fat binary of absurd size is refused as damaged.
            let len = if claimed > MAX_IMAGE { 0 } else { claimed };
            Ok(std::slice::from_raw_parts(
                start,
                len.max(size_of::<FatbinHeader>()),
            ))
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

/// The PTX of one input of a link. Its target is checked now, because the linked module states
/// only the newest of its inputs' targets.
pub(crate) fn link_input(image: &[u8], arch: Arch) -> Result<String, Refusal> {
    let ptx = ptx_of(image, arch)?;
    let ptx = trim_padding(&String::from_utf8_lossy(&ptx)).to_owned();
    if let Ok(header) = Header::parse(&ptx) {
        require_runnable(header.target, arch)?;
    }
    Ok(ptx)
}

pub(crate) fn check_target(module: &anywarp_vm::Module, arch: Arch) -> Result<(), Refusal> {
    require_runnable(module.target(), arch)
}

fn require_runnable(target: Target, arch: Arch) -> Result<(), Refusal> {
    if target.runs_on(arch.sm()) {
        return Ok(());
    }
    let log =
        format!("the module's .target is {target}, but the device is {arch} (ANYWARP_CPU_ARCH)");
    Err(Refusal::new(Status::INVALID_PTX, log))
}

/// The image's PTX: in a fat binary, that for the newest target that the device can run.
fn ptx_of(image: &[u8], arch: Arch) -> Result<Cow<'_, [u8]>, Refusal> {
    if image.starts_with(&ELF_MAGIC) {
        return Err(Refusal::no_ptx(arch));
    }
    if !is_fat_binary(image) {
        return Ok(Cow::Borrowed(until_nul(image)));
    }
    let entries = fatbin::ptx_entries(image).ok_or_else(Refusal::damaged)?;
    let best = entries
        .iter()
        .filter(|entry| entry.target().runs_on(arch.sm()))
        .max_by_key(|entry| entry.target())
        .ok_or_else(|| Refusal::no_ptx(arch))?;
    let mut text = decompress(best).ok_or_else(Refusal::damaged)?;
    text.truncate(until_nul(&text).len());
    Ok(Cow::Owned(text))
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

fn decompress(entry: &PtxEntry) -> Option<Vec<u8>> {
    match entry.payload()? {
        Payload::Plain(text) => Some(text.to_vec()),
        _ if entry.uncompressed_bytes() > MAX_IMAGE as u64 => None,
        #[cfg(feature = "compressed")]
        Payload::Lz4(block) => {
            lz4_flex::block::decompress(block, entry.uncompressed_bytes() as usize).ok()
        }
        #[cfg(feature = "compressed")]
        Payload::Zstd(frame) => {
            use std::io::Read;

            let decoder = ruzstd::decoding::StreamingDecoder::new(frame).ok()?;
            let mut text = Vec::new();
            let mut limited = decoder.take(entry.uncompressed_bytes());
            limited.read_to_end(&mut text).ok()?;
            Some(text)
        }
        #[cfg(not(feature = "compressed"))]
        Payload::Lz4(_) | Payload::Zstd(_) => None,
    }
}
