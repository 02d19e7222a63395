//! Second views of a buffer, whose work is not ordered against the buffer's own.
//!
//! The runtime sees only the slices that work is given. A library that knows more, such as which
//! blocks of a KV pool a transfer uses, gives the transfer a *view*: another allocation at the same
//! address, with a record of its own.
//!
//! - The view starts with a copy of the buffer's record, so its work follows all earlier work.
//! - While both live, neither's work waits for the other's.
//! - When the view is dropped, its record is added to the buffer's, so later work follows its work.

use std::any::Any;
use std::sync::Arc;

use super::allocation::{Backing, State};
use super::place::Place;
use super::{Allocation, Buffer, Element};

/// The raw layer's methods on a [`Buffer`].
pub trait BufferExt: Sized {
    /// A second view of the buffer. `guard` is dropped once the view and every graph that uses it
    /// have been, and the buffer's later work is sure to follow the view's.
    ///
    /// # Safety
    ///
    /// If the memory is the host's, no byte may be used both through the view and in another way
    /// while the view lives, unless all those uses only read it.
    unsafe fn second_view(&self, guard: impl Any + Send + Sync) -> Self;

    /// Whether a graph, a scheduler or a second view holds the buffer too.
    fn is_held_elsewhere(&self) -> bool;
}

impl<T: Element, P: Place> BufferExt for Buffer<T, P> {
    unsafe fn second_view(&self, guard: impl Any + Send + Sync) -> Self {
        let parent = &self.allocation;
        let backing = Backing::View(Box::new(Viewed {
            parent: Arc::clone(parent),
            _guard: Box::new(guard),
        }));
        let mut view = Allocation::new(&parent.device_state, parent.address, P::LOCATION, backing);
        let new = Arc::get_mut(&mut view).expect("nothing else has the view yet");
        new.aliases = parent.aliases.clone();
        let earlier = parent.state.lock();
        let state = new.state.get_mut();
        state.hazards = earlier.hazards.clone();
        state.contents = earlier.contents.clone();
        state.contents.last_write = None;
        Self::new(view, self.len())
    }

    fn is_held_elsewhere(&self) -> bool {
        Arc::strong_count(&self.allocation) > 1
    }
}

/// What a view is a view of.
pub(super) struct Viewed {
    parent: Arc<Allocation>,
    _guard: Box<dyn Any + Send + Sync>,
}

impl Viewed {
    /// Ends the view, whose record this is.
    pub(super) fn end(self, view: State) {
        let mut parent = self.parent.state.lock();
        parent.hazards.add_all(view.hazards);
        if view.contents.last_write.is_some() {
            parent.contents.add_all(view.contents);
        }
    }
}
