//! Ways to stress a program, on either kind of device.
//!
//! Each takes a test's device, and runs the program on a twin of it: the same context, reached
//! through a [`Watch`]. The program asserts its own results. The harness panics if it leaves a
//! driver object behind, or releases one twice.

mod flat;
pub mod foreign;
mod watch;

use std::any::Any;
use std::fmt::Debug;

use anywarp_runtime::Device;

pub use self::flat::{Steps, stays_flat};
pub use self::watch::{Kind, Watch};

/// Runs `program` once for each driver call that it makes, with that call refused, and gives the
/// number of calls. A run may fail. If it does, the next on the same device must succeed.
pub fn refuse_each_call<E: Debug>(
    device: &Device,
    mut program: impl FnMut(&Device) -> Result<(), E>,
) -> usize {
    let watch = Watch::new(device);
    for calls in 0.. {
        watch.refuse_after(Some(calls));
        let twin = watch.open(device);
        let outcome = twin.as_ref().map(&mut program);
        let refused = watch.refuse_after(None);
        let when = format!("with call {calls} ({refused:?}) refused");
        match outcome {
            Ok(Ok(())) => {}
            failure if refused.is_none() => panic!("nothing was refused: {failure:?}"),
            Ok(Err(_)) => twin.iter().for_each(|twin| {
                program(twin).unwrap_or_else(|error| panic!("unusable {when}: {error:?}"));
            }),
            Err(_) => {}
        }
        drop(twin);
        watch.assert_released(&when);
        if refused.is_none() {
            return calls;
        }
    }
    unreachable!("a program makes finitely many calls")
}

/// Drops the handles that `start` gives in each of their `N!` orders, on a new twin each time.
/// Nothing else keeps the twin open, so a `Device` among them may be the last.
pub fn drop_in_every_order<const N: usize, E: Debug>(
    device: &Device,
    mut start: impl FnMut(&Device) -> Result<[Box<dyn Any>; N], E>,
) {
    let watch = Watch::new(device);
    for order in 0..(1..=N).product() {
        let mut handles = Vec::from(start(&watch.open(device).unwrap()).unwrap());
        // The digits of the order, in a base that falls from N to 1, pick from what is left.
        let mut digits: usize = order;
        for left in (1..=N).rev() {
            drop(handles.remove(digits % left));
            digits /= left;
        }
        watch.assert_released(&format!("in order {order}"));
        device.synchronize_context().unwrap();
    }
}
