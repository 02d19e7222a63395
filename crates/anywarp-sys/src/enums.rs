//! C enumerations as integer newtypes, so that a value from a newer driver is never undefined.

/// Bits of the `flags` arguments, named as in `cuda.h`.
pub mod flags {
    /// The stream is not ordered with the legacy default stream.
    pub const STREAM_NON_BLOCKING: u32 = 1;
    /// A thread that waits for the event sleeps.
    pub const EVENT_BLOCKING_SYNC: u32 = 1;
    /// The event records no time.
    pub const EVENT_DISABLE_TIMING: u32 = 2;
    /// The event can be shared between processes.
    pub const EVENT_INTERPROCESS: u32 = 4;
    /// A captured record or wait becomes a node, and not an edge.
    pub const EVENT_EXTERNAL: u32 = 1;
    /// The memory is pinned for every context.
    pub const MEMHOSTALLOC_PORTABLE: u32 = 1;
    /// Kernels can address the memory.
    pub const MEMHOSTALLOC_DEVICEMAP: u32 = 2;
    /// The memory is write-combined.
    pub const MEMHOSTALLOC_WRITECOMBINED: u32 = 4;
    /// The registration holds for every context.
    pub const MEMHOSTREGISTER_PORTABLE: u32 = 1;
    /// Kernels can address the registered memory.
    pub const MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
    /// The device only reads the registered memory.
    pub const MEMHOSTREGISTER_READ_ONLY: u32 = 8;
    /// Any stream may use the managed memory.
    pub const MEM_ATTACH_GLOBAL: u32 = 1;
    /// No stream may use the managed memory until it is attached.
    pub const MEM_ATTACH_HOST: u32 = 2;
    /// The green context has a default stream. The driver requires this.
    pub const GREEN_CTX_DEFAULT_STREAM: u32 = 1;
}

