//! Where kernels reach host memory that other code has registered.
//!
//! On most systems that is the host's own address. Where the device attribute
//! `CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM` is zero, as on WSL 2, each registration has a second
//! address, its alias, and a kernel or a batched copy that is given the first one faults.
//! Registrations that adjoin on the host need not have aliases that adjoin.

use std::ops::Range;

use super::PointerInfo;
use crate::Device;

/// The aliases of one borrowed buffer. There are none if its host addresses serve.
#[derive(Clone, Default)]
pub(crate) struct Aliases(Box<[Piece]>);

/// A run of host addresses whose aliases are consecutive too.
#[derive(Clone)]
struct Piece {
    host: Range<u64>,
    /// What to add to a host address, wrapping. `None` if kernels cannot reach the piece.
    shift: Option<u64>,
}

impl Aliases {
    /// Asks the driver about a range of pinned memory, on a device that needs that.
    pub(super) fn of(device: &Device, host: Range<u64>) -> Self {
        if device.0.device_state.uses_host_pointers {
            return Self::default();
        }
        let mut pieces = Vec::<Piece>::new();
        let mut start = host.start;
        while start < host.end {
            let found = PointerInfo::query(device, start).unwrap_or_default();
            let is_mapped = found.device_address != 0 && found.bytes_to_end != 0;
            let shift = is_mapped.then(|| found.device_address.wrapping_sub(start));
            let end = match is_mapped {
                true => start + found.bytes_to_end,
                false => host.end,
            };
            match pieces.last_mut() {
                Some(last) if last.shift == shift => last.host.end = end,
                _ => pieces.push(Piece {
                    host: start..end,
                    shift,
                }),
            }
            start = end;
        }
        match pieces[..] {
            [Piece { shift: Some(0), .. }] => Self::default(),
            _ => Self(pieces.into()),
        }
    }

    /// The address at which kernels reach all of a range of the buffer, if there is one.
    #[inline]
    pub(crate) fn device_address(&self, host: Range<u64>) -> Option<u64> {
        if self.0.is_empty() || host.is_empty() {
            return Some(host.start);
        }
        let index = self.0.partition_point(|piece| piece.host.end <= host.start);
        let piece = self.0.get(index).filter(|p| host.end <= p.host.end)?;
        Some(host.start.wrapping_add(piece.shift?))
    }
}
