//! The structs and enums of the standard library.

pub enum Option<T> {
    #[default]
    None,
    Some(T),
}

pub enum Result<T, E> {
    Ok(T),
    Err(E),
}

/// It stands for the errors of `try_from` and `try_into`, which hold nothing that a program can read.
pub struct ConversionError;

pub struct PhantomData<T>;

pub struct Range<T> {
    start: T,
    end: T,
}

pub struct RangeInclusive<T> {
    start: T,
    end: T,
    is_exhausted: bool,
}

pub struct RangeFrom<T> {
    start: T,
}

pub enum Ordering {
    Less = -1,
    Equal = 0,
    Greater = 1,
}
