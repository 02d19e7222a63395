//! Parses, validates, executes and checks PTX on the CPU.
//!
//! A [`Module`] is parsed once. An [`Instance`] gives it variables in a [`Memory`], the table of
//! everything that kernels may reach, and runs a [`Launch`]. Device addresses are host addresses.
//!
//! ```
//! use anywarp_vm::{Instance, Launch, Memory, Module, Region, RegionKind};
//!
//! let module = Module::parse(b"
//!     .version 8.0
//!     .target sm_80
//!     .address_size 64
//!     .entry count(.param .u64 total) {
//!         .reg .u64 %total;
//!         ld.param.u64 %total, [total];
//!         red.global.add.u32 [%total], 1;
//!     }")?;
//! let memory = Memory::default();
//! let total = memory.insert(Region::zeroed(4, RegionKind::Device).unwrap())?;
//! let params = total.address().to_le_bytes();
//! Instance::new(&module, &memory)?.launch(&Launch::new(0, [10, 1, 1], [64, 1, 1], &params))?;
//! // SAFETY: the region holds four aligned bytes, and no launch is running.
//! assert_eq!(unsafe { total.as_ptr().cast::<u32>().read() }, 640);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Text flows through `syntax` (a tree that borrows the text), `lower` (validation, and one `ir`
//! function for each PTX function) and `exec` (which links the `ir` to code and interprets it).
//! `check` observes what the interpreter does.

#[cfg(not(all(target_endian = "little", target_pointer_width = "64")))]
compile_error!("kernels use the host's memory as it is, so the host must be 64-bit little-endian");

mod check;
mod error;
mod exec;
mod freed;
mod heap;
mod host_contact;
mod instance;
mod ir;
mod launch;
mod limits;
mod lower;
mod memory;
mod module;
mod num;
mod poison;
mod report;
mod simd;
mod syntax;
mod tensor_map;
mod texture;
mod types;

pub use anywarp_ptx_syntax::{PtxVersion, Target};
pub use check::{Footprint, InstructionId, Stage, Touched};
pub use error::{ParseError, ParseErrorKind};
pub use freed::FreedRanges;
pub use heap::Heap;
pub use host_contact::HostContact;
pub use instance::{Instance, OutOfMemory};
pub use ir::{ClusterBounds, KernelInfo, ParamInfo};
pub use launch::{CheckLevel, FindingFilter, Launch, LaunchError, UnknownCheckLevel};
pub use memory::{Memory, Overlap, Region};
pub use module::{KernelRefusal, Module};
pub use report::{Location, OtherAccess, Place, Report, ReportKind, SourceLocation, readable};
pub use tensor_map::TensorMap;
pub use texture::{
    AddressMode, ChannelKind, Sampler, TexelFormat, Texture, TextureLevel, TextureShape,
};
pub use types::RegionKind;
