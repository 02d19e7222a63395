//! The vm through its public interface.

mod backing_off;
mod builtins;
mod bulk;
mod check;
mod clusters;
mod floats;
mod forwarding;
mod gathering;
mod launching;
mod loading;
mod programs;
mod rare_forms;
mod recorded;
mod stops;
mod support;
mod surviving;
mod waiting;
