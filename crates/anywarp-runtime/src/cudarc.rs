//! Working on [cudarc](https://docs.rs/cudarc)'s streams and slices.
//!
//! cudarc orders its work with an event for each slice, and the runtime with a record for each buffer.
//! Neither sees the other's. So cudarc's memory is borrowed for the length of a closure, and the
//! two orders are joined on one stream at each end of it:
//!
//! 1. cudarc makes its stream wait for the slices' earlier work.
//! 2. The runtime notes that stream as each slice's last user, so its other streams wait for it.
//! 3. The closure queues work, on any streams.
//! 4. The first stream waits for all of that work, and cudarc records the slices' events after it.
//!
//! A per-thread stream has the same handle on every thread, and a closure could send its [`Stream`]
//! to another. So the closure is given a stream of the bridge's own in its place, and events join
//! the two at steps 2 and 4.

use std::ops::Range;
use std::sync::Arc;

use ::cudarc::driver::{
    CudaContext, CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DevicePtrMut, SyncOnDrop,
};

use crate::raw::SliceExt;
use crate::{Buffer, Device, Element, Error, Result, Slice, SliceMut, Stream, Uses};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

impl Device {
    /// The device of a cudarc context. Both then work in that one context.
    pub fn from_cudarc(context: &Arc<CudaContext>) -> Result<Self> {
        // SAFETY: cudarc's contexts come from the system's driver, and the clone keeps this one.
        unsafe { Self::borrow_context(context.cu_ctx().cast(), Arc::clone(context)) }
    }
}

/// Runs anywarp's work in the order of a cudarc stream, on cudarc's memory.
///
/// Keep it for as long as the stream, since the kernels that it has loaded are unloaded with it.
#[derive(Debug)]
pub struct Bridge {
    theirs: Arc<CudaStream>,
    ours: Stream,
}

impl Bridge {
    /// A bridge to any stream of cudarc's, also the default one or the per-thread one.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let device = Device::from_cudarc(stream.context())?;
        let ours = match is_per_thread(stream) {
            true => device.new_stream()?,
            // SAFETY: it is not the per-thread stream.
            false => unsafe { borrow(&device, stream) },
        };
        Ok(Self {
            theirs: Arc::clone(stream),
            ours,
        })
    }

    /// The stream that [`Bridge::run`] gives its closure. Waiting for it gives a kernel's panic.
    pub fn stream(&self) -> &Stream {
        &self.ours
    }

    /// Calls `work` with some of cudarc's memory as slices, with no copy and no wait by the host.
    ///
    /// `operands` is a reference to a `CudaSlice` or to a view of one, or a tuple of such. A mutable
    /// reference gives a [`SliceMut`]. All must be from the stream's own `CudaContext`.
    /// What `work` queues, on any stream, follows cudarc's earlier work on that memory, and comes
    /// before its later work.
    ///
    /// cudarc's waits cannot report a kernel's panic. So this returns the error of an earlier run
    /// that has since failed, in place of calling `work`.
    pub fn run<O: Operands, R, E: From<Error>>(
        &self,
        operands: O,
        work: impl for<'s> FnOnce(&'s Stream, O::Slices<'s>) -> Result<R, E>,
    ) -> Result<R, E> {
        self.ours.check_so_far()?;
        let mut borrows = Borrows {
            bridge: self,
            buffers: Vec::new(),
            events: Vec::new(),
            is_open: false,
        };
        operands.lend(&mut borrows)?;
        borrows.open()?;
        let mut rest = Lent(borrows.buffers.iter());
        let outcome = work(&self.ours, O::slices(&mut rest))?;
        borrows.close()?;
        Ok(outcome)
    }

    /// Gives `join` the calling thread's own stream, if the bridge's stands in for that.
    fn with_thread_stream(&self, join: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        if !is_per_thread(&self.theirs) {
            return Ok(());
        }
        // SAFETY: the stream is dropped here, and is given no buffer.
        join(&unsafe { borrow(&self.ours.device(), &self.theirs) })
    }
}

fn is_per_thread(stream: &CudaStream) -> bool {
    stream.cu_stream().addr() == PER_THREAD
}

/// # Safety
///
/// `stream` must be of `device`'s context. The result for a per-thread one must stay on this thread.
unsafe fn borrow(device: &Device, stream: &Arc<CudaStream>) -> Stream {
    // SAFETY: the clone keeps the stream open. A capture of it by cudarc holds on to no memory,
    // cudarc's or ours, so a program that makes one already vouches for that.
    unsafe { Stream::borrow_raw(device, stream.cu_stream().cast(), Arc::clone(stream)) }
}

/// Makes `later` follow `earlier`. Failures do not cross, since all threads' streams look like one.
fn join(earlier: &Stream, later: &Stream) -> Result<()> {
    let mut end = earlier.record()?;
    end.forget_failures();
    later.wait(&end)
}

/// The memory of one [`Bridge::run`].
#[doc(hidden)]
pub struct Borrows<'a> {
    bridge: &'a Bridge,
    /// Each with whether it may be written.
    buffers: Vec<(Buffer<u8>, bool)>,
    /// Dropping these records cudarc's events, so that happens last.
    events: Vec<SyncOnDrop<'a>>,
    is_open: bool,
}

impl<'a> Borrows<'a> {
    /// Adds a range of the elements of some memory that will only be read.
    pub(crate) fn add<T>(
        &mut self,
        memory: &'a impl DevicePtr<T>,
        range: Range<usize>,
    ) -> Result<()> {
        assert!(range.start <= range.end && range.end <= memory.len());
        self.require_own_context(memory.stream())?;
        let (address, event) = memory.device_ptr(&self.bridge.theirs);
        let start = address + (range.start * size_of::<T>()) as u64;
        self.push(start, range.len() * size_of::<T>(), false, event);
        Ok(())
    }

