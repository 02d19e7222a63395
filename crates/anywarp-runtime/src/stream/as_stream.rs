//! Where a launcher queues its kernel.

use std::ops::Deref;

use crate::{Device, Stream};

/// A stream, a device for its default stream, or a pointer to either, such as an `Arc<Device>`.
#[diagnostic::on_unimplemented(message = "a kernel is launched on a `&Device` or a `&Stream`")]
pub trait AsStream {
    /// The stream that work is queued on.
    fn as_stream(&self) -> &Stream;
}

impl AsStream for Stream {
    #[inline]
    fn as_stream(&self) -> &Stream {
        self
    }
}

impl AsStream for Device {
    #[inline]
    fn as_stream(&self) -> &Stream {
        self.stream()
    }
}

#[diagnostic::do_not_recommend]
impl<P: Deref<Target: AsStream>> AsStream for P {
    #[inline]
    fn as_stream(&self) -> &Stream {
        P::Target::as_stream(self)
    }
}
