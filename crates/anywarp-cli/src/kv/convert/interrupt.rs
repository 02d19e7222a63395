//! Holds back the signals that would end a conversion, until it has cleared up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{io, mem, ptr};

use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ, c_int};
use signal_hook::{flag, low_level};

pub(super) struct Interrupts {
    /// The signal that came, or 0.
    caught: Arc<AtomicUsize>,
}

impl Interrupts {
    /// Starts to hold back the first Ctrl-C, `kill` or hang-up. A second one is fatal at once.
    pub(super) fn watch() -> io::Result<Self> {
        let caught = Arc::default();
        let is_second = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            if !is_ignored(signal) {
                flag::register_conditional_default(signal, Arc::clone(&is_second))?;
                flag::register(signal, Arc::clone(&is_second))?;
                flag::register_usize(signal, Arc::clone(&caught), signal as usize)?;
            }
        }
        // With any handler, passing `ulimit -f` is an error from the write.
        flag::register(SIGXFSZ, Arc::default())?;
        Ok(Self { caught })
    }

    pub(super) fn was_signalled(&self) -> bool {
        self.caught.load(Ordering::Relaxed) != 0
    }

    /// Ends the process by the signal, if one came. A shell stops its loop only if the command was
    /// killed by the signal, and not if it merely exited.
    pub(super) fn reraise(self) -> io::Result<()> {
        match self.caught.load(Ordering::Relaxed) {
            0 => Ok(()),
            signal => low_level::emulate_default_handler(signal as c_int),
        }
    }
}

/// Whether this process was started with the signal ignored, as by `nohup`.
fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}
