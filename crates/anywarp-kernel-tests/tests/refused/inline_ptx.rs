use anywarp::prelude::*;

#[gpu_kernel(block_size = 1, blocks = 1)]
fn without_unsafe() {
    ptx_asm!("membar.gl;");
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn writes_a_shared_slice(x: &[u32]) {
    unsafe { ptx_asm!("mov.u32 {}, 1;", out(reg) x[0]) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn reference_in_a_register(x: &[u32]) {
    unsafe { ptx_asm!("prefetch.global.L2 [{}];", in(reg) &x[0]) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn wrong_memory(x: &mut [u32]) {
    unsafe { ptx_asm!("st.shared.u32 [{}], 1;", in(shared) &mut x[0]) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn constant_that_varies(n: u32) {
    unsafe { ptx_asm!("nanosleep.u32 {};", const n) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn no_semicolon() {
    unsafe { ptx_asm!("membar.gl") };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn unknown_name(x: &mut [u64]) {
    unsafe { ptx_asm!("mov.b64 {}, {1, 2};", out(reg) x[0]) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn hides_a_register(x: &mut [u32]) {
    unsafe { ptx_asm!(".reg .u32 %r1;", "mov.u32 {}, %r1;", out(reg) x[0]) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn pure_with_no_output() {
    unsafe { ptx_asm!("membar.gl;", options(pure)) };
}

#[gpu_kernel(block_size = 1, blocks = 1)]
fn constraint_of_cuda(n: u32) {
    unsafe { ptx_asm!("nanosleep.u32 {};", in("r") n) };
}

fn main() {}
