//! What a task can do, and the doing of it.

use std::ffi::c_void;
use std::sync::Arc;

use anywarp_sys::{Context, DevicePtr, Function, Status, Stream};
use anywarp_vm::{HostContact, Instance, KernelInfo};

use crate::graph::{Condition, Conditional, Plan};
use crate::launch_attributes::LaunchAttributes;
use crate::mem_op::{Action, MemOp};
use crate::memory::GraphAllocation;
use crate::routine::Routine;
use crate::tensor::CapturedOperator;
use crate::transfer::{Transfer, TransferSource};
use crate::user_object::Resource;

/// A staged copy weighs one more for each this many bytes that it holds.
const STAGED_BYTES_PER_WEIGHT: usize = 16 << 10;

#[derive(Clone)]
pub(crate) enum Work {
    Kernel(Arc<KernelLaunch>),
    Routine(Arc<Routine>),
    Operator(Arc<CapturedOperator>),
    Transfer(Transfer),
    Host(HostCall),
    Allocate(Arc<GraphAllocation>),
    Free(DevicePtr),
    MemOp(MemOp),
    /// A conditional node, with all that its bodies do.
    Conditional(Arc<Conditional<Plan>>),
    /// The part of a conditional node that reads its condition.
    TestCondition(Arc<Condition>),
    /// Starts a graph's launch, by giving its conditions their default values.
    ResetConditions(Vec<Arc<Condition>>),
    /// Ends a graph's launch, whose user objects must live until then.
    Release(#[expect(dead_code, reason = "it is only dropped")] Vec<Arc<Resource>>),
}

/// A launch whose shape has been checked and whose arguments have been copied.
#[derive(Clone)]
pub(crate) struct KernelLaunch {
    pub(crate) function: Function,
    pub(crate) context: Context,
    pub(crate) instance: Instance,
    pub(crate) index: usize,
    pub(crate) shape: LaunchShape,
    pub(crate) attributes: LaunchAttributes,
    pub(crate) params: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(crate) struct LaunchShape {
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_bytes: u32,
    pub(crate) cooperative: bool,
    pub(crate) cluster: Option<[u32; 3]>,
}

impl LaunchShape {
    /// The grid in blocks, even for a kernel whose launches count clusters.
    pub(crate) fn blocks(&self, kernel: &KernelInfo) -> [u32; 3] {
        let unit = self.cluster.filter(|_| kernel.cluster.counts_clusters);
        let unit = unit.unwrap_or([1; 3]);
        std::array::from_fn(|axis| self.grid[axis].saturating_mul(unit[axis]))
    }
}

/// A function of the caller's, with the address that is its argument.
#[derive(Clone, Copy)]
pub(crate) enum HostCall {
    /// Skipped once the context has failed.
    Function(unsafe extern "C" fn(*mut c_void), u64),
    /// Always called, with the stream's handle as the caller gave it.
    Callback(
        unsafe extern "C" fn(Stream, Status, *mut c_void),
        Stream,
        u64,
    ),
}

impl KernelLaunch {
    pub(crate) fn info(&self) -> &KernelInfo {
        &self.instance.module().kernels()[self.index]
    }

    pub(crate) fn name(&self) -> &str {
        &self.info().name
    }

    pub(crate) fn host_contact(&self) -> HostContact {
        self.instance.module().host_contact(self.index)
    }

    /// The parts of its arguments that may be pointers.
    pub(crate) fn words(&self) -> impl Iterator<Item = u64> {
        let (words, _) = self.params.as_chunks();
        words.iter().copied().map(u64::from_le_bytes)
    }
}

impl Work {
    pub(crate) fn noun(&self) -> &'static str {
        match self {
            Self::Kernel(_) | Self::Routine(_) | Self::Operator(_) => "kernel",
            Self::Transfer(Transfer {
                src: TransferSource::Pattern { .. },
                ..
            }) => "memset",
            Self::Transfer(transfer) if transfer.is_from_pageable() => "copy from pageable memory",
            Self::Transfer(_) => "copy",
            Self::Host(_) => "host function",
            Self::Allocate(_) => "allocation",
            Self::Free(_) => "free",
            Self::MemOp(operation) if operation.action == Action::Write => "write of a value",
            Self::MemOp(_) => "wait for a value",
            Self::Conditional(_) | Self::TestCondition(_) => "conditional node",
            Self::ResetConditions(_) | Self::Release(_) => "graph's launch",
        }
    }

    pub(crate) fn is_launch(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Routine(_))
    }

    pub(crate) fn kernel(&self) -> Option<Arc<KernelLaunch>> {
        match self {
            Self::Kernel(kernel) => Some(Arc::clone(kernel)),
            _ => None,
        }
    }

    /// The name of a kernel, or of the library call that stands in for one.
    pub(crate) fn kernel_name(&self) -> Option<&str> {
        match self {
            Self::Kernel(kernel) => Some(kernel.name()),
            Self::Routine(routine) => Some(&routine.name),
            Self::Operator(operator) => Some(&operator.name),
            _ => None,
        }
    }

    /// Its share of a queue's backlog, which bounds the memory that waiting tasks hold.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Transfer(Transfer {
                src: TransferSource::Staged(bytes),
                ..
            }) => 1 + bytes.len() / STAGED_BYTES_PER_WEIGHT,
            _ => 1,
        }
    }
}
