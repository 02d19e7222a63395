//! The driver's C structures. Each one's `Default` is all zero, as C callers start them.

use std::ffi::{c_int, c_void};

use crate::enums::*;
use crate::handles::*;

/// `CUuuid`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uuid {
    /// The identifier.
    pub bytes: [u8; 16],
}

impl std::fmt::Display for Uuid {
    /// Writes the usual five groups of hexadecimal digits.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        for (position, byte) in self.bytes.iter().enumerate() {
            if matches!(position, 4 | 6 | 8 | 10) {
                f.write_str("-")?;
            }
            write!(f, "{byte:02x}")?;
        }
        Ok(())
    }
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemLocation {
    /// What `id` counts.
    pub kind: LocationType,
    /// A device's ordinal, or a NUMA node.
    pub id: c_int,
}

impl MemLocation {
    /// The memory of one device.
    pub const fn device(ordinal: Device) -> Self {
        Self {
            kind: LocationType::DEVICE,
            id: ordinal,
        }
    }
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemAccessDesc {
    /// Who is given access.
    pub location: MemLocation,
    /// What access.
    pub flags: AccessFlags,
}

/// `CUmemPoolProps`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct MemPoolProps {
    /// Must be pinned.
    pub alloc_type: AllocationType,
    /// Kinds of handle that the pool can be exported as.
    pub handle_types: u32,
    /// Where the memory lives.
    pub location: MemLocation,
    /// Windows only.
    pub win32_security_attributes: *mut c_void,
    /// The pool's limit in bytes, or 0.
    pub max_size: usize,
    /// Intended uses.
    pub usage: u16,
    /// Must be zero.
    pub reserved: [u8; 54],
}

impl Default for MemPoolProps {
    fn default() -> Self {
        // SAFETY: every field is an integer or a raw pointer, for which zero is valid.
        unsafe { std::mem::zeroed() }
    }
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemAllocationProp {
    /// Must be pinned.
    pub alloc_type: AllocationType,
    /// Kinds of handle that the memory can be exported as.
    pub handle_types: u32,
    /// Where the memory lives.
    pub location: MemLocation,
    /// Windows only.
    pub win32_metadata: *mut c_void,
    /// Compression, RDMA and usage hints.
    pub alloc_flags: [u8; 8],
}

/// `CUmemcpyAttributes`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemcpyAttributes {
    /// When the source may be read.
    pub src_access_order: SrcAccessOrder,
    /// Where managed source memory is.
    pub src_hint: MemLocation,
    /// Where managed destination memory is.
    pub dst_hint: MemLocation,
    /// Hints.
    pub flags: u32,
}

/// The source or the destination of a [`Memcpy2d`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy2dSide {
    /// The first column, in bytes.
    pub x_bytes: usize,
    /// The first row.
    pub y: usize,
    /// Which of the next three fields holds the memory.
    pub memory_type: MemoryType,
    /// Host memory.
    pub host: *mut c_void,
    /// Device or unified memory.
    pub device: DevicePtr,
    /// A CUDA array.
    pub array: *mut c_void,
    /// Bytes from one row to the next.
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy2d {
    /// The source.
    pub src: Memcpy2dSide,
    /// The destination.
    pub dst: Memcpy2dSide,
    /// Bytes in a row.
    pub width_bytes: usize,
    /// Rows.
    pub height: usize,
}

/// The source or the destination of a [`Memcpy3d`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy3dSide {
    /// The first column, in bytes.
    pub x_bytes: usize,
    /// The first row.
    pub y: usize,
    /// The first layer.
    pub z: usize,
    /// Must be zero.
    pub lod: usize,
    /// Which of the next three fields holds the memory.
    pub memory_type: MemoryType,
    /// Host memory.
    pub host: *mut c_void,
    /// Device or unified memory.
    pub device: DevicePtr,
    /// A CUDA array.
    pub array: *mut c_void,
    /// The memory's context in a peer copy, else null.
    pub context: Context,
    /// Bytes from one row to the next.
    pub pitch: usize,
    /// Rows from one layer to the next.
    pub height: usize,
}

