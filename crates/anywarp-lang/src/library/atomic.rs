//! The atomic builtins.

fn atomic<T>(place: &T) -> &T {
    if is_private(place) {
        compile_error!("no other thread can reach this variable; use `=` and `+=` on it");
    }
    place
}

pub fn atomic_add<T>(place: &mut T, value: T) -> T {
    if is_half_precision::<T>() {
        return atomic_add_halves(place, value);
    }
    if (T::BITS == 64) & !is_float::<T>() {
        return ptx_atomic!("atom.{space}.add.u64 $0, [$1], $2", atomic(place), value);
    }
    ptx_atomic!("atom.{space}.add.{type} $0, [$1], $2", atomic(place), value)
}

/// Adds an `f16`, a `bf16`, or a pair of either.
fn atomic_add_halves<T>(place: &mut T, value: T) -> T {
    let place = atomic(place);
    if is_f16::<T>() {
        ptx_atomic!("atom.{space}.add.noftz.{name} $0, [$1], $2", place, value)
    } else if sm_at_least::<90>() {
        ptx_atomic!(
            sm_90,
            "atom.{space}.add.noftz.{name} $0, [$1], $2",
            place,
            value
        )
    } else {
        atomic_update(place, |old| old + value)
    }
}

pub fn atomic_sub<T>(place: &mut T, value: T) -> T {
    atomic_add(place, -value)
}

pub fn atomic_max<T>(place: &mut T, value: T) -> T {
    if is_float::<T>() {
        return atomic_update(place, |old: T| old.max(value));
    }
    ptx_atomic!("atom.{space}.max.{type} $0, [$1], $2", atomic(place), value)
}

pub fn atomic_min<T>(place: &mut T, value: T) -> T {
    if is_float::<T>() {
        return atomic_update(place, |old: T| old.min(value));
    }
    ptx_atomic!("atom.{space}.min.{type} $0, [$1], $2", atomic(place), value)
}

/// Compares bits, since a NaN would never equal itself.
fn atomic_update<T>(place: &mut T, update: impl Fn(T) -> T) -> T {
    let mut old: T = ptx_write!("ld.relaxed.gpu.{space}.{type} $0, [$1]", atomic(place));
    loop {
        let new = update(old);
        if bit_cast::<Unsigned>(new) == bit_cast(old) {
            return old;
        }
        let seen = atomic_cas(place, old, new);
        if bit_cast::<Unsigned>(seen) == bit_cast(old) {
            return old;
        }
        old = seen;
    }
}

pub fn atomic_and<T>(place: &mut T, value: T) -> T {
    ptx_atomic!("atom.{space}.and.{bits} $0, [$1], $2", atomic(place), value)
}

pub fn atomic_or<T>(place: &mut T, value: T) -> T {
    ptx_atomic!("atom.{space}.or.{bits} $0, [$1], $2", atomic(place), value)
}

pub fn atomic_xor<T>(place: &mut T, value: T) -> T {
    ptx_atomic!("atom.{space}.xor.{bits} $0, [$1], $2", atomic(place), value)
}

pub fn atomic_swap<T>(place: &mut T, value: T) -> T {
    if T::BITS == 16 {
        return atomic_update(place, |_| value);
    }
    ptx_atomic!(
        "atom.{space}.exch.{bits} $0, [$1], $2",
        atomic(place),
        value
    )
}

pub fn atomic_cas<T>(place: &mut T, expected: T, new: T) -> T {
    ptx_atomic!(
        "atom.{space}.cas.{bits} $0, [$1], $2, $3",
        atomic(place),
        expected,
        new
    )
}

pub fn atomic_load<T>(place: &T) -> T {
    ptx_write!("ld.acquire.gpu.{space}.{type} $0, [$1]", atomic(place))
}

pub fn atomic_store<T>(place: &mut T, value: T) {
    ptx_atomic!(
        "st.release.gpu.{space}.{type} [$0], $1",
        atomic(place),
        value
    );
}
