//! Methods of `Result`.

pub fn is_ok<T, E>(result: &Result<T, E>) -> bool {
    matches!(result, Ok(_))
}

pub fn is_err<T, E>(result: &Result<T, E>) -> bool {
    !result.is_ok()
}

pub fn is_ok_and<T, E>(result: Result<T, E>, test: impl FnOnce(T) -> bool) -> bool {
    result.map_or(false, test)
}

pub fn ok<T, E>(result: Result<T, E>) -> Option<T> {
    result.map_or(None, Some)
}

pub fn err<T, E>(result: Result<T, E>) -> Option<E> {
    result.map_or_else(Some, |_| None)
}

pub fn unwrap<T, E>(result: Result<T, E>) -> T {
    result.unwrap_or_else(|_| panic!("there is no value to unwrap"))
}

pub fn unwrap_err<T, E>(result: Result<T, E>) -> E {
    result.err().unwrap()
}

pub fn unwrap_or<T, E>(result: Result<T, E>, otherwise: T) -> T {
    result.map_or(otherwise, |value| value)
}

pub fn unwrap_or_default<T, E>(result: Result<T, E>) -> T {
    result.ok().unwrap_or_default()
}

pub fn unwrap_or_else<T, E>(result: Result<T, E>, otherwise: impl FnOnce(E) -> T) -> T {
    result.map_or_else(otherwise, |value| value)
}

pub fn map<U, T, E>(result: Result<T, E>, map: impl FnOnce(T) -> U) -> Result<U, E> {
    result.and_then(|value| Ok(map(value)))
}

pub fn map_err<F, T, E>(result: Result<T, E>, map: impl FnOnce(E) -> F) -> Result<T, F> {
    result.or_else(|error| Err(map(error)))
}

pub fn map_or<U, T, E>(result: Result<T, E>, otherwise: U, map: impl FnOnce(T) -> U) -> U {
    result.map_or_else(|_| otherwise, map)
}

pub fn map_or_else<U, T, E>(
    result: Result<T, E>,
    otherwise: impl FnOnce(E) -> U,
    map: impl FnOnce(T) -> U,
) -> U {
    match result {
        Ok(value) => map(value),
        Err(error) => otherwise(error),
    }
}

pub fn and_then<U, T, E>(
    result: Result<T, E>,
    next: impl FnOnce(T) -> Result<U, E>,
) -> Result<U, E> {
    result.map_or_else(Err, next)
}

pub fn and<U, T, E>(result: Result<T, E>, next: Result<U, E>) -> Result<U, E> {
    result.and_then(|_| next)
}

pub fn or_else<F, T, E>(
    result: Result<T, E>,
    otherwise: impl FnOnce(E) -> Result<T, F>,
) -> Result<T, F> {
    result.map_or_else(otherwise, Ok)
}

pub fn or<F, T, E>(result: Result<T, E>, otherwise: Result<T, F>) -> Result<T, F> {
    result.or_else(|_| otherwise)
}

pub fn as_ref<T, E>(result: &Result<T, E>) -> Result<&T, &E> {
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(error),
    }
}

pub fn as_mut<T, E>(result: &mut Result<T, E>) -> Result<&mut T, &mut E> {
    as_ref(result)
}
