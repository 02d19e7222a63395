//! Modules that another library has loaded.

use std::borrow::Cow;
use std::ffi::c_void;
use std::sync::Arc;

use anywarp_sys as sys;

use super::cache::Loaded;
use super::{Module, Texts};
use crate::device::DeviceState;
use crate::stream::StreamExt;
use crate::{Device, Result};

type Find = dyn Fn(&str) -> Option<*mut c_void> + Send + Sync;

pub(super) struct Borrowed {
    device: Device,
    find: Arc<Find>,
}

impl Module {
    /// A module that other code has loaded on `device`, and that works only there. `find` gives the
    /// `CUfunction` of a name, since libraries such as cust do not show their `CUmodule`.
    ///
    /// `find` is dropped once the module's kernels have finished and nothing can launch them again.
    ///
    /// # Safety
    ///
    /// `find` must give functions of one module of `device`'s driver, which stays loaded while
    /// `find` lives.
    pub unsafe fn borrow_raw(
        device: &Device,
        name: impl Into<String>,
        find: impl Fn(&str) -> Option<*mut c_void> + Send + Sync + 'static,
    ) -> Self {
        let borrowed = Borrowed {
            device: device.clone(),
            find: Arc::new(find),
        };
        Self::with(Cow::Owned(name.into()), Texts::Borrowed(borrowed))
    }
}

impl Borrowed {
    /// The driver's module, found by way of one of its kernels.
    pub(super) fn locate(
        &self,
        device_state: &Arc<DeviceState>,
        kernel: &str,
    ) -> Result<Option<Loaded>> {
        let user = Device::from_state(device_state);
        user.stream().require_device(&self.device, "the module")?;
        device_state.call(|driver| {
            let Some(function) = (self.find)(kernel) else {
                return Ok(None);
            };
            let mut raw = sys::Module::NULL;
            // SAFETY: the function is live and of this driver, and `raw` is valid for the write.
            unsafe { driver.func_get_module(&mut raw, sys::Function::from_raw(function))? };
            Ok(Some(Loaded {
                text_index: None,
                context: Arc::clone(&device_state.context),
                streams: Arc::clone(&device_state.streams),
                raw,
                owner: Some(Box::new(Arc::clone(&self.find))),
            }))
        })
    }
}
