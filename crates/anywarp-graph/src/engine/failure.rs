//! The failures that the program has yet to be given.
//!
//! A failure *poisons* the data that its task writes, and through them the data of every task that reads
//! those. Tasks that read poisoned data are skipped, and all others run. A fault is different, since
//! the device then runs nothing more. It stands for every failure after it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_runtime::raw::InputKernels;

use super::journal::Position;
use crate::error::{Cause, Error};

/// The most failures that are kept for a program that does not ask for them.
const MAX_UNREPORTED: usize = 1024;

/// The failure that some data's contents come from.
pub(super) type Poison = Arc<Error>;

#[derive(Default)]
pub(crate) struct Failures {
    /// In the order of their tasks, after any fault.
    unreported: Vec<Unreported>,
    fault: Option<Poison>,
    /// Whether there has been a failure. It can be read without locking the engine.
    has_failed: Arc<AtomicBool>,
}

struct Unreported {
    position: Position,
    error: Error,
    /// A copy of the error, which stays with the data.
    poison: Poison,
    origin: Origin,
}

/// Who else knows of a failure.
pub(super) enum Origin {
    /// Nobody: the flow saw it on the host.
    Host,
    /// The runtime's waits, since it is the panic of a task's kernel.
    Kernel,
    /// Likewise, for a kernel that wrote one of the flow's inputs.
    Input(Box<InputKernels>),
}

impl Failures {
    /// A flag that is set once there has been a failure.
    pub(crate) fn flag(&self) -> Arc<AtomicBool> {
        Arc::clone(&self.has_failed)
    }

    pub(crate) fn first(&self) -> Option<&Error> {
        self.unreported.first().map(|failure| &failure.error)
    }

    pub(super) fn fault(&self) -> Option<&Poison> {
        self.fault.as_ref()
    }

    /// Adds the failure of the task that has, or would have had, this position.
    pub(super) fn add(&mut self, position: Position, error: Error, origin: Origin) -> Poison {
        let poison = Arc::new(error.duplicate());
        let index = self.unreported.partition_point(|f| f.position <= position);
        let failure = Unreported {
            position,
            error,
            poison: Arc::clone(&poison),
            origin,
        };
        self.unreported.insert(index, failure);
        self.unreported.truncate(MAX_UNREPORTED);
        self.has_failed.store(true, Ordering::Release);
        poison
    }

    /// It goes before the milder failures, which would not explain why the other tasks stopped.
    pub(super) fn add_fault(&mut self, error: Error) {
        self.fault = Some(self.add(0, error, Origin::Host));
    }

    /// The error for a program that has asked about poisoned data. Only the first to ask gets the
    /// original.
    pub(super) fn take(&mut self, poison: &Poison) -> Error {
        let is_it = |failure: &Unreported| Arc::ptr_eq(&failure.poison, poison);
        match self.unreported.iter().position(is_it) {
            Some(index) => self.unreported.remove(index).into_error(),
            None => poison.duplicate(),
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Error> {
        let all = self.unreported.drain(..);
        all.map(Unreported::into_error).collect()
    }

    /// The message of the first panic of a task's kernel that the program has not been given.
    pub(super) fn unreported_panic(&self) -> Option<&str> {
        let mut all = self.unreported.iter();
        all.find_map(|failure| match (&failure.origin, &*failure.error.cause) {
            (Origin::Kernel, Cause::Device(anywarp_runtime::Error::Kernel(message))) => {
                Some(message.as_str())
            }
            _ => None,
        })
    }
}

impl Unreported {
    fn into_error(self) -> Error {
        if let Origin::Input(kernels) = self.origin {
            kernels.acknowledge();
        }
        self.error
    }
}
