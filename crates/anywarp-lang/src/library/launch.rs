//! The GPU that a body is compiled for, and dependent launches.

pub fn sm_at_least<const SM: u32>() -> bool {}

pub fn sm_is<const SM: u32>() -> bool {}

fn dependency_wait() {}

pub fn grid_dependency_wait() {
    if sm_at_least::<90>() {
        dependency_wait();
    }
}

pub fn launch_dependents() {
    if sm_at_least::<90>() {
        ptx_write!(sm_90, "griddepcontrol.launch_dependents");
    }
}
