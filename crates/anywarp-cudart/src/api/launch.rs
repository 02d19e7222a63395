//! Launches: `<<<>>>`, which a compiler turns into three calls, and the explicit forms.

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use smallvec::SmallVec;

use super::prelude::*;
use crate::{Abi, refused_launch, stateless};

per_thread_variants! {
    cudaLaunchKernel + ptsz (
        symbol: Symbol, grid: Dim3, block: Dim3, arguments: Arguments, shared_bytes: usize,
        stream: Stream
    );
    __cudaLaunchKernel + ptsz (
        symbol: Symbol, grid: Dim3, block: Dim3, arguments: Arguments, shared_bytes: usize,
        stream: Stream
    );
    cudaLaunchCooperativeKernel + ptsz (
        symbol: Symbol, grid: Dim3, block: Dim3, arguments: Arguments, shared_bytes: usize,
        stream: Stream
    );
    cudaLaunchKernelExC + ptsz (
        config: *const RuntimeLaunchConfig, symbol: Symbol, arguments: Arguments
    );
}

type Arguments = *mut *mut c_void;

/// `dim3`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Dim3([u32; 3]);

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
struct RuntimeLaunchConfig {
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: Stream,
    attributes: *mut LaunchAttribute,
    attribute_count: u32,
}

impl RuntimeLaunchConfig {
    fn new(grid: Dim3, block: Dim3, shared_bytes: usize, stream: Stream) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
            stream,
            attributes: null_mut(),
            attribute_count: 0,
        }
    }

    fn for_driver(self) -> LaunchConfig {
        LaunchConfig {
            grid: self.grid.0,
            block: self.block.0,
            shared_bytes: self.shared_bytes.try_into().unwrap_or(u32::MAX),
            stream: self.stream,
            attributes: self.attributes,
            attribute_count: self.attribute_count,
        }
    }

    /// # Safety
    ///
    /// `arguments` must point to a value for each of the kernel's parameters.
    unsafe fn launch(self, driver: &Table, symbol: Symbol, arguments: Arguments) -> Result {
        let is_chevron = IS_CHEVRON.take();
        let function = registry::function(driver, symbol)?;
        let config = self.for_driver();
        // SAFETY: the contract is the same.
        let outcome = unsafe { driver.launch_kernel_ex(&config, function, arguments, null_mut()) };
        let outcome = outcome.map_err(Error::from);
        // Programs launch empty grids for empty inputs, and lose nothing by it.
        if let Err(
            error @ (Error::INVALID_VALUE
            | Error::INVALID_HANDLE
            | Error::OUT_OF_RESOURCES
            | Error::INVALID_CLUSTER_SIZE),
        ) = outcome
            && is_chevron
            && !self.grid.0.contains(&0)
        {
            refused_launch::record(|| self.describe_refusal(symbol, error));
        }
        outcome.map_err(|error| match error {
            Error::INVALID_VALUE if Abi::linked() == Abi::Cuda12 && !self.has_valid_shape() => {
                Error::INVALID_CONFIGURATION
            }
            error => error,
        })
    }

    fn describe_refusal(&self, symbol: Symbol, error: Error) -> String {
        let advice = match error {
            Error::INVALID_HANDLE => "its stream is destroyed, or is another device's",
            Error::INVALID_CLUSTER_SIZE => {
                "its grid does not divide into the clusters that it needs"
            }
            _ if !self.has_valid_shape() => "its grid or block is outside CUDA's limits",
            _ => "it asks for more threads or shared memory than this kernel may have",
        };
        format!(
            "kernel `{}` did not run, and the program never called cudaGetLastError: {advice} \
             (grid {:?}, block {:?}, {} bytes of shared memory)",
            anywarp_ptx_syntax::readable(&registry::name(symbol).unwrap_or_default()),
            self.grid.0,
            self.block.0,
            self.shared_bytes
        )
    }

    /// Whether the grid and block are within the limits that all devices share.
    fn has_valid_shape(&self) -> bool {
        const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
        const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
        const MAX_BLOCK_THREADS: u32 = 1024;

        let within =
            |size: Dim3, most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size.0[i]));
        within(self.grid, MAX_GRID)
            && within(self.block, MAX_BLOCK)
            && self.block.0.iter().product::<u32>() <= MAX_BLOCK_THREADS
    }
}

