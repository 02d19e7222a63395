//! The interpreter.
//!
//! A [`Block`] runs each instruction once for a whole *group*: all of its threads that are at the
//! same place. A register that is the same in every thread, or linear in the thread's index, is
//! kept as that formula, so most address arithmetic is scalar and most loads are one bounds check
//! and a copy. Anything else is a row of lanes, worked on with vector instructions.
//!
//! | Modules | Job |
//! |---|---|
//! | `link`, `alu`, `compute` | turn the IR's operations into code, once for each module |
//! | `grid`, `gang`, `cluster`, `worker`, `pool` | spread a launch's blocks over host threads |
//! | `block`, `groups`, `schedule`, `interpret` | pick a block's next group, and run it |
//! | `registers`, `row`, `affine`, `shape`, `mask` | hold values and sets of lanes |
//! | `direct`, `forward`, `access`, `segment`, `batch`, `transfer`, `gather`, `pack`, `partial_word` | check and make loads and stores |
//! | `atomic`, `barrier`, `bulk`, `collective`, `matrix`, `texture`, `warpgroup`, `call`, `builtin`, `special` | run the other instructions |
//! | `progress`, `watchdog`, `deadlock` | tell waiting from working, and report a deadlock |
//! | `abandon` | lets a kernel that has panicked wind down |
//! | `observer`, `canonical` | tell the checker what happens |

mod abandon;
mod access;
mod affine;
mod alu;
mod atomic;
mod bad_access;
mod barrier;
mod batch;
mod block;
mod builtin;
mod bulk;
mod call;
mod canonical;
mod cluster;
mod collective;
mod compute;
mod deadlock;
mod direct;
mod forward;
mod frame;
mod gang;
mod gather;
mod grid;
mod groups;
mod hint;
mod interpret;
mod link;
mod mask;
mod matrix;
mod observer;
mod pack;
mod partial_word;
mod pool;
mod printf;
mod progress;
mod registers;
mod row;
mod schedule;
mod segment;
mod shape;
mod special;
mod standstill;
mod survive;
mod texture;
mod transfer;
mod warpgroup;
mod watchdog;
mod worker;

pub(crate) use crate::simd::{Simd, prefetch, prefetch_to_write};
pub(crate) use abandon::{ABANDON_EVENT, Abandoned};
pub(crate) use alu::link_alu;
pub(crate) use alu::mbarrier::BarrierState;
pub(crate) use batch::{Batch, Intent, Pattern, Scatter};
pub(crate) use block::{Block, ExecResult};
pub(crate) use bulk::BulkCopy;
pub(crate) use collective::shuffle_source;
pub(crate) use compute::Compute;
pub(crate) use grid::Grid;
pub(crate) use link::{Executable, Operands};
pub(crate) use mask::{Bits, Mask, WARP};
pub(crate) use matrix::run_matrix;
pub(crate) use observer::{BlockObserver, Event, LaunchObserver};
pub(crate) use registers::{Register, Registers};
pub(crate) use segment::Segment;
pub(crate) use shape::Shape;
pub(crate) use texture::TextureStep;
pub(crate) use warpgroup::{OperandRead, PIECE_BYTES, piece_of, warps_of};
pub(crate) use worker::run;
