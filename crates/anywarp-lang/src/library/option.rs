//! Methods of `Option`.

pub fn is_some<T>(option: &Option<T>) -> bool {
    matches!(option, Some(_))
}

pub fn is_none<T>(option: &Option<T>) -> bool {
    !option.is_some()
}

pub fn is_some_and<T>(option: Option<T>, test: impl FnOnce(T) -> bool) -> bool {
    option.map_or(false, test)
}

pub fn is_none_or<T>(option: Option<T>, test: impl FnOnce(T) -> bool) -> bool {
    option.map_or(true, test)
}

pub fn unwrap<T>(option: Option<T>) -> T {
    option.unwrap_or_else(|| panic!("there is no value to unwrap"))
}

pub fn unwrap_or<T>(option: Option<T>, otherwise: T) -> T {
    option.map_or(otherwise, |value| value)
}

pub fn unwrap_or_default<T>(option: Option<T>) -> T {
    option.unwrap_or_else(T::default)
}

pub fn unwrap_or_else<T>(option: Option<T>, otherwise: impl FnOnce() -> T) -> T {
    option.map_or_else(otherwise, |value| value)
}

pub fn map<U, T>(option: Option<T>, map: impl FnOnce(T) -> U) -> Option<U> {
    Some(map(option?))
}

pub fn map_or<U, T>(option: Option<T>, otherwise: U, map: impl FnOnce(T) -> U) -> U {
    match option {
        Some(value) => map(value),
        _ => otherwise,
    }
}

pub fn map_or_else<U, T>(
    option: Option<T>,
    otherwise: impl FnOnce() -> U,
    map: impl FnOnce(T) -> U,
) -> U {
    match option {
        Some(value) => map(value),
        _ => otherwise(),
    }
}

pub fn and_then<U, T>(option: Option<T>, next: impl FnOnce(T) -> Option<U>) -> Option<U> {
    next(option?)
}

pub fn and<U, T>(option: Option<T>, next: Option<U>) -> Option<U> {
    option.and_then(|_| next)
}

pub fn or<T>(option: Option<T>, otherwise: Option<T>) -> Option<T> {
    if option.is_some() { option } else { otherwise }
}

pub fn or_else<T>(option: Option<T>, otherwise: impl FnOnce() -> Option<T>) -> Option<T> {
    option.map_or_else(otherwise, Some)
}

pub fn zip<U, T>(left: Option<T>, right: Option<U>) -> Option<(T, U)> {
    Some((left?, right?))
}

pub fn as_ref<T>(option: &Option<T>) -> Option<&T> {
    if let Some(value) = option {
        Some(value)
    } else {
        None
    }
}

pub fn as_mut<T>(option: &mut Option<T>) -> Option<&mut T> {
    as_ref(option)
}

pub fn filter<T>(option: Option<T>, test: impl FnOnce(&T) -> bool) -> Option<T> {
    let value = option?;
    test(&value).then_some(value)
}

pub fn copied<T>(option: Option<&T>) -> Option<T> {
    Some(*option?)
}

pub fn cloned<T>(option: Option<&T>) -> Option<T> {
    Some(T::clone(option?))
}

pub fn take<T>(option: &mut Option<T>) -> Option<T> {
    core::mem::replace(option, None)
}

pub fn flatten<T>(option: Option<Option<T>>) -> Option<T> {
    option?
}

pub fn ok_or<E, T>(option: Option<T>, error: E) -> Result<T, E> {
    option.map_or(Err(error), Ok)
}

/// The range is inclusive so that, like Rust's, the result has no random access.
pub fn into_iter<T>(option: Option<T>) -> impl Iterator<Item = T> {
    (1..=option.is_some() as u32).project(move |_| option.unwrap())
}

pub fn iter<T>(option: &Option<T>) -> impl Iterator<Item = &T> {
    into_iter(option.as_ref())
}

pub fn iter_mut<T>(option: &mut Option<T>) -> impl Iterator<Item = &mut T> {
    iter(option)
}
