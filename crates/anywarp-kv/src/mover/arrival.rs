//! What a mover gives back: the events of a transfer, and the routes that it took.

use std::future::IntoFuture;

use anywarp_runtime::{Event, EventFuture};
use smallvec::SmallVec;

use super::PassReport;

/// The events that say when a [`Mover`](crate::Mover)'s transfer has arrived, layer by layer.
///
/// Neighbouring layers share an event when they are too small, or too finely interleaved, to be
/// sent apart at full speed. Dropping this does not stop the transfer.
///
/// In async code, `arrival.await` waits for the whole transfer, and `arrival.layer(i).await` for a layer.
#[derive(Clone, Debug)]
pub struct Arrival {
    /// In order. There is at least one.
    pub(super) events: Vec<LayerEvent>,
    pub(super) passes: SmallVec<[PassReport; 1]>,
}

/// An event, and the number of layers that are complete after it.
#[derive(Clone, Debug)]
pub(super) struct LayerEvent {
    pub(super) layers_done: usize,
    pub(super) event: Event,
}

/// One pass of a transfer, once all its work is queued.
pub(super) struct QueuedPass {
    pub(super) events: Vec<LayerEvent>,
    pub(super) report: PassReport,
}

impl Arrival {
    /// The event after which a layer, and every earlier one, is in place. Layers are counted from
    /// the first that was chosen.
    ///
    /// # Panics
    ///
    /// If the transfer has no such layer.
    #[track_caller]
    pub fn layer(&self, layer: usize) -> &Event {
        let index = self.events.partition_point(|e| e.layers_done <= layer);
        assert!(
            index < self.events.len(),
            "the transfer has no layer {layer}"
        );
        &self.events[index].event
    }

    /// The event after the whole transfer.
    pub fn all(&self) -> &Event {
        &self.events[self.events.len() - 1].event
    }

    /// What the mover chose for each pass. A transfer has one pass, unless it crosses the bus and
    /// a [`PageFormat`](crate::PageFormat) makes it move the scales first and the values second.
    pub fn passes(&self) -> &[PassReport] {
        &self.passes
    }
}

impl IntoFuture for Arrival {
    type Output = anywarp_runtime::Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.all().into_future()
    }
}
