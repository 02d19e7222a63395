//! The names of the files in a folder of ranks.

use std::ffi::OsStr;

pub(crate) fn rank_name(rank: usize) -> String {
    format!("rank{rank}.safetensors")
}

pub(crate) fn is_rank_name(name: &OsStr) -> bool {
    let digits = name
        .to_str()
        .and_then(|name| name.strip_prefix("rank")?.strip_suffix(".safetensors"));
    digits.is_some_and(|digits| digits.parse::<usize>().is_ok())
}
