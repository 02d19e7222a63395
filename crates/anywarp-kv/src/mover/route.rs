//! The choices that a mover makes, as values that callers can prefer and inspect.

use std::fmt;

/// The path that a [`Mover`](crate::Mover) sends bytes along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// One kernel that uses the whole device. Both caches must be on the mover's device.
    OnDevice,
    /// What [`copy`](crate::copy) does. Both caches must be on the host.
    OnHost,
    /// A kernel of a few thread blocks, which reads or writes the remote cache directly. That cache
    /// must be pinned, and the transfer must copy aligned runs of 128 bytes or more.
    ZeroCopy,
    /// A kernel permutes through a staging buffer on the device, and the copy engines carry that
    /// to or from the remote cache, which must not be pageable.
    Staged,
    /// As `Staged`, but the copy engines carry the staging buffer to or from a pinned bounce
    /// buffer, and host threads copy between that and the remote cache, which must be on the host.
    Bounced,
}

/// The call that carries a chunk of a [`Route::Staged`] transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CopyCall {
    /// A 2-D copy for each set of evenly spaced rows.
    TwoDimensional,
    /// One batched copy for many rows. It needs a driver for CUDA 12.8 or later.
    Batched,
    /// A linear copy for each row. It is the only call for memory that needs a peer copy.
    RowByRow,
    /// A kernel of a few thread blocks, for pinned memory whose rows are too short or too many for
    /// the copy engines. It must copy aligned runs of 128 bytes or more.
    Kernel,
}

/// What a mover chose for one pass of a transfer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PassReport {
    /// The path that the bytes take.
    pub route: Route,
    /// How many parts the pass was cut into. The parts are queued one after another.
    pub chunks: usize,
    /// The calls that carry its chunks, each listed once. Only [`Route::Staged`] has any.
    pub copy_calls: Vec<CopyCall>,
}

impl PassReport {
    pub(super) fn new(route: Route, chunks: usize) -> Self {
        Self {
            route,
            chunks,
            copy_calls: Vec::new(),
        }
    }

    pub(super) fn add_copy_call(&mut self, call: CopyCall) {
        if !self.copy_calls.contains(&call) {
            self.copy_calls.push(call);
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnDevice => "on-device kernel",
            Self::OnHost => "within the host",
            Self::ZeroCopy => "zero-copy kernel",
            Self::Staged => "staged",
            Self::Bounced => "bounced",
        })
    }
}

impl fmt::Display for CopyCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TwoDimensional => "2-D copies",
            Self::Batched => "batched copies",
            Self::RowByRow => "row copies",
            Self::Kernel => "kernel copies",
        })
    }
}

/// Reads as "staged, 12 chunks, batched copies".
impl fmt::Display for PassReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.route)?;
        if self.chunks > 1 {
            write!(f, ", {} chunks", self.chunks)?;
        }
        for call in &self.copy_calls {
            write!(f, ", {call}")?;
        }
        Ok(())
    }
}
