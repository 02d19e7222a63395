//! The log that a caller passes among the JIT's options.

use std::ffi::c_void;

use anywarp_sys::{JitOption, Status};

use crate::abi::{address_of, array, pointer, write_text};
use crate::image::Refusal;
use crate::{Result, tell};

/// The caller's buffer for the JIT's errors, as addresses.
#[derive(Default)]
pub(crate) struct JitLog {
    buffer: u64,
    capacity: usize,
    /// The option's value, which receives the length of the text.
    length: u64,
}

impl JitLog {
    /// Reads the JIT's options. All but the logs and the time are hints for a compiler.
    ///
    /// # Safety
    ///
    /// Both arrays have `count` items. `values` and the buffers outlive the result.
    pub(crate) unsafe fn new(
        count: u32,
        options: *const JitOption,
        values: *mut *mut c_void,
    ) -> Result<Self> {
        // SAFETY: the caller gives the arrays' length.
        let options = unsafe { array(options, count as usize) }?;
        // SAFETY: as above.
        let given = unsafe { array(values, count as usize) }?.to_vec();
        let find = |wanted| options.iter().position(|&option| option == wanted);
        let buffer = |buffer, size| {
            let buffer = find(buffer)?;
            let size = find(size)?;
            let capacity = given[size].addr() as u32;
            let length = values.wrapping_add(size);
            let buffer = address_of(given[buffer]);
            let length = address_of(length.cast());
            Some(Self {
                buffer,
                capacity: capacity as usize,
                length,
            })
        };
        if let Some(time) = find(JitOption::WALL_TIME) {
            // SAFETY: the index is within the array.
            unsafe { values.add(time).write(std::ptr::null_mut()) };
        }
        let info = buffer(
            JitOption::INFO_LOG_BUFFER,
            JitOption::INFO_LOG_BUFFER_SIZE_BYTES,
        );
        let errors = buffer(
            JitOption::ERROR_LOG_BUFFER,
            JitOption::ERROR_LOG_BUFFER_SIZE_BYTES,
        );
        info.iter().chain(&errors).for_each(|log| log.write(""));
        Ok(errors.unwrap_or_default())
    }

    fn write(&self, text: &str) {
        if self.length != 0 {
            // SAFETY: `new` requires the buffer and the option's value to be valid still.
            unsafe {
                let written = write_text(pointer(self.buffer), self.capacity, text);
                pointer::<usize>(self.length).write(written);
            }
        }
    }

    /// Explains a refusal: in the log if the caller has one, since a bare code is no help.
    pub(crate) fn refuse(&self, refusal: Refusal) -> Status {
        if self.buffer == 0 || self.capacity == 0 {
            tell(format_args!(
                "anywarp: cannot load the module: {}",
                refusal.log
            ));
            if refusal.is_our_limit {
                crate::journal::unsupported(&refusal.log);
            }
        }
        self.write(&refusal.log);
        refusal.status
    }
}
