//! The checker: finds the faults that would not stop a kernel.
//!
//! The interpreter itself finds bad addresses, deadlock and wrong warp masks. For the rest, each
//! resident block tells an [`Observer`](observer::Observer) what its threads do, and a launch's observers share a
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
