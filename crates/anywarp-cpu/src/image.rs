//! Module images: PTX text, or a fat binary or a cubin that holds some.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ffi::{CStr, c_void};

use anywarp_ptx_syntax::{Header, Target, trim_padding};
use anywarp_sys::Status;
use anywarp_sys::fatbin::{self, Entry, FatbinHeader, FatbinWrapper, Payload, is_fat_binary};
use anywarp_vm::{Module, ParseError, ParseErrorKind};

use crate::{Arch, Settings, cubin, tell};

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
/// No image, compressed or not, is taken past this size.
pub(crate) const MAX_IMAGE: usize = 1 << 30;

/// Ends the PTX that the linker makes of fat binaries or cubins, so that it is loaded as they would be.
pub(crate) const LINKED_FROM_FAT_BINARIES: &str = "\n// Linked from fat binaries.\n";

/// Why an image was refused: the code, and the text for the JIT's error log.
pub(crate) struct Refusal {
    pub(crate) status: Status,
    pub(crate) log: String,
    /// Whether the image came from a compiler, so that a GPU would probably have run it.
    pub(crate) is_our_limit: bool,
}

/// Why a cubin gives no PTX.
#[cfg_attr(not(feature = "cubins"), allow(dead_code))]
pub(crate) enum CubinError {
    Damaged,
    /// It is for this architecture, and a GPU like the device would refuse it too.
    OtherArchitecture(u32),
    NoPtx,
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

    fn of_cubin(error: CubinError, arch: Arch) -> Self {
        let log = match error {
            CubinError::Damaged => {
                let log = "the image is an ELF file, but is no cubin or is damaged";
                return Self::new(Status::INVALID_IMAGE, log);
            }
            CubinError::OtherArchitecture(sm) => {
                let log = format!(
                    "the cubin is for sm_{sm}, but the device is {arch}; compile it for {arch}"
                );
                match Arch::new(sm) {
                    Some(other) => format!("{log}, or run with ANYWARP_CPU_ARCH={other}"),
                    None => log,
                }
            }
            CubinError::NoPtx => "the cubin has only machine code, and the CPU device runs only \
                PTX; load the PTX instead, or give -lineinfo to whatever made the cubin (nvcc, \
                ptxas, NVRTC or nvJitLink), which then embeds the PTX in it"
                .to_owned(),
        };
        Self::new(Status::NO_BINARY_FOR_GPU, log)
    }

    /// `others` are the targets of the PTX that the image does have.
    fn no_ptx(arch: Arch, others: impl Iterator<Item = Target>) -> Self {
        let mut log = format!(
            "the image has no PTX for {arch} or older, and the CPU device runs only PTX; rebuild \
             with `anywarp cc`, or with -gencode arch=compute_{0},code=compute_{0}",
            arch.sm()
        );
        if let Some(other) = others.filter_map(|target| Arch::new(target.sm)).min() {
            log += &format!(", or run with ANYWARP_CPU_ARCH={other}");
        }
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
            let header = std::slice::from_raw_parts(start, cubin::HEADER_BYTES);
            let len = cubin::total_bytes(header).unwrap_or(0);
            Ok(std::slice::from_raw_parts(start, len.max(header.len())))
        } else {
            Ok(CStr::from_ptr(image.cast()).to_bytes())
        }
    }
}

/// Parses an image's PTX, and checks that a device with these settings could run it.
///
/// Of a fat binary's PTX, this takes the newest in which the fewest kernels are refused. The choice
/// is for the whole module, because its kernels share variables, and because libraries such as CUB
/// ask one kernel for its target and then launch the others as that target needs.
pub(crate) fn compile(image: &[u8], settings: Settings) -> Result<Module, Refusal> {
    let mut texts = runnable_ptx(image, settings.arch)?;
    let mut parse_next = || Some(texts.next()?.and_then(|text| parse(image, &text, settings)));
    let refused = |outcome: &Result<Module, Refusal>| {
        outcome.as_ref().map_or(usize::MAX, Module::refused_kernels)
    };
    let mut best = parse_next().ok_or_else(Refusal::damaged)?;
    while refused(&best) > 0
        && let Some(older) = parse_next()
    {
        if let Ok(module) = &older
            && refused(&older) < refused(&best)
            && !best.as_ref().is_ok_and(|newer| lacks_a_body(module, newer))
        {
            tell_of_fallback(&best, module);
            best = older;
        }
    }
    best
}

/// Whether some kernel seems to have been compiled out of the older module, by a test of
/// `__CUDA_ARCH__`. Its launch would then do nothing, and succeed.
fn lacks_a_body(older: &Module, newer: &Module) -> bool {
    let works = |module: &Module, index| module.may_store(index) || module.refusal(index).is_some();
    newer.kernels().iter().enumerate().any(|(index, kernel)| {
        let counterpart = older.find_kernel(&kernel.name);
        works(newer, index) && !counterpart.is_some_and(|index| works(older, index))
    })
}

fn tell_of_fallback(newer: &Result<Module, Refusal>, older: &Module) {
    let reason = match newer {
        Ok(module) => {
            let mut refusals = (0..module.kernels().len()).filter_map(|it| module.refusal(it));
            refusals
                .next()
                .map(|it| it.error.message)
                .unwrap_or_default()
        }
        Err(refusal) => refusal.log.clone(),
    };
    tell(format_args!(
        "anywarp: using a module's PTX for {}, because its newer PTX cannot all run: {reason}",
        older.target()
    ));
}