/// `CUDA_MEMCPY3D` and `CUDA_MEMCPY3D_PEER`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy3d {
    /// The source.
    pub src: Memcpy3dSide,
    /// The destination.
    pub dst: Memcpy3dSide,
    /// Bytes in a row.
    pub width_bytes: usize,
    /// Rows in a layer.
    pub height: usize,
    /// Layers.
    pub depth: usize,
}

/// `CUmemcpy3DOperand`, in its form for a pointer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy3dOperand {
    /// 1 for a pointer. With 2, the other fields describe a CUDA array instead.
    pub kind: u32,
    /// The first byte.
    pub address: DevicePtr,
    /// Bytes from one row to the next, or 0 if they are packed.
    pub row_length: usize,
    /// Rows from one layer to the next, or 0 if they are packed.
    pub layer_height: usize,
    /// Where managed memory is.
    pub hint: MemLocation,
}

impl Memcpy3dOperand {
    /// The column, row and plane of an array, which take the place of the last three fields.
    /// `address` is then the array's handle.
    pub fn array_offset(&self) -> [usize; 3] {
        let plane = u64::from(self.hint.kind.0) | u64::from(self.hint.id.cast_unsigned()) << 32;
        [self.row_length, self.layer_height, plane as usize]
    }
}

/// `CUDA_MEMCPY3D_BATCH_OP`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Memcpy3dBatchOp {
    /// The source.
    pub src: Memcpy3dOperand,
    /// The destination.
    pub dst: Memcpy3dOperand,
    /// Width in bytes, height and depth.
    pub extent: [usize; 3],
    /// When the source may be read.
    pub src_access_order: SrcAccessOrder,
    /// Hints.
    pub flags: u32,
}

/// `CUtensorMap`: opaque bytes, which a kernel must find at a multiple of 64.
pub type TensorMap = [u8; 128];

/// `CUlaunchAttributeValue`: a union, of which an attribute's id selects the member.
pub type LaunchAttributeValue = [u64; 8];

/// `CUlaunchAttribute`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchAttribute {
    /// Which attribute.
    pub id: LaunchAttributeId,
    /// A union, whose member `id` selects.
    pub value: LaunchAttributeValue,
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct LaunchConfig {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// Where to launch.
    pub stream: Stream,
    /// Further attributes.
    pub attributes: *mut LaunchAttribute,
    /// How many there are.
    pub attribute_count: u32,
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelNodeParamsV1 {
    /// The kernel.
    pub function: Function,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Dynamic shared memory for each block.
    pub shared_bytes: u32,
    /// A pointer to each argument.
    pub params: *mut *mut c_void,
    /// The arguments in one buffer, instead of `params`.
    pub extra: *mut *mut c_void,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelNodeParams {
    /// The launch.
    pub launch: KernelNodeParamsV1,
    /// The kernel, if the launch's function is null.
    pub kernel: Kernel,
    /// Where `kernel` runs.
    pub context: Context,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemsetNodeParams {
    /// The first element.
    pub dst: DevicePtr,
    /// Bytes from one row to the next.
    pub pitch: usize,
    /// The value of each element.
    pub value: u32,
    /// 1, 2 or 4.
    pub element_size: u32,
    /// Elements in a row.
    pub width: usize,
    /// Rows.
    pub height: usize,
}

/// `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct HostNodeParams {
    /// What to call.
    pub function: HostFn,
    /// Its argument.
    pub data: *mut c_void,
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemAllocNodeParams {
    /// Where to allocate.
    pub pool_props: MemPoolProps,
    /// Peers that may use the memory.
    pub access: *const MemAccessDesc,
    /// How many there are.
    pub access_count: usize,
    /// The size.
    pub bytes: usize,
    /// Receives the address.
    pub address: DevicePtr,
}

/// `CUstreamBatchMemOpParams`, in its form for a wait or a write.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct MemOpParams {
    /// What to do.
    pub operation: MemOpType,
    /// The flags of a barrier or a flush, which use no later field.
    pub barrier_flags: u32,
    /// The word to wait on, or to write.
    pub address: DevicePtr,
    /// The value. A 32-bit operation ignores the high half.
    pub value: u64,
    /// For a wait, how to compare.
    pub flags: u32,
    /// The driver's own.
    pub reserved: [u64; 2],
}

/// `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchMemOpNodeParams {
    /// Where the operations run.
    pub context: Context,
    /// How many there are.
    pub count: u32,
    /// The operations, in order.
    pub operations: *const MemOpParams,
    /// Must be zero.
    pub flags: u32,
}

/// `CUDA_CONDITIONAL_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ConditionalNodeParams {
    /// The value that the node tests.
    pub handle: ConditionalHandle,
    /// How that chooses a body.
    pub kind: ConditionalType,
    /// How many bodies there are.
    pub size: u32,
    /// Receives the bodies, which start empty.
    pub bodies: *const Graph,
    /// Where the node runs.
    pub context: Context,
}

