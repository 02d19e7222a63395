//! What every type can have. The compiler provides these, and checks that the trait is derived.

pub fn clone<T>(value: &T) -> T {}

pub fn default<T>() -> T {}
