//! The host's memory, from which every kind of allocation is made.
//!
//! | Memory | Its addresses | Its bytes |
//! |---|---|---|
//! | Device | A [`Placement`], which the host cannot touch | [`Storage`] |
//! | Pinned and managed, where the host's use is checked | A [`View`] | The view's second mapping |
//! | Any other, and any that cannot have the above | A [`Backing`] | The same |

pub(crate) mod address_space;
mod backing;
mod budget;
mod exclusive;
#[cfg_attr(not(target_os = "linux"), path = "fault_unsupported.rs")]
pub(crate) mod fault;
pub(crate) mod pages;
#[cfg_attr(not(target_os = "linux"), path = "shared_unsupported.rs")]
pub(crate) mod shared;
#[cfg(target_os = "linux")]
mod step;
mod storage;
mod view;

pub(crate) use address_space::{Placement, Zone};
pub(crate) use backing::Backing;
pub(crate) use budget::{Budget, Charge};
pub(crate) use exclusive::Exclusions;
pub(crate) use storage::Storage;
pub(crate) use view::View;

/// Whose an address is, when no live allocation holds it.
pub(crate) enum Vacancy {
    /// Not the driver's: the caller's own memory, or nothing.
    Foreign,
    /// In a gap, or reserved and not mapped.
    Unused,
    /// In the freed allocation that began at this address.
    Freed(u64),
}

pub(crate) fn vacancy(address: u64) -> Vacancy {
    match address_space::contains(address) {
        true => address_space::vacancy(address),
        false => backing::vacancy(address),
    }
}

/// An access by the host to an address of the driver's that is closed to it.
#[derive(Clone, Copy)]
pub(crate) struct HostFault {
    pub(crate) address: u64,
    /// `None` where the processor does not tell.
    pub(crate) is_write: Option<bool>,
    pub(crate) instruction: u64,
}

/// What becomes of a thread that has faulted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Crash,
    /// Its page has been opened.
    Resume,
    /// Its page has been opened, but only for one instruction.
    Step,
}

impl HostFault {
    pub(crate) fn verb(self) -> &'static str {
        match self.is_write {
            Some(true) => "writes",
            Some(false) => "reads",
            None => "touches",
        }
    }

    /// A line for a report that says which code it was.
    pub(crate) fn note(self) -> Option<String> {
        fault::locate(self.instruction).map(|place| format!("the host's instruction is at {place}"))
    }
}