fn parse(image: &[u8], text: &[u8], settings: Settings) -> Result<Module, Refusal> {
    let is_linked = text.ends_with(LINKED_FROM_FAT_BINARIES.as_bytes());
    let is_compiled = is_linked || is_compiled(image);
    if !is_linked {
        check_version(image, text, settings)?;
    }
    let completed = crate::link::with_device_runtime(text);
    let text = completed.as_ref().map_or(text, String::as_bytes);
    // A GPU's driver refuses malformed text at once. What a compiler packed is not malformed, but
    // is something that the vm does not know.
    let defers = |error: &ParseError| is_compiled || error.kind == ParseErrorKind::Unsupported;
    let module = Module::parse_deferring(text, &defers).map_err(|error| {
        let status = match error.kind {
            ParseErrorKind::NotPtx => Status::INVALID_IMAGE,
            ParseErrorKind::VersionTooNew => Status::UNSUPPORTED_PTX_VERSION,
            ParseErrorKind::Unsupported | ParseErrorKind::Invalid => Status::INVALID_PTX,
        };
        Refusal {
            is_our_limit: is_compiled,
            ..Refusal::new(status, error.to_string())
        }
    })?;
    check_target(&module, settings.arch)?;
    Ok(module)
}

/// Refuses PTX that is newer than the driver, unless a GPU would run machine code instead.
fn check_version(image: &[u8], text: &[u8], settings: Settings) -> Result<(), Refusal> {
    let Settings { driver, arch, .. } = settings;
    let newest = driver.newest_ptx();
    let Ok(Header { version, .. }) = Header::parse(trim_padding(&String::from_utf8_lossy(text)))
    else {
        return Ok(());
    };
    let has_machine_code = is_fat_binary(image) && fatbin::machine_code(image, arch.sm()).is_some();
    if version <= newest || has_machine_code || is_cubin(image) {
        return Ok(());
    }
    let log = format!(
        "the module is PTX {version}, but driver {driver} (ANYWARP_CPU_DRIVER) loads up to \
         {newest}; compile it with CUDA {driver} or older"
    );
    Err(Refusal {
        is_our_limit: is_fat_binary(image),
        ..Refusal::new(Status::UNSUPPORTED_PTX_VERSION, log)
    })
}

/// The PTX of one input of a link. Its header is checked now, because the linked module states
/// only the newest of its inputs' targets.
pub(crate) fn link_input(image: &[u8], settings: Settings) -> Result<String, Refusal> {
    let newest = runnable_ptx(image, settings.arch)?.next();
    let ptx = newest.ok_or_else(Refusal::damaged)??;
    check_version(image, &ptx, settings)?;
    let ptx = trim_padding(&String::from_utf8_lossy(&ptx)).to_owned();
    if let Ok(header) = Header::parse(&ptx) {
        require_runnable(header.target, settings.arch)?;
    }
    Ok(ptx)
}

pub(crate) fn check_target(module: &Module, arch: Arch) -> Result<(), Refusal> {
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

/// Whether a compiler made the image, so that it has no mistakes.
pub(crate) fn is_compiled(image: &[u8]) -> bool {
    is_fat_binary(image) || is_cubin(image)
}

fn is_cubin(image: &[u8]) -> bool {
    image.starts_with(&ELF_MAGIC)
}

/// The image's PTX. In a fat binary, that is the text for each target that the device can run,
/// newest first, and each is decompressed only if it is asked for. If there is none, it is the text
/// that the machine code embeds.
fn runnable_ptx(
    image: &[u8],
    arch: Arch,
) -> Result<impl Iterator<Item = Result<Cow<'_, [u8]>, Refusal>>, Refusal> {
    let entries = match is_fat_binary(image) {
        true => fatbin::ptx_entries(image).ok_or_else(Refusal::damaged)?,
        false => Vec::new(),
    };
    let mut runnable = entries.clone();
    runnable.retain(|entry| entry.target().runs_on(arch.sm()));
    runnable.sort_by_key(|entry| Reverse(entry.target()));
    let only = if is_cubin(image) {
        let ptx = cubin::embedded_ptx(image, arch.sm());
        Some(Cow::Owned(
            ptx.map_err(|error| Refusal::of_cubin(error, arch))?.into(),
        ))
    } else if !is_fat_binary(image) {
        Some(Cow::Borrowed(until_nul(image)))
    } else if runnable.is_empty() {
        let no_ptx = || Refusal::no_ptx(arch, entries.iter().map(Entry::target));
        Some(Cow::Owned(
            ptx_of_machine_code(image, arch).ok_or_else(no_ptx)?.into(),
        ))
    } else {
        None
    };
    let unpacked = runnable.into_iter().map(|entry| {
        let mut text = decompress(&entry).ok_or_else(Refusal::damaged)?;
        text.truncate(until_nul(&text).len());
        Ok(Cow::Owned(text))
    });
    Ok(only.map(Ok).into_iter().chain(unpacked))
}

fn ptx_of_machine_code(fat_binary: &[u8], arch: Arch) -> Option<String> {
    let cubin = decompress(&fatbin::machine_code(fat_binary, arch.sm())?)?;
    cubin::embedded_ptx(&cubin, arch.sm()).ok()
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

fn decompress(entry: &Entry) -> Option<Vec<u8>> {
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
