//! Whether a kernel can talk to the host while it runs, judged from its instructions.

use crate::Module;
use crate::ir::{MemoryOrder, Op, Scope};
use crate::types::Space;

/// How a kernel may deal with the host through flags in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostContact {
    /// It may not end until something else has written to memory.
    pub may_wait: bool,
    /// Its atomic and volatile accesses may be meant for the host: some have the system's scope,
    /// or it [`releases`](Self::releases).
    pub has_flags: bool,
    /// It has a fence or a release that is wider than a block, so a flag can publish its writes.
    pub releases: bool,
    /// It has a fence of the system's scope, after which programs also raise flags by plain stores.
    pub has_system_fence: bool,
}

impl HostContact {
    /// That of a single store which releases to the whole system.
    pub const RELEASED_FLAG: Self = Self {
        may_wait: false,
        has_flags: true,
        releases: true,
        has_system_fence: false,
    };
}

impl Module {
    /// How the kernel with this index may deal with the host.
    ///
    /// # Panics
    ///
    /// If there is no such kernel.
    pub fn host_contact(&self, kernel: usize) -> HostContact {
        let program = self.program();
        let functions = program.kernels[kernel].reached.iter();
        let mut contact = HostContact::default();
        for instruction in functions.flat_map(|&id| &program.function(id).code) {
            match &instruction.op {
                Op::Sleep => contact.may_wait = true,
                &Op::Fence(scope) => {
                    contact.may_wait = true;
                    contact.releases |= scope >= Scope::Device;
                    contact.has_system_fence |= scope == Scope::System;
                }
                op @ (Op::Load(access) | Op::Store(access) | Op::Atomic(access, _))
                    if access.order != MemoryOrder::Weak
                        && matches!(access.space, Space::Global | Space::Generic) =>
                {
                    let is_release = matches!(
                        access.order,
                        MemoryOrder::Release | MemoryOrder::AcquireRelease
                    );
                    contact.may_wait |= !matches!(op, Op::Store(_)) && !instruction.dst.is_empty();
                    contact.has_flags |= access.scope == Scope::System;
                    contact.releases |= is_release && access.scope >= Scope::Device;
                }
                _ => {}
            }
        }
        contact.has_flags |= contact.releases;
        contact
    }
}
