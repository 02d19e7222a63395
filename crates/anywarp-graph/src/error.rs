//! What comes back from a flow that has failed.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Any error that a task's closure returns.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) type Result<T, E = Cause> = std::result::Result<T, E>;

/// A failure in a flow.
#[derive(Debug, thiserror::Error)]
#[error("{}{cause}", task.as_ref().map(|task| format!("task {task:?} failed: ")).unwrap_or_default())]
pub struct Error {
    /// The task that failed. A fault has none, unless the flow was [`stepwise`](crate::Options::stepwise).
    pub task: Option<String>,
    /// Why.
    pub cause: Box<Cause>,
}

/// Why a task, or a flow, failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// An allocation, a copy, a launch or a kernel failed.
    #[error(transparent)]
    Device(#[from] anywarp_runtime::Error),

    /// The task's closure returned this.
    #[error(transparent)]
    Returned(BoxError),

    /// The task's closure panicked with this message.
    #[error("it panicked: {0}")]
    Panicked(String),

    /// The task reads the data of this name, which has no contents yet.
    #[error("it reads {0:?}, which nothing has written")]
    Unwritten(String),

    /// The task reads data that a failed task should have written. A program is given that task's
    /// failure, and never this.
    #[error("it depends on a task that failed")]
    Skipped,

    /// The flow was used in a way that it does not allow.
    #[error("{0}")]
    Misuse(&'static str),
}

impl Error {
    pub(crate) fn new(task: Option<&str>, cause: Cause) -> Self {
        Self {
            task: task.map(str::to_owned),
            cause: Box::new(cause),
        }
    }

    /// A copy with the same text. Of an error that cannot be cloned, it has only that text.
    pub(crate) fn duplicate(&self) -> Self {
        use anywarp_runtime::Error::{Kernel, Library};
        let cause = match &*self.cause {
            Cause::Device(Kernel(message)) => Cause::Device(Kernel(message.clone())),
            Cause::Device(other) => Cause::Device(Library(other.to_string().into())),
            Cause::Returned(error) => Cause::Returned(error.to_string().into()),
            Cause::Panicked(message) => Cause::Panicked(message.clone()),
            Cause::Unwritten(name) => Cause::Unwritten(name.clone()),
            Cause::Skipped => Cause::Skipped,
            Cause::Misuse(rule) => Cause::Misuse(rule),
        };
        Self::new(self.task.as_deref(), cause)
    }
}

impl Cause {
    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        let literal = payload.downcast_ref::<&str>().copied();
        let message = literal.or_else(|| Some(payload.downcast_ref::<String>()?));
        let message = message.unwrap_or("with no message").to_owned();
        // Even dropping it may panic, and the task has yet to be closed.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
        Self::Panicked(message)
    }
}

impl From<anywarp_runtime::Error> for Error {
    fn from(error: anywarp_runtime::Error) -> Self {
        Cause::from(error).into()
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self::new(None, cause)
    }
}

impl From<Error> for anywarp_runtime::Error {
    fn from(error: Error) -> Self {
        Self::Library(Box::new(error))
    }
}
