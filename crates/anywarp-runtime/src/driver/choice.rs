//! Which device to use when the program does not say.

use std::str::FromStr;

use super::{DeviceError, Driver, Result};

/// A device, as `ANYWARP_DEVICE` names it: `cpu`, `gpu` or `gpu:N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The CPU device.
    Cpu,
    /// The GPU with this ordinal.
    Gpu(usize),
}

impl DeviceChoice {
    /// What `ANYWARP_DEVICE` names or, without it, the first GPU.
    ///
    /// This is the CPU only on a machine with no NVIDIA driver or no GPU, or where
    /// `CUDA_VISIBLE_DEVICES` hides them all. A driver or a GPU that is there and fails is an
    /// error, so that a broken server does not quietly run a thousand times slower.
    pub fn auto() -> Result<Self> {
        if let Some(text) = std::env::var_os("ANYWARP_DEVICE").filter(|text| !text.is_empty()) {
            let choice = text.to_string_lossy().parse();
            return choice.map_err(|why| DeviceError::BadSetting(format!("ANYWARP_DEVICE: {why}")));
        }
        match Driver::nvidia().and_then(|driver| driver.device(0)) {
            Ok(_) => Ok(Self::Gpu(0)),
            Err(error) if error.is_absence() && cfg!(feature = "cpu") => Ok(Self::Cpu),
            Err(error) => Err(error),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = DeviceError;

    fn from_str(text: &str) -> Result<Self> {
        let choice = match text.trim().to_ascii_lowercase().as_str() {
            "cpu" => Some(Self::Cpu),
            "gpu" => Some(Self::Gpu(0)),
            other => other
                .strip_prefix("gpu:")
                .and_then(|n| n.parse().ok())
                .map(Self::Gpu),
        };
        choice.ok_or_else(|| {
            DeviceError::BadSetting(format!("{text:?} names no device; write cpu, gpu or gpu:N"))
        })
    }
}
