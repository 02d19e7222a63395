//! What a device reports of itself, and the limits that launches are held to.
//!
//! The figures are an H100's, so that programs choose the launch shapes that they would there,
//! except where the architecture sets another limit or the CPU device lacks the feature.

use anywarp_sys::{Device, DeviceAttribute};

use crate::texture::limits;
use crate::{Arch, Platform, Settings};

/// The CUDA version that the driver reports, as `cuDriverGetVersion` gives it.
pub const DRIVER_VERSION: i32 = 13050;
pub(crate) const MULTIPROCESSORS: u32 = 132;
pub(crate) const WARP_SIZE: u32 = 32;
pub(crate) const MAX_BLOCK_THREADS: u32 = 1024;
pub(crate) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
/// The shared memory that a block gets without opting in to more.
pub(crate) const DEFAULT_SHARED: usize = 48 << 10;

const LAST_ATTRIBUTE: u32 = 147;

/// What one multiprocessor holds at once.
pub(crate) struct Multiprocessor {
    threads: u32,
    blocks: u32,
    shared: usize,
    /// Shared memory that the system takes from each block.
    reserved_shared: usize,
}

impl Multiprocessor {
    pub(crate) fn of(arch: Arch) -> Self {
        let (threads, blocks, shared_kib) = match arch.sm() {
            75 => (1024, 16, 64),
            80 => (2048, 32, 164),
            86 => (1536, 16, 100),
            89 | 120 => (1536, 24, 100),
            _ => (2048, 32, 228),
        };
        let reserved_shared = if arch.sm() >= 80 { 1024 } else { 0 };
        Self {
            threads,
            blocks,
            shared: shared_kib << 10,
            reserved_shared,
        }
    }

    /// The most shared memory that each of so many resident blocks can have.
    pub(crate) fn shared_for_each(&self, blocks: usize) -> usize {
        (self.shared / blocks / 128 * 128).saturating_sub(self.reserved_shared)
    }

    /// How many blocks of this size fit. Registers are no limit on the CPU.
    pub(crate) fn resident_blocks(&self, threads: u32, shared: usize) -> u32 {
        let by_threads = self.threads / threads.next_multiple_of(WARP_SIZE);
        let shared = (shared + self.reserved_shared).next_multiple_of(128);
        let by_shared = self
            .shared
            .checked_div(shared)
            .map_or(u32::MAX, |blocks| blocks as u32);
        self.blocks.min(by_threads).min(by_shared)
    }
}

/// A device's made-up PCI domain and bus.
pub(crate) fn pci_address(device: Device) -> (u32, u32) {
    let number = device as u32 + 1;
    (number >> 8, number & 0xff)
}

pub(crate) fn value(attribute: DeviceAttribute, device: Device, settings: Settings) -> Option<i32> {
    use DeviceAttribute as A;
    let Settings { arch, platform, .. } = settings;
    let multiprocessor = Multiprocessor::of(arch);
    let value = match attribute {
        A::COMPUTE_CAPABILITY_MAJOR => arch.sm() / 10,
        A::COMPUTE_CAPABILITY_MINOR => arch.sm() % 10,
        A::PCI_DOMAIN_ID => pci_address(device).0,
        A::PCI_BUS_ID => pci_address(device).1,
        A::MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
        A::WARP_SIZE => WARP_SIZE,
        A::MAX_THREADS_PER_BLOCK => MAX_BLOCK_THREADS,
        A::MAX_BLOCK_DIM_X => MAX_BLOCK[0],
        A::MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
        A::MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
        A::MAX_GRID_DIM_X => MAX_GRID[0],
        A::MAX_GRID_DIM_Y => MAX_GRID[1],
        A::MAX_GRID_DIM_Z => MAX_GRID[2],
        A::MAX_THREADS_PER_MULTIPROCESSOR => multiprocessor.threads,
        A::MAX_BLOCKS_PER_MULTIPROCESSOR => multiprocessor.blocks,
        A::MAX_SHARED_MEMORY_PER_BLOCK => DEFAULT_SHARED as u32,
        A::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => multiprocessor.shared_for_each(1) as u32,
        A::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => multiprocessor.shared as u32,
        A::RESERVED_SHARED_MEMORY_PER_BLOCK => multiprocessor.reserved_shared as u32,
        A::TOTAL_CONSTANT_MEMORY
        | A::MAX_REGISTERS_PER_BLOCK
        | A::MAX_REGISTERS_PER_MULTIPROCESSOR => 65536,
        A::MAX_PITCH => i32::MAX as u32,
        A::TEXTURE_ALIGNMENT | A::SURFACE_ALIGNMENT => limits::ALIGNMENT,
        A::TEXTURE_PITCH_ALIGNMENT => limits::PITCH_ALIGNMENT,
        A::CLOCK_RATE => 1_980_000,
        A::MEMORY_CLOCK_RATE => 2_619_000,
        A::GLOBAL_MEMORY_BUS_WIDTH => 5120,
        A::L2_CACHE_SIZE => 50 << 20,
        A::ASYNC_ENGINE_COUNT => 3,
        A::SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
        A::NUMA_ID => return Some(-1),
        A::VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED => cfg!(target_os = "linux").into(),
        A::CONCURRENT_MANAGED_ACCESS | A::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM => {
            (platform != Platform::Wsl).into()
        }
        A::CLUSTER_LAUNCH | A::TENSOR_MAP_ACCESS_SUPPORTED => (arch.sm() >= 90).into(),
        A::GPU_OVERLAP
        | A::CAN_MAP_HOST_MEMORY
        | A::CAN_TEX2D_GATHER
        | A::CONCURRENT_KERNELS
        | A::UNIFIED_ADDRESSING
        | A::STREAM_PRIORITIES_SUPPORTED
        | A::GLOBAL_L1_CACHE_SUPPORTED
        | A::LOCAL_L1_CACHE_SUPPORTED
        | A::MANAGED_MEMORY
        | A::COMPUTE_PREEMPTION_SUPPORTED
        | A::COOPERATIVE_LAUNCH
        | A::HOST_REGISTER_SUPPORTED
        | A::READ_ONLY_HOST_REGISTER_SUPPORTED
        | A::CAN_USE_64_BIT_STREAM_MEM_OPS
        | A::CAN_USE_STREAM_WAIT_VALUE_NOR
        | A::MEMORY_POOLS_SUPPORTED
        | A::HOST_MEMORY_POOLS_SUPPORTED
        | A::MEM_SYNC_DOMAIN_COUNT => 1,
        DeviceAttribute(1..=LAST_ATTRIBUTE) => limits::attribute(attribute).unwrap_or(0),
        _ => return None,
    };
    Some(value as i32)
}
