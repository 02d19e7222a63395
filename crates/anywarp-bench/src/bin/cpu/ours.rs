//! The suite on the CPU device, through the runtime as any program would use it.

use anyhow::Result;
use anywarp::{Args, Buffer, CheckLevel, CpuSettings, Device, Dims, Entry, Function, Module};

use crate::workloads::Workload;

pub(crate) const PTX: &str = include_str!("../../../ptx/sm_90/cpu_suite.ptx");

const STRESS_PTX: &str = include_str!("../../../ptx/sm_90/cpu_stress.ptx");
const GEMM_PTX: &str = include_str!("../../../ptx/sm_90a/cpu_gemm.ptx");

static SUITE: Module = Module::new("cpu_suite", &[PTX]);
static STRESS: Module = Module::new("cpu_stress", &[STRESS_PTX]);
static GEMM: Module = Module::new("cpu_gemm", &[GEMM_PTX]);

/// A kernel with its data on a device of its own.
pub(crate) struct Prepared {
    device: Device,
    function: Function,
    dims: Dims,
    inputs: Vec<Buffer<u8>>,
    output: Buffer<u8>,
    sizes: Vec<i32>,
}

pub(crate) fn device(check: CheckLevel) -> Result<Device> {
    let settings = CpuSettings {
        check,
        ..CpuSettings::default()
    };
    Ok(Device::cpu_with(settings)?)
}

impl Prepared {
    pub(crate) fn new(name: &str, workload: &Workload, check: CheckLevel) -> Result<Self> {
        let device = device(check)?;
        let [grid, block] = [workload.grid, workload.block].map(|[x, y]| (x as u32, y as u32));
        let inputs = workload.inputs.iter().map(|bytes| device.alloc_from(bytes));
        let sizes = workload.sizes.iter().map(|&size| i32::try_from(size));
        let entry = format!("bench_{name}");
        let module = if PTX.contains(&entry) {
            &SUITE
        } else if GEMM_PTX.contains(&entry) {
            &GEMM
        } else {
            &STRESS
        };
        let prepared = Self {
            function: Entry::new(module, &entry).load(&device)?,
            dims: Dims::new(grid, block),
            inputs: inputs.collect::<Result<_, _>>()?,
            output: device.alloc_zeros(workload.output.bytes())?,
            sizes: sizes.collect::<Result<_, _>>()?,
            device,
        };
        prepared.device.synchronize()?;
        Ok(prepared)
    }

    /// Launches the kernel and waits for it.
    pub(crate) fn run(&mut self) -> Result<()> {
        let mut args = Args::new();
        for input in &self.inputs {
            args.value(input.address()).reads(input);
        }
        args.value(self.output.address()).writes(&self.output);
        for &size in &self.sizes {
            args.value(size);
        }
        // SAFETY: each kernel takes its inputs, its output and its sizes in that order, and its
        // workload's buffers cover all that it touches.
        unsafe { self.function.launch(&self.device, self.dims, &args)? };
        Ok(self.device.stream().synchronize()?)
    }

    pub(crate) fn output(&self) -> Result<Vec<u8>> {
        Ok(self.output.to_host()?)
    }
}
