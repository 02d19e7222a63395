//! The checker: finds the faults that would not stop a kernel.
//!
//! The interpreter itself finds bad addresses, deadlock and wrong warp masks. For the rest, each
//! resident block tells an [`Observer`] what its threads do, and a launch's observers share a
//! [`Checker`]. A block without an observer pays a single test per event.
//!
//! | module | job |
//! |---|---|
//! | `survey` | what can be known before a kernel runs |
//! | `order`, `clock` | which accesses happen before which, under the PTX memory model |
//! | `staging` | one more order, which CUB relies on |
//! | `race`, `stamp` | who has touched each byte |
//! | `copies` | asynchronous copies in flight |
//! | `barrier` | a block that splits over different `__syncthreads` |
//! | `undefined`, `written` | uses of memory that nothing wrote |
//! | `footprint`, `draft` | the bytes that a launch touches, for the driver |
//! | `findings` | folds and orders the reports |

mod barrier;
mod bitmap;
mod checker;
mod clock;
mod copies;
mod draft;
mod findings;
mod footprint;
mod observer;
mod order;
mod race;
mod sparse;
mod spread;
mod staging;
mod stamp;
mod survey;
mod undefined;
mod written;

pub(crate) use bitmap::Bitmap;
pub(crate) use checker::Checker;
pub use footprint::{Footprint, InstructionId, Touched};
pub(crate) use observer::Observer;
pub(crate) use survey::{Role, Survey};

use crate::exec::{Batch, Intent, Mask};
use crate::ir::{Access, Barrier, Collective, Copies, Scope};

/// Something that a block's threads do which orders memory or touches it.
pub(crate) enum Event<'a> {
    Start,
    /// The active lanes are about to run the current instruction. Sent only if the observer
    /// [follows values](Observer::follows_values).
    Execute,
    /// The batch's lanes are about to access memory, which is in bounds.
    Access {
        access: &'a Access,
        intent: Intent,
        batch: &'a Batch,
        /// What a write stores: `access.size` bytes at each lane's index.
        data: &'a [u8],
    },
    /// The last `Access`, which was not weak, has taken effect.
    Accessed,
    /// The active lanes run a fence.
    Fence {
        scope: Scope,
    },
    /// The active lanes group their asynchronous copies, or wait for them.
    Copies(Copies),
    /// Lanes reach a barrier, at the current instruction.
    Arrive {
        id: usize,
        barrier: Barrier,
        lanes: &'a Mask,
        whole_block: bool,
    },
    /// A barrier opens. `released` leaves out lanes that only arrived and did not wait.
    Pass {
        id: usize,
        arrived: &'a Mask,
        released: &'a Mask,
    },
    /// In each warp, these lanes complete an operation together. Its mask was `named`.
    Meet {
        operation: Collective,
        lanes: &'a Mask,
        named: u32,
    },
}
