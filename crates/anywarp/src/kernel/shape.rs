//! Fingerprints of parameters' types, by which a build confirms that host and kernel agree.
//!
//! The host's fingerprint comes from rustc, through trait implementations and `offset_of!`. The
//! compiler writes an expression for the one that it assumed, and a constant compares the two.

#![allow(missing_docs)]

/// A 128-bit FNV-1a hash of a description, which starts with the kind of type.
#[derive(Clone, Copy)]
pub struct Shape(u128);

#[track_caller]
pub const fn confirm_shape(on_host: Shape, compiled: Shape) {
    assert!(
        on_host.0 == compiled.0,
        "the host lays out this kernel's parameters differently from the kernel; \
         declare their types outside any function, and put `#[gpu]` before their other attributes"
    );
}

impl Shape {
    pub const fn scalar(name: &str) -> Self {
        Self::kind("scalar").text(name)
    }

    pub const fn array(self, len: usize) -> Self {
        Self::kind("array").part(self).number(len)
    }

    pub const fn slice(self, is_writable: bool) -> Self {
        let kind = if is_writable { "&mut" } else { "&" };
        Self::kind(kind).part(self)
    }

    pub const fn tensor_map(rank: usize, rows: usize, columns: usize) -> Self {
        Self::kind("map").number(rank).number(rows).number(columns)
    }

    /// A struct, a tuple or an enum that is passed part by part.
    pub const fn record(mut parts: &[Self]) -> Self {
        let mut shape = Self::kind("record");
        while let [first, rest @ ..] = parts {
            shape = shape.part(*first);
            parts = rest;
        }
        shape
    }

    /// A struct's field in memory.
    pub const fn at(self, offset: usize) -> Self {
        Self::kind("field").part(self).number(offset)
    }

    /// A struct in memory.
    pub const fn stored(fields: &[Self], size: usize) -> Self {
        Self::record(fields).number(size)
    }

    const fn kind(name: &str) -> Self {
        Self(0x6c62272e_07bb0142_62b82175_6295c58d).text(name)
    }

    const fn part(self, part: Self) -> Self {
        self.bytes(&part.0.to_le_bytes())
    }

    const fn number(self, number: usize) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    const fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes())
    }

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        const PRIME: u128 = (1 << 88) + 0x13b;
        while let [first, rest @ ..] = bytes {
            self.0 = (self.0 ^ *first as u128).wrapping_mul(PRIME);
            bytes = rest;
        }
        self
    }
}