/// `CUgraphNodeParams`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphNodeParams {
    /// The kind of node.
    pub kind: NodeType,
    /// Must be zero.
    pub reserved: [c_int; 3],
    /// A union, whose member `kind` selects.
    pub params: [u64; 30],
}

/// `CUgraphEdgeData`. All zero is an ordinary dependency.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphEdgeData {
    /// The two ports, the edge's type, and padding.
    pub bytes: [u8; 8],
}

impl GraphEdgeData {
    /// An edge between kernels, the second of which may start once the first lets it.
    pub const PROGRAMMATIC: Self = Self {
        bytes: [1, 0, 1, 0, 0, 0, 0, 0],
    };
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphInstantiateParams {
    /// Instantiation flags.
    pub flags: u64,
    /// Where to upload the graph.
    pub upload_stream: Stream,
    /// Receives the node at fault.
    pub error_node: GraphNode,
    /// Receives the outcome.
    pub result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct GraphUpdateInfo {
    /// The outcome.
    pub result: UpdateResult,
    /// The node at fault.
    pub error_node: GraphNode,
    /// The start of the edge at fault.
    pub error_from_node: GraphNode,
}

/// `CUdevResource`: some of a device's multiprocessors.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct DevResource {
    /// What the resource is.
    pub kind: ResourceType,
    /// The driver's own.
    pub internal: [u32; 23],
    /// How many multiprocessors it has.
    pub sm_count: u32,
    /// The fewest that can be split from it. Drivers before CUDA 13 do not say.
    pub min_partition: u32,
    /// How many of them are sure to be scheduled together. Likewise.
    pub alignment: u32,
    /// Unused.
    pub reserved: [u32; 9],
}

// Sizes as `cuda.h` has them.
#[cfg(target_pointer_width = "64")]
const _: () = {
    assert!(size_of::<DevResource>() == 144);
    assert!(size_of::<MemPoolProps>() == 88);
    assert!(size_of::<MemAllocationProp>() == 32);
    assert!(size_of::<MemcpyAttributes>() == 24);
    assert!(size_of::<Memcpy2d>() == 128);
    assert!(size_of::<Memcpy3d>() == 200);
    assert!(size_of::<Memcpy3dBatchOp>() == 112);
    assert!(size_of::<LaunchAttribute>() == 72);
    assert!(size_of::<LaunchConfig>() == 56);
    assert!(size_of::<KernelNodeParams>() == 72);
    assert!(size_of::<MemsetNodeParams>() == 40);
    assert!(size_of::<MemAllocNodeParams>() == 120);
    assert!(size_of::<MemOpParams>() == 48);
    assert!(size_of::<GraphNodeParams>() == 256);
};
