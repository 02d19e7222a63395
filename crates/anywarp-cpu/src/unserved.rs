//! The entry points that the CPU driver does not serve.
//!
//! They exist all the same, since a program that only refers to a missing symbol would not start.

use std::sync::Once;

use anywarp_sys::Status;

use crate::symbol::Symbol;

/// Expands `$expand! { ... }` with the exported name of every entry point that the CPU driver
/// answers with [`refuse`](crate::entry::refuse).
#[macro_export]
macro_rules! for_each_unserved_call {
    ($expand:ident) => {
        $expand! {
            cuArray3DCreate cuArray3DGetDescriptor cuArrayCreate cuArrayGetDescriptor
            cuArrayGetMemoryRequirements cuArrayGetPlane cuArrayGetSparseProperties
            cuCheckpointProcessCheckpoint cuCheckpointProcessGetRestoreThreadId
            cuCheckpointProcessGetState cuCheckpointProcessLock cuCheckpointProcessRestore
            cuCheckpointProcessUnlock cuCoredumpGetAttribute cuCoredumpGetAttributeGlobal
            cuCoredumpSetAttribute cuCoredumpSetAttributeGlobal cuCtxCreate cuCtxGetExecAffinity
            cuDestroyExternalMemory cuDestroyExternalSemaphore cuDeviceGetExecAffinitySupport
            cuDeviceGetGraphMemAttribute cuDeviceGetHostAtomicCapabilities cuDeviceGetLuid
            cuDeviceGetNvSciSyncAttributes cuDeviceGetP2PAtomicCapabilities cuDeviceGetProperties
            cuDeviceRegisterAsyncNotification cuDeviceSetGraphMemAttribute cuDeviceTotalMem
            cuDeviceUnregisterAsyncNotification cuEGLStreamConsumerAcquireFrame
            cuEGLStreamConsumerConnect cuEGLStreamConsumerConnectWithFlags
            cuEGLStreamConsumerDisconnect cuEGLStreamConsumerReleaseFrame cuEGLStreamProducerConnect
            cuEGLStreamProducerDisconnect cuEGLStreamProducerPresentFrame
            cuEGLStreamProducerReturnFrame cuExternalMemoryGetMappedBuffer
            cuExternalMemoryGetMappedMipmappedArray cuFlushGPUDirectRDMAWrites cuGLCtxCreate
            cuGLCtxCreate_v2 cuGLGetDevices cuGLGetDevices_v2 cuGLInit cuGLMapBufferObject
            cuGLMapBufferObjectAsync cuGLMapBufferObjectAsync_v2 cuGLMapBufferObject_v2
            cuGLRegisterBufferObject cuGLSetBufferObjectMapFlags cuGLUnmapBufferObject
            cuGLUnmapBufferObjectAsync cuGLUnregisterBufferObject
            cuGraphAddExternalSemaphoresSignalNode cuGraphAddExternalSemaphoresWaitNode
            cuGraphExecExternalSemaphoresSignalNodeSetParams
            cuGraphExecExternalSemaphoresWaitNodeSetParams
            cuGraphExternalSemaphoresSignalNodeGetParams
            cuGraphExternalSemaphoresSignalNodeSetParams cuGraphExternalSemaphoresWaitNodeGetParams
            cuGraphExternalSemaphoresWaitNodeSetParams cuGraphicsEGLRegisterImage
            cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage cuGraphicsMapResources
            cuGraphicsMapResources_ptsz cuGraphicsResourceGetMappedEglFrame
            cuGraphicsResourceGetMappedMipmappedArray cuGraphicsResourceGetMappedPointer
            cuGraphicsResourceGetMappedPointer_v2 cuGraphicsResourceSetMapFlags
            cuGraphicsResourceSetMapFlags_v2 cuGraphicsSubResourceGetMappedArray
            cuGraphicsUnmapResources cuGraphicsUnmapResources_ptsz cuGraphicsUnregisterResource
            cuGraphicsVDPAURegisterOutputSurface cuGraphicsVDPAURegisterVideoSurface cuGreenCtxGetId
            cuGreenCtxRecordEvent cuGreenCtxWaitEvent cuImportExternalMemory
            cuImportExternalSemaphore cuIpcCloseMemHandle cuIpcGetEventHandle cuIpcGetMemHandle
            cuIpcOpenEventHandle cuIpcOpenMemHandle cuIpcOpenMemHandle_v2
            cuLaunchCooperativeKernelMultiDevice cuLibraryGetUnifiedFunction cuLinkAddData
            cuLinkAddFile cuLinkCreate cuLogsCurrent cuLogsDumpToFile cuLogsDumpToMemory
            cuMemAlloc cuMemAllocHost
            cuMemAllocPitch cuMemBatchDecompressAsync cuMemBatchDecompressAsync_ptsz
            cuMemDiscardAndPrefetchBatchAsync cuMemDiscardAndPrefetchBatchAsync_ptsz
            cuMemDiscardBatchAsync cuMemDiscardBatchAsync_ptsz cuMemExportToShareableHandle
            cuMemFree cuMemGetAddressRange cuMemGetHandleForAddressRange cuMemGetInfo
            cuMemHostGetDevicePointer cuMemImportFromShareableHandle cuMemMapArrayAsync
            cuMemMapArrayAsync_ptsz cuMemPoolExportPointer cuMemPoolExportToShareableHandle
            cuMemPoolImportFromShareableHandle cuMemPoolImportPointer cuMemPrefetchBatchAsync
            cuMemPrefetchBatchAsync_ptsz cuMemcpy2D cuMemcpy2DAsync cuMemcpy2DUnaligned cuMemcpy3D
            cuMemcpy3DAsync cuMemcpyAtoA cuMemcpyAtoA_ptds cuMemcpyAtoD cuMemcpyAtoD_ptds
            cuMemcpyAtoH cuMemcpyAtoHAsync cuMemcpyAtoHAsync_ptsz cuMemcpyAtoH_ptds cuMemcpyDtoA
            cuMemcpyDtoA_ptds cuMemcpyDtoD cuMemcpyDtoDAsync cuMemcpyDtoH cuMemcpyDtoHAsync
            cuMemcpyHtoA cuMemcpyHtoAAsync cuMemcpyHtoAAsync_ptsz cuMemcpyHtoA_ptds cuMemcpyHtoD
            cuMemcpyHtoDAsync cuMemsetD16 cuMemsetD2D16 cuMemsetD2D32 cuMemsetD2D8 cuMemsetD32
            cuMemsetD8 cuMipmappedArrayGetMemoryRequirements cuMipmappedArrayGetSparseProperties
            cuModuleGetGlobal cuModuleGetSurfRef cuModuleGetTexRef cuMulticastAddDevice
            cuMulticastBindAddr cuMulticastBindMem cuMulticastCreate cuMulticastGetGranularity
            cuMulticastUnbind cuParamSetTexRef cuProfilerInitialize cuSignalExternalSemaphoresAsync
            cuSignalExternalSemaphoresAsync_ptsz cuStreamBeginCapture cuStreamBeginCapture_ptsz
            cuSurfRefGetArray cuSurfRefSetArray cuTensorMapEncodeIm2colWide cuTexRefCreate
            cuTexRefDestroy cuTexRefGetAddress cuTexRefGetAddressMode cuTexRefGetAddress_v2
            cuTexRefGetArray cuTexRefGetBorderColor cuTexRefGetFilterMode cuTexRefGetFlags
            cuTexRefGetFormat cuTexRefGetMaxAnisotropy cuTexRefGetMipmapFilterMode
            cuTexRefGetMipmapLevelBias cuTexRefGetMipmapLevelClamp cuTexRefGetMipmappedArray
            cuTexRefSetAddress cuTexRefSetAddress2D cuTexRefSetAddress2D_v2 cuTexRefSetAddress2D_v3
            cuTexRefSetAddressMode cuTexRefSetAddress_v2 cuTexRefSetArray cuTexRefSetBorderColor
            cuTexRefSetFilterMode cuTexRefSetFlags cuTexRefSetFormat cuTexRefSetMaxAnisotropy
            cuTexRefSetMipmapFilterMode cuTexRefSetMipmapLevelBias cuTexRefSetMipmapLevelClamp
            cuTexRefSetMipmappedArray cuVDPAUCtxCreate cuVDPAUCtxCreate_v2 cuVDPAUGetDevice
            cuWaitExternalSemaphoresAsync cuWaitExternalSemaphoresAsync_ptsz
        }
    };
}

/// Answers a call that is not served, and says so the first time.
pub fn refuse(name: &str, told: &Once) -> Status {
    told.call_once(|| {
        crate::tell(format_args!(
            "anywarp: the CPU device does not support {name}"
        ));
        anywarp_sys::journal::note_unsupported_call(name);
    });
    Status::NOT_SUPPORTED
}

macro_rules! symbols {
    ($($symbol:ident)*) => {
        pub(crate) const SYMBOLS: &[Symbol] = &[$({
            // In C's calling convention a function may ignore the arguments that it is given.
            extern "C" fn stub() -> Status {
                static TOLD: Once = Once::new();
                refuse(stringify!($symbol), &TOLD)
            }
            Symbol { name: stringify!($symbol), since: 0, address: stub as _, per_thread: stub as _ }
        },)*];
    };
}

for_each_unserved_call!(symbols);
