//! Awaiting events and downloads, on any executor. `waking.rs` has the thread that wakes the tasks.

use std::future::{Future, IntoFuture};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytemuck::Pod;

use super::waking::Signal;
use super::{Event, Stream};
use crate::memory::{HostRead, Staging, room_for};
use crate::{Result, Slice, Uses};

/// The future of an [`Event`], which gives what [`Event::synchronize`] would.
#[derive(Debug)]
#[must_use = "a future does nothing unless it is awaited"]
pub struct EventFuture {
    event: Event,
    /// `None` until a poll has found the event not reached.
    signal: Option<Arc<Signal>>,
}

impl IntoFuture for Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        EventFuture {
            event: self,
            signal: None,
        }
    }
}

impl IntoFuture for &Event {
    type Output = Result<()>;
    type IntoFuture = EventFuture;

    fn into_future(self) -> EventFuture {
        self.clone().into_future()
    }
}

impl Future for EventFuture {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { event, signal } = &mut *self;
        let signal = match signal {
            Some(signal) => signal,
            None if event.is_reached()? => return Poll::Ready(Ok(())),
            None => signal.insert(Signal::after(event)?),
        };
        // The wait returns at once, with the outcome.
        signal.poll(context.waker()).map(|()| event.synchronize())
    }
}

impl Drop for EventFuture {
    /// Lets go of the task and of the event, which the signal would keep alive until that is reached.
    fn drop(&mut self) {
        drop(self.signal.as_deref().and_then(Signal::finish));
    }
}

impl Stream {
    /// Like [`Stream::download`], but does not block. It queues the copy now, and the future gives
    /// the elements.
    ///
    /// The copy goes through pinned memory that the runtime owns, so dropping the future neither
    /// waits nor leaves the device writing to the program's memory.
    pub fn download_async<'a, T: Pod, S: Into<Slice<'a, T>>>(
        &self,
        from: S,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, T, S> {
        let started = self.start_download(from.into().cast());
        async move { started?.finish().await }
    }

    fn start_download<'a>(&self, from: Slice<'a, u8>) -> Result<Download<'a>> {
        self.require_running("the host cannot wait for a download that is being captured")?;
        let read = HostRead::begin(from.allocation, from.access(false));
        let bytes = from.len();
        // SAFETY: `from` is listed, and the staging memory is kept until the copy has finished.
        let staging = Staging::fill(self, bytes, |to| unsafe {
            self.copy_bytes(Uses::new().downloads(from), from.address(), to, bytes)
        })?;
        Ok(Download {
            stream: self.clone(),
            end: self.record()?,
            read,
            staging,
            bytes,
        })
    }
}

/// A download whose copy has been queued.
struct Download<'a> {
    stream: Stream,
    end: Event,
    read: HostRead<'a>,
    staging: Staging,
    bytes: usize,
}

impl Download<'_> {
    async fn finish<T: Pod>(mut self) -> Result<Vec<T>> {
        // The read reports the kernels' failures, by the rules of a download and not of an event.
        let stamp = self.end.stamp.clone();
        self.end.forget_failures();
        self.end.await?;
        self.read.check_download(&self.stream, &stamp)?;

        let len = self.bytes / size_of::<T>();
        let mut elements = room_for::<T>(len)?;
        // SAFETY: the copy has filled the staging memory, the vector has room, and `T` takes any bytes.
        unsafe {
            let to = elements.as_mut_ptr().cast::<u8>();
            to.copy_from_nonoverlapping(self.staging.address() as *const u8, self.bytes);
            elements.set_len(len);
        }
        Ok(elements)
    }
}
