//! The threads that help with launches, shared by the whole process.
//!
//! A launch never depends on them: its caller works on it too, and helpers join only if they are
//! free. So a kernel that waits for another launch cannot starve it.

use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, LazyLock};
use std::thread;

use parking_lot::{Condvar, Mutex};

struct Pool {
    offers: Mutex<Vec<Offer>>,
    posted: Condvar,
}

struct Offer {
    /// Really borrowed only until `share` returns.
    work: &'static (dyn Fn() + Sync),
    places: usize,
    participants: Arc<Participants>,
}

/// The helpers inside one piece of work.
#[derive(Default)]
struct Participants {
    state: Mutex<ParticipantsState>,
    left: Condvar,
}

#[derive(Default)]
struct ParticipantsState {
    working: usize,
    panic: Option<Box<dyn std::any::Any + Send>>,
}

static POOL: Pool = Pool {
    offers: Mutex::new(Vec::new()),
    posted: Condvar::new(),
};

/// How many helpers there are. They start at first use, and stay for the life of the process.
static HELPERS: LazyLock<usize> = LazyLock::new(|| {
    let spawn = |index| {
        thread::Builder::new()
            .name(format!("anywarp-{index}"))
            .spawn(help)
            .ok()
    };
    (1..cores()).filter_map(spawn).count()
});

pub(super) fn cores() -> usize {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs `work` on this thread, and at the same time on up to `helpers` others.
pub(super) fn share(helpers: usize, work: &(dyn Fn() + Sync)) {
    if helpers == 0 || *HELPERS == 0 {
        return work();
    }
    let participants = Arc::new(Participants::default());
    let places = helpers.min(*HELPERS);
    // SAFETY: helpers take `work` only from the offer, and become participants under the same lock.
    // Below, even after a panic, the offer is withdrawn and every participant has left before the
    // borrow ends.
    let erased =
        unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    POOL.offers.lock().push(Offer {
        work: erased,
        places,
        participants: participants.clone(),
    });
    for _ in 0..places {
        POOL.posted.notify_one();
    }
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    POOL.offers
        .lock()
        .retain(|offer| !Arc::ptr_eq(&offer.participants, &participants));
    let mut state = participants.state.lock();
    participants
        .left
        .wait_while(&mut state, |state| state.working > 0);
    if let Some(payload) = outcome.err().or(state.panic.take()) {
        panic::resume_unwind(payload);
    }
}

fn help() {
    loop {
        let mut offers = POOL.offers.lock();
        let Some(offer) = offers.iter_mut().find(|offer| offer.places > 0) else {
            POOL.posted.wait(&mut offers);
            continue;
        };
        offer.places -= 1;
        offer.participants.state.lock().working += 1;
        let work = offer.work;
        let participants = offer.participants.clone();
        drop(offers);
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        let mut state = participants.state.lock();
        state.working -= 1;
        state.panic = outcome.err().or(state.panic.take());
        participants.left.notify_one();
    }
}
