//! Ways to stress a program, on either kind of device.
//!
//! Each takes a test's device, and runs the program on a twin of it: the same context, reached
//! through a [`DriverProxy`]. The program asserts its own results. The harness panics if it leaves
//! a driver object behind, or releases one twice.

pub mod foreign;
mod growth;
mod proxy;

use std::any::Any;
use std::fmt::Debug;

use anywarp_runtime::Device;

pub use self::growth::{StressSteps, stays_flat};
pub use self::proxy::{DriverProxy, ObjectKind};

/// Runs `program` once for each driver call that it makes, with that call refused, and gives the
/// number of calls. A run may fail. If it does, the next on the same device must succeed.
pub fn refuse_each_call<E: Debug>(
    device: &Device,
    mut program: impl FnMut(&Device) -> Result<(), E>,
) -> usize {
    let proxy = DriverProxy::new(device);
    for calls in 0.. {
        proxy.refuse_after(Some(calls));
        let twin = proxy.open(device);
        let outcome = twin.as_ref().map(&mut program);
        let refused = proxy.refuse_after(None);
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
        proxy.assert_released(&when);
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
    let proxy = DriverProxy::new(device);
    for order in 0..(1..=N).product() {
        let mut handles = Vec::from(start(&proxy.open(device).unwrap()).unwrap());
        // The digits of the order, in a base that falls from N to 1, pick from what is left.
        let mut digits: usize = order;
        for left in (1..=N).rev() {
            drop(handles.remove(digits % left));
            digits /= left;
        }
        proxy.assert_released(&format!("in order {order}"));
        device.synchronize_context().unwrap();
    }
}
