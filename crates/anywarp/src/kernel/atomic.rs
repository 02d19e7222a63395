//! Atomic operations on global and shared memory.
//!
//! Each is atomic for the whole device. Those that change a value return the old one, and order
//! nothing else; [`atomic_load`], [`atomic_store`] and [`thread_fence`] do.

// The parameters are named for readers; only the compiler's own bodies use them.
#![allow(unused_variables)]

use super::{Half, Half2, Integer, Number, Primitive, bf16, device_only, f16};

/// An integer of 32 or 64 bits, or a float of 16 or more.
pub trait Atomic: Number {}

impl Atomic for u32 {}
impl Atomic for i32 {}
impl Atomic for u64 {}
impl Atomic for i64 {}
impl Atomic for usize {}
impl Atomic for isize {}
impl Atomic for f16 {}
impl Atomic for bf16 {}
impl Atomic for f32 {}
impl Atomic for f64 {}

/// An [`Atomic`] number, or a pair of halves. Each half of a pair is added atomically on its own.
pub trait AtomicAdd: Primitive {}

impl<T: Atomic> AtomicAdd for T {}
impl<T: Half> AtomicAdd for Half2<T> {}

/// Adds, as in `atomic_add(&mut bins[i], 1)`. For `f32` in global memory, the hardware treats
/// subnormal numbers as zero. For `bf16`, it takes a loop before sm_90.
#[track_caller]
pub fn atomic_add<T: AtomicAdd>(place: &mut T, value: T) -> T {
    device_only("atomic_add")
}

/// Subtracts. See [`atomic_add`].
#[track_caller]
pub fn atomic_sub<T: AtomicAdd>(place: &mut T, value: T) -> T {
    device_only("atomic_sub")
}

/// Keeps the greater.
#[track_caller]
pub fn atomic_max<T: Atomic>(place: &mut T, value: T) -> T {
    device_only("atomic_max")
}

/// Keeps the lesser.
#[track_caller]
pub fn atomic_min<T: Atomic>(place: &mut T, value: T) -> T {
    device_only("atomic_min")
}

/// Applies `&=`.
#[track_caller]
pub fn atomic_and<T: Atomic + Integer>(place: &mut T, value: T) -> T {
    device_only("atomic_and")
}

/// Applies `|=`.
#[track_caller]
pub fn atomic_or<T: Atomic + Integer>(place: &mut T, value: T) -> T {
    device_only("atomic_or")
}

/// Applies `^=`.
#[track_caller]
pub fn atomic_xor<T: Atomic + Integer>(place: &mut T, value: T) -> T {
    device_only("atomic_xor")
}

/// Replaces the value.
#[track_caller]
pub fn atomic_swap<T: Atomic>(place: &mut T, value: T) -> T {
    device_only("atomic_swap")
}

/// Stores `new` if the value has the bits of `expected`.
#[track_caller]
pub fn atomic_cas<T: Atomic>(place: &mut T, expected: T, new: T) -> T {
    device_only("atomic_cas")
}

/// Loads, with acquire ordering.
#[track_caller]
pub fn atomic_load<T: Atomic>(place: &T) -> T {
    device_only("atomic_load")
}

/// Stores, with release ordering.
#[track_caller]
pub fn atomic_store<T: Atomic>(place: &mut T, value: T) {
    device_only("atomic_store")
}

/// Orders this thread's earlier accesses before its later ones, for the whole device.
#[track_caller]
pub fn thread_fence() {
    device_only("thread_fence")
}
