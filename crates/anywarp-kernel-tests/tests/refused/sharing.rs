use anywarp::prelude::*;

#[path = "sharing/helpers.rs"]
mod helpers;

use helpers::*;

#[gpu_kernel(block_size = 32, blocks = 1)]
fn unmarked_function(y: &mut [u32]) {
    y[0] = unmarked();
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn unmarked_impl(y: &mut [u32]) {
    y[0] = Counter(1).next();
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn host_method(y: &mut [u32]) {
    y[0] = Counter(1).digits();
}

#[gpu_kernel(block_size = 20, blocks = 1)]
fn error_of_this_instance(y: &mut [u32]) {
    y[0] = warp_sum(1);
}

macro_rules! hide {
    () => {
        const LIMIT: u32 = 2;
    };
}

hide!();

// The files say that this is the glob's constant, and rustc knows better.
#[gpu_kernel(block_size = 32, blocks = 1)]
fn hidden_by_a_macro(y: &mut [u32]) {
    y[0] = LIMIT;
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn hidden_by_hygiene(y: &mut [u32]) {
    let warp_sum = |x: u32| x;
    y[0] = summed!(warp_sum(1));
}

#[gpu_kernel(block_size = 32, blocks = 1)]
fn shadowed_capture(y: &mut [u32]) {
    let step = 1;
    macro_rules! advance {
        ($x:expr) => {
            $x + step
        };
    }
    let step = 2;
    y[0] = advance!(step);
}

macro_rules! make {
    ($name:ident) => {
        #[gpu]
        fn $name() {}
    };
}

make!(made);

#[gpu(inline)]
fn with_options() {}

fn main() {}
