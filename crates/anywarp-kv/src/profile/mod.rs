//! The measurements of one machine's bus, from which transfers choose their routes.

mod measure;

use crate::{CopyCall, Route};

/// A route is passed over if the host would be busy with it for more than this share of its time.
const MAX_HOST_SHARE: f64 = 0.25;

/// What a machine's bus and copy engines cost, and the sizes at which one route overtakes another.
///
/// [`BusProfile::of`] measures a device, and the default describes an H100 on PCIe 5. A profile
/// changes only how fast a transfer is: any values give the same bytes. A *speed* is a share of the
/// bus's peak, from 0 to 1. A *cost* is a time, in the bytes that the bus could carry meanwhile.
///
/// ```
/// use anywarp::Device;
/// use anywarp::kv::{BusProfile, Mover};
///
/// // Shorter bursts hold up a decode step's own copies for less long.
/// let device = Device::auto()?;
/// let mut profile = BusProfile::of(&device);
/// profile.offload.burst_bytes /= 2;
/// let mover = Mover::new(&device)?.with_profile(profile);
/// # Ok::<(), anywarp::kv::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct BusProfile {
    /// The figures for bytes that leave the device.
    pub offload: DirectionProfile,
    /// The figures for bytes that come to the device.
    pub onboard: DirectionProfile,
    /// The cost of each copy that is queued by a driver call of its own.
    pub call_cost_bytes: usize,
    /// The size of a page of the remote memory. The rows of a 2-D copy that are at least this far
    /// apart each cost as much as an entry of a batched copy.
    pub page_bytes: usize,
    /// The cost of a row of a 2-D copy that fills at most half of its pitch in the remote memory.
    /// A row that is shorter than this costs its own length.
    pub sparse_row_cost_bytes: usize,
    /// Whether the first layers are sent first. Without that, a transfer takes fewer driver calls,
    /// which suits a caller that waits for all of it.
    pub layer_by_layer: bool,
    /// Up to this size, a transfer takes [`Route::ZeroCopy`] if it can, because filling and
    /// draining the staging pipeline would take longer than the copy engines save.
    pub small_transfer_bytes: usize,
    /// Layers are sent together until they come to this size, because smaller chunks lose too much
    /// in the pauses between them.
    pub min_chunk_bytes: usize,
    /// The size of a staged transfer's first chunk. The bus is idle while the host prepares that
    /// one, so it is small. Each later chunk is four times as large, until one fills a staging buffer.
    pub first_chunk_bytes: usize,
    /// When no chunk can reach [`DirectionProfile::target_speed`], the share of the fastest chunk's
    /// speed to accept in its place.
    pub share_of_best_speed: f64,
    /// In [`copy_batch_with`](crate::raw::copy_batch_with), the size of piece from which a driver
    /// call for each piece crosses the bus as fast as one kernel for all of them.
    pub large_piece_bytes: usize,
    /// In the same function, the number of pageable pieces from which it pays to pack them into
    /// pinned memory. Fewer are packed too, if they are more than that memory holds at once.
    pub min_packed_pieces: usize,
    /// A route that a mover takes whenever it can carry the transfer, whatever it costs.
    pub preferred_route: Option<Route>,
    /// A call that a mover uses for every staged chunk that it can carry, whatever it costs.
    pub preferred_copy_call: Option<CopyCall>,
}

/// The part of a [`BusProfile`] that differs between the two directions.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DirectionProfile {
    /// The speed of [`Route::ZeroCopy`]. It is chosen when staging is estimated to be slower.
    pub zero_copy_speed: f64,
    /// How many bytes a kernel must keep in flight to fill the bus. It is given no more thread
    /// blocks than that takes, since accesses that queue up delay those of other kernels.
    pub bytes_in_flight: usize,
    /// A staged chunk has the fewest layers that are estimated to reach this speed. A lower target
    /// lets the first layers arrive sooner, which matters when a model is waiting for them.
    pub target_speed: f64,
    /// The cost of each entry of a batched copy.
    pub batch_entry_cost_bytes: usize,
    /// The host's time to queue each entry of a batched copy.
    pub host_entry_cost_bytes: usize,
    /// Layers are sent together until a transfer needs at most this many entries for each GiB that
    /// it begins. More let the layers arrive in smaller groups, and take more of the host's time.
    pub max_entries_per_gib: usize,
    /// The copy engines pause after this many bytes, so that other streams' copies get their turn.
    pub burst_bytes: usize,
    /// In [`copy_batch_with`](crate::raw::copy_batch_with), the size of piece from which the
    /// driver's batched copy is as fast as a kernel.
    pub min_batched_piece_bytes: usize,
}

impl BusProfile {
    /// An H100 on PCIe 5.
    pub const H100: Self = Self {
        offload: DirectionProfile {
            zero_copy_speed: 0.94,
            bytes_in_flight: 128 << 10,
            target_speed: 0.98,
            batch_entry_cost_bytes: 8 << 10,
            host_entry_cost_bytes: 24 << 10,
            max_entries_per_gib: 512,
            burst_bytes: 8 << 20,
            min_batched_piece_bytes: 128 << 10,
        },
        onboard: DirectionProfile {
            zero_copy_speed: 0.92,
            bytes_in_flight: 512 << 10,
            target_speed: 0.965,
            batch_entry_cost_bytes: 3 << 10,
            host_entry_cost_bytes: 24 << 10,
            max_entries_per_gib: 1024,
            burst_bytes: 4 << 20,
            min_batched_piece_bytes: 128 << 10,
        },
        call_cost_bytes: 128 << 10,
        page_bytes: 2 << 20,
        sparse_row_cost_bytes: 2 << 10,
        layer_by_layer: true,
        small_transfer_bytes: 16 << 20,
        min_chunk_bytes: 8 << 20,
        first_chunk_bytes: 2 << 20,
        share_of_best_speed: 0.99,
        large_piece_bytes: 4 << 20,
        min_packed_pieces: 8,
        preferred_route: None,
        preferred_copy_call: None,
    };

    pub(crate) fn toward(&self, direction: Direction) -> &DirectionProfile {
        match direction {
            Direction::Offload => &self.offload,
            Direction::Onboard => &self.onboard,
        }
    }
}

impl DirectionProfile {
    /// The estimated speed of copies that move `bytes` bytes, pause the bus for `cost_bytes`, and
    /// take as long to queue as `entries` entries of a batch.
    pub(crate) fn speed(&self, bytes: usize, cost_bytes: usize, entries: usize) -> f64 {
        let on_bus = bytes as f64 + cost_bytes as f64;
        let on_host = entries as f64 * self.host_entry_cost_bytes as f64;
        bytes as f64 / on_bus.max(on_host / MAX_HOST_SHARE)
    }
}

impl Default for BusProfile {
    fn default() -> Self {
        Self::H100
    }
}

/// Which way bytes cross the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Away from the device that runs the kernels.
    Offload,
    /// To that device.
    Onboard,
}

impl Direction {
    /// Turns the local side and the remote one into the source and the destination, or the reverse.
    pub(crate) fn arrange<T>(self, first: T, second: T) -> (T, T) {
        match self {
            Self::Offload => (first, second),
            Self::Onboard => (second, first),
        }
    }
}
