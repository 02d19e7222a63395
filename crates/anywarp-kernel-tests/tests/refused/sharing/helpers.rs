use anywarp::prelude::*;

#[gpu]
pub const LIMIT: u32 = 1;

pub fn unmarked() -> u32 {
    1
}

#[gpu]
pub struct Counter(pub u32);

impl Counter {
    pub fn next(&self) -> u32 {
        self.0 + 1
    }
}

#[gpu]
impl Counter {
    pub fn digits(&self) -> u32 {
        self.0.to_string().len() as u32
    }
}

#[gpu]
pub fn warp_sum(x: u32) -> u32 {
    warp_reduce_sum(x)
}

#[gpu]
pub fn never_called(x: u32) -> u32 {
    vec![x].len() as u32
}

#[gpu]
macro_rules! summed {
    ($x:expr) => {
        warp_sum($x)
    };
}
pub(crate) use summed;
