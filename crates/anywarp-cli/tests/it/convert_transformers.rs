//! Caches that transformers saved go to pages, to other ranks, and back, on both devices.

use std::fs;

use crate::reference::{BOTH, File, Group};
use crate::sandbox::{Sandbox, in_package, on_both_devices};

on_both_devices!(hybrid_model, sliding_window_model);

fn hybrid_model(sandbox: &Sandbox) {
    let back = check_round_trip(sandbox, "hybrid", &[(&[3, 7], BOTH)]);
    assert!(back.tensors.contains_key("layers.6.conv_states.0"));
    assert!(back.tensors.contains_key("layers.6.recurrent_states.0"));
}

fn sliding_window_model(sandbox: &Sandbox) {
    let groups: [Group; 2] = [(&[0, 2], BOTH), (&[1, 3], BOTH)];
    let back = check_round_trip(sandbox, "sliding_window", &groups);
    assert_eq!(back.tensors["layers.0.key"].shape, [1, 2, 15, 16]);
    assert!(back.metadata["transformers.layers"].contains("\"cumulative_length\": 40"));
}

/// Checks every rank's pages on the way, and returns the restored file.
fn check_round_trip(sandbox: &Sandbox, name: &str, groups: &[Group]) -> File {
    let fixture = in_package(&format!("tests/data/{name}.safetensors"));
    fs::copy(&fixture, sandbox.path("in")).unwrap();
    let cache = File::load(&fixture);

    for (input, out, tp, block_size) in [("in", "two", 2, 16), ("two", "four", 4, 7)] {
        let options = format!("--to universal --tp {tp} --block-size {block_size}");
        sandbox.convert(&format!("{input} {options} --out {out}"));
        for rank in 0..tp {
            let file = File::load(&sandbox.path(&format!("{out}/rank{rank}.safetensors")));
            for (&group, tensor) in groups.iter().zip(["blocks", "blocks.1"]) {
                let expected = cache.blocks(group, rank, tp, block_size);
                assert!(
                    file.tensors[tensor] == expected,
                    "{tensor} of rank {rank} of {tp}"
                );
            }
        }
    }

    sandbox.convert("four --to layers --out back");
    let back = File::load(&sandbox.path("back"));
    assert!(back.tensors == cache.tensors);
    for (key, value) in &cache.metadata {
        assert_eq!(&back.metadata[key], value);
    }
    back
}
