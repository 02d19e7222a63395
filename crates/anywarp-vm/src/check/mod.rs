//! The checker finds the faults that would not stop a kernel: data races, mismatched barriers, and
//! uses of memory that nothing wrote. The interpreter itself finds bad addresses, deadlock and
//! wrong warp masks.
//!
//! # Design
//!
//! The interpreter sends each [`Event`](crate::exec::Event) of a running block to that block's
//! [`Observer`](observer::Observer). The observers of one launch share a [`Checker`], which holds
//! the state of global memory and the findings. With checks off there is no observer, and an event
//! costs one test.
//!
//! Races are found by happens-before analysis, as in FastTrack and ThreadSanitizer:
//!
//! - Each block counts *epochs*. The count advances when any of its threads synchronise.
//! - Each access is summed up in a 64-bit *shadow word*: its block, epoch, instruction, lane and
//!   kind. Here a lane's number counts through its whole block, from 0 to 1023.
//! - *Shadow memory* keeps, for each byte, the shadow words that a later access could race with.
//! - A *vector clock* says, for each thread of the grid, before which epoch its accesses are known
//!   to have happened. A release publishes a clock, and an acquire joins it to the thread's own.
//!
//! A new access races with a recorded one if one of the two writes, they are not atomic to each
//! other, and the recorded one does not happen before the new one. So the verdict does not depend
//! on which of them the interpreter ran first. Accesses are *weak* (plain) or *strong* (atomic,
//! volatile or relaxed), as in the "Memory Consistency Model" chapter of the PTX ISA.
//!
//! # Examples
//!
//! In this kernel, each thread reads the element that its neighbour wrote:
//!
//! ```text
//! tile[tid] = x;        // (1)
//! y = tile[tid ^ 1];    // (2)
//! ```
//!
//! At (1), lane 1 leaves the shadow word `{block 0, epoch 1, lane 1, write}` on `tile[1]`. At (2),
//! lane 0 reads that element and finds the word. The lanes differ, and no barrier has ended epoch
//! 1, so the write does not happen before the read. The checker reports a race between the two
//! lines.
//!
//! With `__syncthreads()` between them, the block moves to epoch 2 and sets its *floor* to 2. Every
//! access of the block with an epoch below the floor happens before all that follows, so there is
//! no race.
//!
//! Two blocks have no barrier in common, and need a release and an acquire:
//!
//! ```text
//! block 0, lane 0             block 1, lane 0
//! st         [data], 7
//! st.release [flag], 1        ld.acquire r, [flag]    // repeats until r is 1
//!                             ld         v, [data]
//! ```
//!
//! The first store leaves `{block 0, epoch 1, lane 0, write}` on `data`. The release starts epoch
//! 2, and files the clock "block 0, lane 0, before epoch 2" under the address of `flag`. The
//! acquire joins that clock to its own. The last load finds the store's shadow word, and its clock
//! covers epoch 1 of that lane, so there is no race. If the flag were stored and loaded with
//! `relaxed`, no clock would pass, and the load of `data` would be reported.
//!
//! # Modules
//!
//! | Module | Job |
//! |---|---|
//! | `survey` | Predicts, from a kernel's code, which allocations a launch may write. |
//! | `checker`, `observer` | Hold the state of a launch, and that of one block. |
//! | `access_pattern` | Describes the addresses of one instruction's lanes compactly. |
//! | `shadow_word`, `sites` | Pack an access into 64 bits. |
//! | `happens_before`, `vector_clock` | Say whether a recorded access is ordered before a new one. |
//! | `look_back` | Adds an order that CUB relies on, and that the ISA does not promise. |
//! | `benign` | Accepts the races that break only the letter of the memory model. |
//! | `race` | Holds shadow memory, and finds the races. |
//! | `copies` | Tracks asynchronous copies until their threads wait for them. |
//! | `warpgroup` | Tracks the operands and registers of `wgmma` until its wait. |
//! | `bulk` | Turns a bulk copy into accesses. |
//! | `asynchronous` | Tracks bulk copies until their waits, proxy fences, and the exits of a cluster's blocks. |
//! | `cluster` | Holds what the blocks of a cluster share. |
//! | `barrier` | Finds a block that splits between different `__syncthreads`. |
//! | `undefined`, `written` | Find uses of memory that nothing wrote. |
//! | `footprint`, `stage`, `write_cache` | Collect the bytes that a launch touches, for the driver. |
//! | `findings` | Merges and sorts the reports. |

mod access_pattern;
mod asynchronous;
mod barrier;
mod benign;
mod bitmap;
mod bulk;
mod checker;
mod cluster;
mod copies;
mod findings;
mod footprint;
mod happens_before;
mod look_back;
mod observer;
mod race;
mod shadow_word;
mod sites;
mod sparse;
mod stage;
mod survey;
mod undefined;
mod vector_clock;
mod warpgroup;
mod write_cache;
mod written;

pub(crate) use benign::LoadUses;
pub(crate) use bitmap::Bitmap;
pub(crate) use checker::Checker;
pub use footprint::{Footprint, InstructionId, Touched};
pub use stage::Stage;
