//! The vm through its public interface.

mod backing_off;
mod builtins;
mod check;
mod floats;
mod launching;
mod loading;
mod programs;
mod recorded;
mod stops;
mod support;
mod surviving;
mod waiting;
