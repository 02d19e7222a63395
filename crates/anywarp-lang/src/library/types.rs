//! The enums of the standard library.

/// It also stands for the `Result` of a conversion, whose error GPU code cannot name.
pub enum Option<T> {
    #[default]
    None,
    Some(T),
}

pub enum Ordering {
    Less = -1,
    Equal = 0,
    Greater = 1,
}
