//! The hash of a cache's contents.
//!
//! It is a sum with one term for each row (one token of one head of one key or value), and each term
//! mixes the row's bytes with its place in the cache. So rows may be hashed in any order and on any
//! thread, and the result depends on neither ranks nor blocks. It guards against accidents, not
//! against forgery. Each tensor that is neither a key nor a value adds one more term.

use std::fmt;
use std::iter::Sum;
use std::num::ParseIntError;
use std::ops::Add;
use std::str::FromStr;

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::tensor_file::TensorType;
use crate::window::{Piece, Window};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ContentHash(u64);

impl ContentHash {
    /// The terms of the rows that a piece holds and that lie in the window.
    pub(crate) fn of_piece(window: &Window, piece: &Piece, staging: &[u8]) -> Self {
        let group = window.group;
        let tile_bytes = piece.block_size * window.row_bytes;
        let mut tiles = staging[piece.bytes.clone()].chunks_exact(tile_bytes);
        let mut sum = 0u64;
        for first_token in piece.tokens.clone().step_by(piece.block_size) {
            let start = first_token.max(window.tokens.start);
            let end = (first_token + piece.block_size).min(window.tokens.end);
            for head in piece.heads.clone() {
                let head = (window.sequence * group.heads + head) as u64;
                for &layer in &group.layers[window.layers.clone()] {
                    for (&part, tile) in group.parts.iter().zip(&mut tiles) {
                        let tensor = (layer as u64).wrapping_mul(2) + part as u64;
                        let plane = mix(mix(tensor) ^ head);
                        let rows = tile.chunks_exact(window.row_bytes);
                        for (token, row) in (start..end).zip(rows.skip(start - first_token)) {
                            let place = plane.wrapping_add(token as u64);
                            sum = sum.wrapping_add(mix(xxh3_64(row) ^ place));
                        }
                    }
                }
            }
        }
        Self(sum)
    }

    /// The term of another tensor, from a hasher that [`start_other`] made and that has had its data.
    pub(crate) fn of_other(hasher: &Xxh3) -> Self {
        Self(hasher.digest())
    }
}

/// A hasher that has had the name and type of a tensor that is neither a key nor a value.
pub(crate) fn start_other(name: &str, tensor: &TensorType) -> Xxh3 {
    let mut hasher = Xxh3::new();
    hasher.update(format!("{name}\0{}\0", tensor.dtype).as_bytes());
    for &length in &tensor.shape {
        hasher.update(&(length as u64).to_le_bytes());
    }
    hasher
}

/// One step of the SplitMix64 generator: a bijection in which each bit affects every other.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

impl Add for ContentHash {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sum for ContentHash {
    fn sum<I: Iterator<Item = Self>>(hashes: I) -> Self {
        hashes.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for ContentHash {
    /// Always 16 digits, so that a header can be sized before its hash is known.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for ContentHash {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        u64::from_str_radix(text, 16).map(Self)
    }
}
