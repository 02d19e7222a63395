//! Runs kernels of the form `(const u8* in, u8* out)`.

use std::path::PathBuf;
use std::sync::Arc;

use anywarp_vm::{Heap, Instance, Launch, LaunchError, Memory, Module, Region, RegionKind, Report};

pub(crate) fn data(name: &str) -> PathBuf {
    let root = std::env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it");
    PathBuf::from(root).join("tests/data").join(name)
}

pub(crate) fn upload(memory: &Memory, bytes: &[u8]) -> Arc<Region> {
    let region = Region::zeroed(bytes.len(), RegionKind::Device).unwrap();
    // SAFETY: the region is new, and as long as `bytes`.
    unsafe { region.as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
    memory.insert(region).unwrap()
}

/// Runs a module's kernel with `launch`'s settings, and returns its output, which starts zeroed.
pub(crate) fn run(
    module: &Module,
    launch: Launch<'_>,
    input: &[u8],
    output_bytes: usize,
) -> Result<Vec<u8>, LaunchError> {
    let memory = Memory::default();
    let heap = Heap::new(1 << 20);
    let buffers = [
        upload(&memory, input),
        upload(&memory, &vec![0; output_bytes]),
    ];
    let params = buffers
        .each_ref()
        .map(|buffer| buffer.address().to_le_bytes());
    let launch = Launch {
        params: params.as_flattened(),
        heap: Some(&heap),
        ..launch
    };
    Instance::new(module, &memory).unwrap().launch(&launch)?;
    // SAFETY: the launch is over, so nothing else uses the region.
    Ok(unsafe { std::slice::from_raw_parts(buffers[1].as_ptr(), output_bytes) }.to_vec())
}

/// SplitMix64, which is written out here because recordings depend on its every bit.
pub(crate) fn scramble(index: u64) -> u64 {
    let mut bits = index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

pub(crate) const HEADER: &str = ".version 8.4\n.target sm_90\n.address_size 64\n";

/// A module of `globals` and a kernel `test`. Its body starts with `in` and `out` loaded, `thread`
/// numbered across the grid's first dimension, and `%r<16>`, `%rd<16>` and `%p<4>` declared.
pub(crate) fn source(globals: &str, body: &str) -> String {
    format!(
        "{HEADER}{globals}
        .visible .entry test(.param .u64 input, .param .u64 output) {{
            .reg .b32 thread, %r<16>; .reg .b64 in, out, %rd<16>; .reg .pred %p<4>;
            ld.param.u64 in, [input]; ld.param.u64 out, [output];
            mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.y; mov.u32 %r2, %tid.y;
            mad.lo.u32 %r0, %r0, %r1, %r2; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
            mad.lo.u32 thread, %r0, %r1, %r2;
            {body}
        }}"
    )
}

pub(crate) fn module(globals: &str, body: &str) -> Module {
    let text = source(globals, body);
    Module::parse(text.as_bytes()).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// A launch of the first kernel, for [`run`] to give parameters to.
pub(crate) fn shape(blocks: u32, threads: u32) -> Launch<'static> {
    Launch::new(0, [blocks, 1, 1], [threads, 1, 1], &[])
}

pub(crate) fn words(bytes: &[u8]) -> Vec<u32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect()
}

/// The first report of a launch that must fault.
pub(crate) fn fault<T>(result: Result<T, LaunchError>) -> Report {
    match result {
        Err(LaunchError::Fault(mut reports)) => reports.remove(0),
        Err(other) => panic!("expected a fault, not: {other}"),
        Ok(_) => panic!("expected a fault"),
    }
}
