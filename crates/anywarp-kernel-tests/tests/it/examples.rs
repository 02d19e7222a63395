//! Each example checks its own answer.

#![allow(dead_code, unreachable_pub)]

#[path = "../../../anywarp/examples/histogram.rs"]
mod histogram;

#[path = "../../../anywarp/examples/reduction.rs"]
mod reduction;

#[path = "../../../anywarp/examples/saxpy.rs"]
mod saxpy;

#[path = "../../../anywarp/examples/transpose.rs"]
mod transpose;

#[path = "../../../anywarp/examples/wgmma.rs"]
mod wgmma;

#[anywarp::test]
fn those_bound_by_memory_are_right(device: anywarp::Device) -> anywarp::Result<()> {
    let demos = [
        saxpy::demo,
        reduction::demo,
        histogram::demo,
        transpose::demo,
    ];
    demos.into_iter().try_for_each(|demo| demo(device.clone()))
}

#[anywarp::test]
fn the_one_for_hopper_is_right(device: anywarp::Device) -> anywarp::Result<()> {
    wgmma::demo(device)
}
