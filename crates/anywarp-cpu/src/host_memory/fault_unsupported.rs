//! What stands for `fault.rs` on other systems than Linux, where the host's faults are not explained.

pub(super) fn install_handler() {}

pub(crate) fn is_handled() -> bool {
    false
}

pub(crate) fn locate(_: u64) -> Option<String> {
    None
}

pub(crate) fn can_step() -> bool {
    false
}