    fn add_mut<T>(&mut self, memory: &'a mut impl DevicePtrMut<T>) -> Result<()> {
        self.require_own_context(memory.stream())?;
        let bytes = memory.num_bytes();
        let (address, event) = memory.device_ptr_mut(&self.bridge.theirs);
        self.push(address, bytes, true, event);
        Ok(())
    }

    fn push(&mut self, address: u64, bytes: usize, writes: bool, event: SyncOnDrop<'a>) {
        // SAFETY: this is device memory of the bridge's context, which is borrowed for `'a`. `open`
        // and `close` order all its other uses, and `close` keeps graphs from using it later.
        let buffer = unsafe { Buffer::borrow_raw(&self.bridge.ours.device(), address, bytes) };
        self.buffers.push((buffer, writes));
        self.events.push(event);
    }

    /// Two `CudaContext`s may stand for one context of the driver's. Each still decides for itself
    /// whether its slices need events, so cudarc does not order the work of one with the other's.
    fn require_own_context(&self, home: &CudaStream) -> Result<()> {
        if Arc::ptr_eq(home.context(), self.bridge.theirs.context()) {
            return Ok(());
        }
        Err(Error::WrongDevice {
            what: "the cudarc slice",
            owner: format!("another `CudaContext`, on GPU {}", home.context().ordinal()),
            user: self.bridge.ours.device().to_string(),
        })
    }

    fn open(&mut self) -> Result<()> {
        let ours = &self.bridge.ours;
        self.bridge
            .with_thread_stream(|theirs| join(theirs, ours))?;
        self.claim_all()?;
        self.is_open = true;
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.is_open = false;
        let ours = &self.bridge.ours;
        self.buffers.iter().for_each(|(buffer, _)| buffer.revoke());
        let joined = self
            .claim_all()
            .and_then(|()| self.bridge.with_thread_stream(|theirs| join(ours, theirs)));
        // cudarc may free the memory next, so the work must be over if it cannot be ordered.
        joined.inspect_err(|_| _ = ours.device().synchronize_context())
    }

    /// Makes the bridge's stream follow every use of the memory, and come before every later one.
    fn claim_all(&self) -> Result<()> {
        let mut uses = Uses::new();
        for (buffer, _) in &self.buffers {
            uses.writes(buffer);
        }
        self.bridge.ours.claim(&uses)
    }
}

impl Drop for Borrows<'_> {
    /// The closure has failed or panicked, and may have queued work first.
    fn drop(&mut self) {
        if self.is_open {
            let _ = self.close();
        }
    }
}

/// The borrowed memory that has yet to be given to the closure, in the order of the operands.
#[doc(hidden)]
pub struct Lent<'s>(std::slice::Iter<'s, (Buffer<u8>, bool)>);

impl<'s> Lent<'s> {
    pub(crate) fn slice<T: Element>(&mut self) -> Slice<'s, T> {
        let (buffer, _) = self.0.next().expect("each operand has added a buffer");
        buffer.slice(..).cast()
    }

    fn slice_mut<T: Element>(&mut self) -> SliceMut<'s, T> {
        let (buffer, writes) = self.0.next().expect("each operand has added a buffer");
        assert!(
            writes,
            "the operands are taken in the order that they were added"
        );
        // SAFETY: the memory came from a mutable borrow, and the iterator gives it out once.
        unsafe { buffer.slice(..).cast().assume_exclusive() }
    }
}

/// What [`Bridge::run`] takes: a reference to a `CudaSlice` or to a view of one, or a tuple of up to
/// eight operands.
pub trait Operands {
    /// What the closure is given in their place.
    type Slices<'s>;

    #[doc(hidden)]
    fn lend<'a>(self, borrows: &mut Borrows<'a>) -> Result<()>
    where
        Self: 'a;

    #[doc(hidden)]
    fn slices<'s>(rest: &mut Lent<'s>) -> Self::Slices<'s>;
}

macro_rules! shared_operands {
    ($($memory:ty),*) => {$(
        impl<T: Element> Operands for &$memory {
            type Slices<'s> = Slice<'s, T>;

            fn lend<'a>(self, borrows: &mut Borrows<'a>) -> Result<()> where Self: 'a {
                borrows.add(self, 0..self.len())
            }

            fn slices<'s>(rest: &mut Lent<'s>) -> Slice<'s, T> {
                rest.slice()
            }
        }
    )*};
}

shared_operands!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);

macro_rules! mutable_operands {
    ($($memory:ty),*) => {$(
        impl<T: Element> Operands for &mut $memory {
            type Slices<'s> = SliceMut<'s, T>;

            fn lend<'a>(self, borrows: &mut Borrows<'a>) -> Result<()> where Self: 'a {
                borrows.add_mut(self)
            }

            fn slices<'s>(rest: &mut Lent<'s>) -> SliceMut<'s, T> {
                rest.slice_mut()
            }
        }
    )*};
}

mutable_operands!(CudaSlice<T>, CudaViewMut<'_, T>);

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($operand:ident)*) => {
        #[allow(non_snake_case, unused_variables, clippy::unused_unit, reason = "a macro writes it")]
        impl<$($operand: Operands),*> Operands for ($($operand,)*) {
            type Slices<'s> = ($($operand::Slices<'s>,)*);

            fn lend<'a>(self, borrows: &mut Borrows<'a>) -> Result<()> where Self: 'a {
                let ($($operand,)*) = self;
                $($operand.lend(borrows)?;)*
                Ok(())
            }

            fn slices<'s>(rest: &mut Lent<'s>) -> Self::Slices<'s> {
                ($($operand::slices(rest),)*)
            }
        }
    };
}

tuples!(A B C D E F G H);
