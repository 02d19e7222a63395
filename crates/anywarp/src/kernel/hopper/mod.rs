//! What sm_90 added: barriers that count bytes, bulk and tensor copies, warpgroups and clusters.

// The parameters are named for readers; only the compiler's own bodies use them.
#![allow(unused_variables)]

mod bulk;
mod cluster;
mod mbarrier;
mod tensor_map;
mod tile;
mod warpgroup;

pub use self::bulk::*;
pub use self::cluster::*;
pub use self::mbarrier::Mbarrier;
pub use self::tensor_map::{TensorMap, TensorMapError, TensorMapMut};
pub use self::tile::SharedTile;
pub use self::warpgroup::*;
