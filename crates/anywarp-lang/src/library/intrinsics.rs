//! Functions that the compiler provides, in `lower/intrinsic.rs`.

fn thread_index<const AXIS: u32>() -> u32 {}

fn block_index<const AXIS: u32>() -> u32 {}

/// A constant.
fn block_size<const AXIS: u32>() -> u32 {}

fn grid_size<const AXIS: u32>() -> u32 {}

fn length<T>(slice: &[T]) -> usize {}

/// The low bits of the address.
fn address<T>(place: &T) -> u32 {}

fn is_shared<T>(place: &T) -> bool {}

/// Whether it is a variable or a constant, which no other thread can reach.
fn is_private<T>(place: &T) -> bool {}

fn is_float<T>() -> bool {}

/// Of a number and a NaN, gives the number.
fn minimum<T>(a: T, b: T) -> T {}

fn maximum<T>(a: T, b: T) -> T {}

/// Panics, showing the index and the length, unless the vector `fits`.
fn check_vector_index<I>(fits: bool, index: I, len: usize) {}

/// Chooses without a branch.
fn select<T>(condition: bool, a: T, b: T) -> T {}

fn bit_cast<U, T>(value: T) -> U {}

/// The ones in a `u32` or `u64`.
fn population<T>(value: T) -> u32 {}

/// The leading zeros of a `u32` or `u64`.
fn zeros_above<T>(value: T) -> u32 {}

/// Loads 4, 8 or a multiple of 16 bytes, aligned to their size or to 16.
fn read_vector<const N: usize, T>(first: &T) -> [T; N] {}

fn write_vector<const N: usize, T>(first: &mut T, values: [T; N]) {}

/// `shfl.sync` on each word of the value. The modes are up, down, butterfly and index.
fn exchange<const MODE: u32, T>(value: T, lane: u32, control: u32) -> T {}

/// Whether it is `f16`, `bf16`, or a pair of either.
fn is_half_precision<T>() -> bool {}

/// Whether it is `f16` or a pair of them.
fn is_f16<T>() -> bool {}

/// It must have the same layout on the host.
fn alignment<T>() -> usize {}

/// The `len` elements of another type that begin where the slice does.
fn retyped<U, T>(slice: &[T], len: usize) -> &[U] {}
