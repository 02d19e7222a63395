//! The host's memory, from which every kind of allocation is made.

mod backing;
mod budget;
mod exclusive;
pub(crate) mod pages;
#[cfg_attr(not(target_os = "linux"), path = "shared_unsupported.rs")]
pub(crate) mod shared;

pub(crate) use backing::{Backing, Vacancy, vacancy};
pub(crate) use budget::{Budget, Charge};
pub(crate) use exclusive::Exclusions;