thread_local! {
    /// The configuration of each `<<<>>>` in progress. It is a stack, because working out one
    /// kernel's arguments may launch another kernel. It has no destructor, so that the program's
    /// own destructors can still launch.
    static PENDING_CONFIGS: RefCell<ManuallyDrop<SmallVec<[RuntimeLaunchConfig; 4]>>> =
        RefCell::default();
    /// Whether the next launch is a `<<<>>>`, which drops our result.
    static IS_CHEVRON: Cell<bool> = const { Cell::new(false) };
}

#[unsafe(no_mangle)]
extern "C" fn __cudaPushCallConfiguration(
    grid: Dim3,
    block: Dim3,
    shared_bytes: usize,
    stream: Stream,
) -> Error {
    PENDING_CONFIGS.with_borrow_mut(|pending| {
        pending.push(RuntimeLaunchConfig::new(grid, block, shared_bytes, stream))
    });
    Error::SUCCESS
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaPopCallConfiguration(
    grid: *mut Dim3,
    block: *mut Dim3,
    shared_bytes: *mut usize,
    stream: *mut Stream,
) -> Error {
    // SAFETY: the compiler gives places for the results.
    stateless(|| unsafe {
        let config = PENDING_CONFIGS.with_borrow_mut(|pending| pending.pop());
        let config = config.ok_or(Error::MISSING_CONFIGURATION)?;
        IS_CHEVRON.set(true);
        put(grid, config.grid)?;
        put(block, config.block)?;
        put(shared_bytes, config.shared_bytes)?;
        put(stream, config.stream)
    })
}

/// The compiler keeps this handle for good, and ignores a failure. So it gets the symbol back, and
/// any error comes from the launch.
#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaGetKernel(out: *mut Symbol, symbol: Symbol) -> Error {
    // SAFETY: the compiler gives a place for the result.
    stateless(|| unsafe { put(out, symbol) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn __cudaLaunchKernel(
    symbol: Symbol,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Stream,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe { cudaLaunchKernel(symbol, grid, block, arguments, shared_bytes, stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaLaunchKernel(
    symbol: Symbol,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Stream,
) -> Error {
    // SAFETY: the contract is the same.
    unsafe {
        cudaLaunchKernelExC(
            &RuntimeLaunchConfig::new(grid, block, shared_bytes, stream),
            symbol,
            arguments,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaLaunchCooperativeKernel(
    symbol: Symbol,
    grid: Dim3,
    block: Dim3,
    arguments: Arguments,
    shared_bytes: usize,
    stream: Stream,
) -> Error {
    let mut cooperative = LaunchAttribute {
        id: LaunchAttributeId::COOPERATIVE,
        ..Default::default()
    };
    cooperative.value[0] = 1;
    let config = RuntimeLaunchConfig {
        attributes: &mut cooperative,
        attribute_count: 1,
        ..RuntimeLaunchConfig::new(grid, block, shared_bytes, stream)
    };
    // SAFETY: the contract is the same.
    unsafe { cudaLaunchKernelExC(&config, symbol, arguments) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaLaunchKernelExC(
    config: *const RuntimeLaunchConfig,
    symbol: Symbol,
    arguments: Arguments,
) -> Error {
    // SAFETY: the caller gives a configuration, and the kernel's arguments.
    in_context(|driver| unsafe { given(config)?.launch(driver, symbol, arguments) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaOccupancyMaxPotentialClusterSize(
    out: *mut c_int,
    symbol: Symbol,
    config: *const RuntimeLaunchConfig,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    in_context(|driver| unsafe {
        let function = registry::function(driver, symbol)?;
        Ok(driver.occupancy_max_potential_cluster_size(
            out,
            function,
            &given(config)?.for_driver(),
        )?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cudaOccupancyMaxActiveClusters(
    out: *mut c_int,
    symbol: Symbol,
    config: *const RuntimeLaunchConfig,
) -> Error {
    // SAFETY: the runtime's contract for this call is the driver's.
    in_context(|driver| unsafe {
        let function = registry::function(driver, symbol)?;
        Ok(driver.occupancy_max_active_clusters(out, function, &given(config)?.for_driver())?)
    })
}