macro_rules! c_enums {
    ($($(#[$doc:meta])* $name:ident: $prefix:literal { $($member:ident = $value:literal,)* })*) => {$(
        $(#[$doc])*
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name(pub u32);

        impl $name {$(
            #[doc = concat!("`", $prefix, stringify!($member), "`.")]
            pub const $member: Self = Self($value);
        )*}
    )*};
}

c_enums! {
    /// `CUdevice_attribute`.
    DeviceAttribute: "CU_DEVICE_ATTRIBUTE_" {
        MAX_THREADS_PER_BLOCK = 1,
        MAX_BLOCK_DIM_X = 2,
        MAX_BLOCK_DIM_Y = 3,
        MAX_BLOCK_DIM_Z = 4,
        MAX_GRID_DIM_X = 5,
        MAX_GRID_DIM_Y = 6,
        MAX_GRID_DIM_Z = 7,
        MAX_SHARED_MEMORY_PER_BLOCK = 8,
        TOTAL_CONSTANT_MEMORY = 9,
        WARP_SIZE = 10,
        MAX_PITCH = 11,
        MAX_REGISTERS_PER_BLOCK = 12,
        CLOCK_RATE = 13,
        TEXTURE_ALIGNMENT = 14,
        GPU_OVERLAP = 15,
        MULTIPROCESSOR_COUNT = 16,
        KERNEL_EXEC_TIMEOUT = 17,
        INTEGRATED = 18,
        CAN_MAP_HOST_MEMORY = 19,
        COMPUTE_MODE = 20,
        SURFACE_ALIGNMENT = 30,
        CONCURRENT_KERNELS = 31,
        ECC_ENABLED = 32,
        PCI_BUS_ID = 33,
        PCI_DEVICE_ID = 34,
        TCC_DRIVER = 35,
        MEMORY_CLOCK_RATE = 36,
        GLOBAL_MEMORY_BUS_WIDTH = 37,
        L2_CACHE_SIZE = 38,
        MAX_THREADS_PER_MULTIPROCESSOR = 39,
        ASYNC_ENGINE_COUNT = 40,
        UNIFIED_ADDRESSING = 41,
        PCI_DOMAIN_ID = 50,
        CAN_TEX2D_GATHER = 44,
        TEXTURE_PITCH_ALIGNMENT = 51,
        COMPUTE_CAPABILITY_MAJOR = 75,
        COMPUTE_CAPABILITY_MINOR = 76,
        STREAM_PRIORITIES_SUPPORTED = 78,
        GLOBAL_L1_CACHE_SUPPORTED = 79,
        LOCAL_L1_CACHE_SUPPORTED = 80,
        MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
        MAX_REGISTERS_PER_MULTIPROCESSOR = 82,
        MANAGED_MEMORY = 83,
        MULTI_GPU_BOARD = 84,
        HOST_NATIVE_ATOMIC_SUPPORTED = 86,
        SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO = 87,
        PAGEABLE_MEMORY_ACCESS = 88,
        CONCURRENT_MANAGED_ACCESS = 89,
        COMPUTE_PREEMPTION_SUPPORTED = 90,
        CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM = 91,
        COOPERATIVE_LAUNCH = 95,
        COOPERATIVE_MULTI_DEVICE_LAUNCH = 96,
        MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
        CAN_FLUSH_REMOTE_WRITES = 98,
        HOST_REGISTER_SUPPORTED = 99,
        PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES = 100,
        DIRECT_MANAGED_MEM_ACCESS_FROM_HOST = 101,
        VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 102,
        HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED = 103,
        MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
        GENERIC_COMPRESSION_SUPPORTED = 107,
        MAX_PERSISTING_L2_CACHE_SIZE = 108,
        MAX_ACCESS_POLICY_WINDOW_SIZE = 109,
        GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED = 110,
        RESERVED_SHARED_MEMORY_PER_BLOCK = 111,
        READ_ONLY_HOST_REGISTER_SUPPORTED = 113,
        MEMORY_POOLS_SUPPORTED = 115,
        GPU_DIRECT_RDMA_SUPPORTED = 116,
        GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS = 117,
        GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
        MEMPOOL_SUPPORTED_HANDLE_TYPES = 119,
        CLUSTER_LAUNCH = 120,
        CAN_USE_64_BIT_STREAM_MEM_OPS = 122,
        CAN_USE_STREAM_WAIT_VALUE_NOR = 123,
        DMA_BUF_SUPPORTED = 124,
        IPC_EVENT_SUPPORTED = 125,
        MEM_SYNC_DOMAIN_COUNT = 126,
        TENSOR_MAP_ACCESS_SUPPORTED = 127,
        HANDLE_TYPE_FABRIC_SUPPORTED = 128,
        UNIFIED_FUNCTION_POINTERS = 129,
        NUMA_CONFIG = 130,
        NUMA_ID = 131,
        MULTICAST_SUPPORTED = 132,
        MPS_ENABLED = 133,
        HOST_NUMA_ID = 134,
        HOST_MEMORY_POOLS_SUPPORTED = 144,
        HOST_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED = 145,
        HOST_ALLOC_DMA_BUF_SUPPORTED = 146,
        ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED = 147,
    }

    /// `CUfunction_attribute`.
    FunctionAttribute: "CU_FUNC_ATTRIBUTE_" {
        MAX_THREADS_PER_BLOCK = 0,
        SHARED_SIZE_BYTES = 1,
        CONST_SIZE_BYTES = 2,
        LOCAL_SIZE_BYTES = 3,
        NUM_REGS = 4,
        PTX_VERSION = 5,
        BINARY_VERSION = 6,
        CACHE_MODE_CA = 7,
        MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
        PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
        CLUSTER_SIZE_MUST_BE_SET = 10,
        REQUIRED_CLUSTER_WIDTH = 11,
        REQUIRED_CLUSTER_HEIGHT = 12,
        REQUIRED_CLUSTER_DEPTH = 13,
        NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
        CLUSTER_SCHEDULING_POLICY_PREFERENCE = 15,
    }

    /// `CUpointer_attribute`.
    PointerAttribute: "CU_POINTER_ATTRIBUTE_" {
        CONTEXT = 1,
        MEMORY_TYPE = 2,
        DEVICE_POINTER = 3,
        HOST_POINTER = 4,
        SYNC_MEMOPS = 6,
        BUFFER_ID = 7,
        IS_MANAGED = 8,
        DEVICE_ORDINAL = 9,
        IS_LEGACY_CUDA_IPC_CAPABLE = 10,
        RANGE_START_ADDR = 11,
        RANGE_SIZE = 12,
        MAPPED = 13,
        ALLOWED_HANDLE_TYPES = 14,
        IS_GPU_DIRECT_RDMA_CAPABLE = 15,
        ACCESS_FLAGS = 16,
        MEMPOOL_HANDLE = 17,
        MAPPING_SIZE = 18,
        MAPPING_BASE_ADDR = 19,
        MEMORY_BLOCK_ID = 20,
        IS_HW_DECOMPRESS_CAPABLE = 21,
    }

    /// `CUmemPool_attribute`. The `REUSE` ones are `int`, the rest `u64`.
    PoolAttribute: "CU_MEMPOOL_ATTR_" {
        REUSE_FOLLOW_EVENT_DEPENDENCIES = 1,
        REUSE_ALLOW_OPPORTUNISTIC = 2,
        REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3,
        RELEASE_THRESHOLD = 4,
        RESERVED_MEM_CURRENT = 5,
        RESERVED_MEM_HIGH = 6,
        USED_MEM_CURRENT = 7,
        USED_MEM_HIGH = 8,
    }

    /// `CUmem_range_attribute`.
    RangeAttribute: "CU_MEM_RANGE_ATTRIBUTE_" {
        READ_MOSTLY = 1,
        PREFERRED_LOCATION = 2,
        ACCESSED_BY = 3,
        LAST_PREFETCH_LOCATION = 4,
    }

    /// `CUdevice_P2PAttribute`.
    PeerAttribute: "CU_DEVICE_P2P_ATTRIBUTE_" {
        PERFORMANCE_RANK = 1,
        ACCESS_SUPPORTED = 2,
        NATIVE_ATOMIC_SUPPORTED = 3,
        CUDA_ARRAY_ACCESS_SUPPORTED = 4,
    }

    /// `CUjit_option`.
    JitOption: "CU_JIT_" {
        MAX_REGISTERS = 0,
        THREADS_PER_BLOCK = 1,
        WALL_TIME = 2,
        INFO_LOG_BUFFER = 3,
        INFO_LOG_BUFFER_SIZE_BYTES = 4,
        ERROR_LOG_BUFFER = 5,
        ERROR_LOG_BUFFER_SIZE_BYTES = 6,
        OPTIMIZATION_LEVEL = 7,
        TARGET_FROM_CUCONTEXT = 8,
        TARGET = 9,
        FALLBACK_STRATEGY = 10,
        GENERATE_DEBUG_INFO = 11,
        LOG_VERBOSE = 12,
        GENERATE_LINE_INFO = 13,
        CACHE_MODE = 14,
    }

    /// `CUjitInputType`.
    JitInput: "CU_JIT_INPUT_" {
        CUBIN = 0,
        PTX = 1,
        FATBINARY = 2,
    }

    /// `CUlimit`.
    Limit: "CU_LIMIT_" {
        STACK_SIZE = 0,
        PRINTF_FIFO_SIZE = 1,
        MALLOC_HEAP_SIZE = 2,
        DEV_RUNTIME_SYNC_DEPTH = 3,
        DEV_RUNTIME_PENDING_LAUNCH_COUNT = 4,
        MAX_L2_FETCH_GRANULARITY = 5,
        PERSISTING_L2_CACHE_SIZE = 6,
    }

    /// `CUstreamCaptureMode`: whose unsafe calls a capture forbids.
    CaptureMode: "CU_STREAM_CAPTURE_MODE_" {
        GLOBAL = 0,
        THREAD_LOCAL = 1,
        RELAXED = 2,
    }

    /// `CUstreamCaptureStatus`.
    CaptureStatus: "CU_STREAM_CAPTURE_STATUS_" {
        NONE = 0,
        ACTIVE = 1,
        INVALIDATED = 2,
    }

    /// `CUmemorytype`.
    MemoryType: "CU_MEMORYTYPE_" {
        HOST = 1,
        DEVICE = 2,
        ARRAY = 3,
        UNIFIED = 4,
    }

    /// `CUarray_format`, less the block-compressed, planar and packed formats.
    ArrayFormat: "CU_AD_FORMAT_" {
        UNSIGNED_INT8 = 0x01,
        UNSIGNED_INT16 = 0x02,
        UNSIGNED_INT32 = 0x03,
        SIGNED_INT8 = 0x08,
        SIGNED_INT16 = 0x09,
        SIGNED_INT32 = 0x0a,
        HALF = 0x10,
        FLOAT = 0x20,
        UNORM_INT8X1 = 0xc0,
        UNORM_INT8X2 = 0xc1,
        UNORM_INT8X4 = 0xc2,
        UNORM_INT16X1 = 0xc3,
        UNORM_INT16X2 = 0xc4,
        UNORM_INT16X4 = 0xc5,
        SNORM_INT8X1 = 0xc6,
        SNORM_INT8X2 = 0xc7,
        SNORM_INT8X4 = 0xc8,
        SNORM_INT16X1 = 0xc9,
        SNORM_INT16X2 = 0xca,
        SNORM_INT16X4 = 0xcb,
    }

    /// `CUresourcetype`.
    TextureSource: "CU_RESOURCE_TYPE_" {
        ARRAY = 0,
        MIPMAPPED_ARRAY = 1,
        LINEAR = 2,
        PITCH2D = 3,
    }

    /// `CUmemLocationType`.
    LocationType: "CU_MEM_LOCATION_TYPE_" {
        NONE = 0,
        DEVICE = 1,
        HOST = 2,
        HOST_NUMA = 3,
        HOST_NUMA_CURRENT = 4,
    }

    /// `CUmemAllocationType`.
    AllocationType: "CU_MEM_ALLOCATION_TYPE_" {
        PINNED = 1,
        MANAGED = 2,
    }

    /// `CUmemAccess_flags`.
    AccessFlags: "CU_MEM_ACCESS_FLAGS_PROT_" {
        NONE = 0,
        READ = 1,
        READWRITE = 3,
    }

    /// `CUmemcpySrcAccessOrder`: when a batched copy may read its source.
    SrcAccessOrder: "CU_MEMCPY_SRC_ACCESS_ORDER_" {
        STREAM = 1,
        DURING_API_CALL = 2,
        ANY = 3,
    }

    /// `CUlaunchAttributeID`.
    LaunchAttributeId: "CU_LAUNCH_ATTRIBUTE_" {
        IGNORE = 0,
        ACCESS_POLICY_WINDOW = 1,
        COOPERATIVE = 2,
        SYNCHRONIZATION_POLICY = 3,
        CLUSTER_DIMENSION = 4,
        CLUSTER_SCHEDULING_POLICY_PREFERENCE = 5,
        PROGRAMMATIC_STREAM_SERIALIZATION = 6,
        PROGRAMMATIC_EVENT = 7,
        PRIORITY = 8,
        MEM_SYNC_DOMAIN_MAP = 9,
        MEM_SYNC_DOMAIN = 10,
        PREFERRED_CLUSTER_DIMENSION = 11,
        PREFERRED_SHARED_MEMORY_CARVEOUT = 14,
    }

    /// `CUgraphNodeType`.
    NodeType: "CU_GRAPH_NODE_TYPE_" {
        KERNEL = 0,
        MEMCPY = 1,
        MEMSET = 2,
        HOST = 3,
        GRAPH = 4,
        EMPTY = 5,
        WAIT_EVENT = 6,
        EVENT_RECORD = 7,
        MEM_ALLOC = 10,
        MEM_FREE = 11,
        BATCH_MEM_OP = 12,
        CONDITIONAL = 13,
    }

    /// `CUgraphConditionalNodeType`.
    ConditionalType: "CU_GRAPH_COND_TYPE_" {
        IF = 0,
        WHILE = 1,
        SWITCH = 2,
    }

    /// `CUstreamBatchMemOpType`.
    MemOpType: "CU_STREAM_MEM_OP_" {
        WAIT_VALUE_32 = 1,
        WRITE_VALUE_32 = 2,
        FLUSH_REMOTE_WRITES = 3,
        WAIT_VALUE_64 = 4,
        WRITE_VALUE_64 = 5,
        BARRIER = 6,
    }

    /// `CUgraphExecUpdateResult`.
    UpdateResult: "CU_GRAPH_EXEC_UPDATE_" {
        SUCCESS = 0,
        ERROR = 1,
        ERROR_TOPOLOGY_CHANGED = 2,
        ERROR_NODE_TYPE_CHANGED = 3,
        ERROR_FUNCTION_CHANGED = 4,
        ERROR_PARAMETERS_CHANGED = 5,
        ERROR_NOT_SUPPORTED = 6,
    }

    /// `CUdevResourceType`.
    ResourceType: "CU_DEV_RESOURCE_TYPE_" {
        INVALID = 0,
        SM = 1,
    }

    /// `CUdriverProcAddressQueryResult`.
    ProcAddressResult: "CU_GET_PROC_ADDRESS_" {
        SUCCESS = 0,
        SYMBOL_NOT_FOUND = 1,
        VERSION_NOT_SUFFICIENT = 2,
    }
}
