//! Every limit of the vm. `docs/ptx.md` lists them for users.

use anywarp_ptx_syntax::PtxVersion;

/// The newest `.version` that loads.
pub(crate) const NEWEST_PTX: PtxVersion = PtxVersion::new(9, 5);
/// Bytes of text in a module.
pub(crate) const MODULE_BYTES: usize = 256 << 20;
/// Depth of nested scopes, initialisers and expressions.
pub(crate) const NESTING: usize = 64;
/// Bytes in one variable.
pub(crate) const VARIABLE_BYTES: u64 = 1 << 36;
/// Alignment of a variable.
pub(crate) const ALIGNMENT: u64 = 1 << 16;
/// Bytes of a kernel's parameters, as on hardware.
pub(crate) const PARAM_BYTES: u64 = 32_764;
/// Bytes of a module's constant variables, as on hardware.
pub(crate) const CONST_BYTES: u64 = 64 << 10;
/// Bytes of static or of dynamic shared memory in a block.
pub(crate) const SHARED_BYTES: u64 = 256 << 10;
/// Bytes of local memory in a thread, as on hardware.
pub(crate) const LOCAL_BYTES: u64 = 512 << 10;
/// Calls in progress in a thread.
pub(crate) const CALL_DEPTH: u32 = 4096;
/// Functions and variables reached by each kernel, summed over a module's kernels.
pub(crate) const REACHED: usize = 1 << 26;
/// Blocks in a cluster.
pub(crate) const CLUSTER_BLOCKS: u128 = 16;
/// Threads in a block.
pub(crate) const BLOCK_THREADS: usize = 1024;
