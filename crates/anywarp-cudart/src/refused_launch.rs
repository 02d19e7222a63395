//! Reports a `<<<>>>` that was refused, if the program never asks for its error.
//!
//! Such a launch returns nothing, so its kernel goes unrun and unchecked while a test passes.

use std::process;

use parking_lot::Mutex;

struct RefusedLaunch {
    message: String,
    /// The process that made it. A forked child inherits this record, and must not report it too.
    process: u32,
}

/// The first refused launch since the program last read an error.
static UNREAD: Mutex<Option<RefusedLaunch>> = Mutex::new(None);

pub(crate) fn record(describe: impl FnOnce() -> String) {
    UNREAD.lock().get_or_insert_with(|| RefusedLaunch {
        message: describe(),
        process: process::id(),
    });
}

/// The program has read an error, and it may be this one.
pub(crate) fn forget() {
    *UNREAD.lock() = None;
}

/// Reports what is still unread.
pub(crate) fn report() {
    const KIND: &str = "refused-launch";
    let unread = UNREAD.lock().take();
    let Some(RefusedLaunch { message, .. }) = unread.filter(|it| it.process == process::id())
    else {
        return;
    };
    crate::report(KIND, &message);
}
