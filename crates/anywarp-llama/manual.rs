//! Runs the manual's page on operators as documentation tests, since this crate builds them anyway.

#![cfg(doctest)]

#[doc = include_str!("../../docs/operators.md")]
pub struct Operators;
