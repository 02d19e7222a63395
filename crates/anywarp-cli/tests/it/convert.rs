//! `kv convert` writes what the reference says, on both devices.

use std::fs;

use safetensors::Dtype;
use serde_json::{Value, json};

use crate::reference::{BOTH, File, Group};
use crate::sandbox::{Sandbox, on_both_devices, sample, stdout_of};

on_both_devices!(
    real_cache,
    every_dtype,
    random_shapes,
    many_windows,
    mla,
    layers_of_different_shapes,
    no_tokens,
    batches,
);

fn real_cache(sandbox: &Sandbox) {
    let cache = File::load(&sample());
    let layers = Vec::from_iter(0..30);
    let shardings = [(3, 16), (1, 5), (6, 64)];
    check_chain(sandbox, &cache, &[(&layers, BOTH)], &shardings);
}

fn every_dtype(sandbox: &Sandbox) {
    use Dtype::{BF16, F8_E4M3, F8_E5M2, F16, F32, F64, I8, U8};
    for dtype in [F16, BF16, F8_E4M3, F8_E5M2, U8, I8, F32, F64] {
        let cache = File::uniform(dtype, 2, [4, 19, 7]);
        check_chain(sandbox, &cache, &[(&[0, 1], BOTH)], &[(2, 16)]);
    }
}

fn random_shapes(sandbox: &Sandbox) {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let layers = Vec::from_iter(0..random.usize(1..13));
        let heads = random.choice([1usize, 2, 6, 12]).unwrap();
        let shape = [heads, random.usize(1..70), random.usize(1..40)];
        let dtype = random.choice([Dtype::F8_E4M3, Dtype::BF16]).unwrap();
        let fits = |tp: &usize| heads.is_multiple_of(*tp) || tp.is_multiple_of(heads);
        let tps = Vec::from_iter((1..=24).filter(fits));
        let shardings = [(); 3].map(|()| (*random.choice(&tps).unwrap(), random.usize(1..40)));
        let cache = File::uniform(dtype, layers.len(), shape);
        check_chain(sandbox, &cache, &[(&layers, BOTH)], &shardings);
    }
}

/// Windows split the tokens, layers and heads, and cut through blocks of the input.
fn many_windows(sandbox: &Sandbox) {
    let cache = File::uniform(Dtype::F64, 3, [2, 701, 250]);
    let shardings = [(1, 257), (2, 256), (1, 3)];
    check_chain(sandbox, &cache, &[(&[0, 1, 2], BOTH)], &shardings);
}

fn mla(sandbox: &Sandbox) {
    let cache = File::cache(Dtype::BF16, &[([1, 21, 576], None); 3]);
    let groups: [Group; 1] = [(&[0, 1, 2], &["key"])];
    check_chain(sandbox, &cache, &groups, &[(1, 16), (3, 8)]);
}

fn layers_of_different_shapes(sandbox: &Sandbox) {
    let full = ([4, 50, 8], Some([4, 50, 8]));
    let sliding = ([2, 9, 8], Some([2, 9, 8]));
    let narrow_value = ([4, 50, 12], Some([4, 50, 8]));
    let latent = ([1, 50, 20], None);
    let layers = [full, sliding, full, narrow_value, sliding, latent];
    let cache = File::cache(Dtype::F16, &layers);
    let groups: [Group; 5] = [
        (&[0, 2], BOTH),
        (&[1, 4], BOTH),
        (&[3], &["key"]),
        (&[3], &["value"]),
        (&[5], &["key"]),
    ];
    check_chain(sandbox, &cache, &groups, &[(4, 16), (2, 7), (8, 32)]);
}

fn no_tokens(sandbox: &Sandbox) {
    let cache = File::uniform(Dtype::F16, 2, [2, 0, 8]);
    check_chain(sandbox, &cache, &[(&[0, 1], BOTH)], &[(2, 16)]);
}

fn batches(sandbox: &Sandbox) {
    let mut cache = File::uniform(Dtype::F16, 2, [3 * 4, 19, 8]);
    for tensor in cache.tensors.values_mut() {
        tensor.shape = vec![3, 4, 19, 8];
    }
    check_chain(
        sandbox,
        &cache,
        &[(&[0, 1], BOTH)],
        &[(2, 16), (8, 5), (1, 19)],
    );
}

/// Converts a cache to each (tp, block size) in turn and then back to layers, checking every step.
fn check_chain(sandbox: &Sandbox, cache: &File, groups: &[Group], shardings: &[(usize, usize)]) {
    cache.save(&sandbox.path("in"));
    let hash = cache.hash();
    let mut input = "in".to_owned();
    for (step, &(tp, block_size)) in shardings.iter().enumerate() {
        let out = format!("step{step}");
        let options = format!("--to universal --tp {tp} --block-size {block_size}");
        sandbox.convert(&format!("{input} {options} --out {out}"));
        assert_eq!(sandbox.list(&out).len(), tp);
        for rank in 0..tp {
            let file = File::load(&sandbox.path(&format!("{out}/rank{rank}.safetensors")));
            assert_eq!(file.metadata["anywarp.hash"], hash);
            assert_eq!(file.tensors.len(), groups.len());
            for (&group, (name, found)) in groups.iter().zip(&file.tensors) {
                let expected = cache.blocks(group, rank, tp, block_size);
                assert_eq!(found.shape, expected.shape);
                assert!(*found == expected, "{name} of rank {rank} after {options}");
            }
        }
        input = out;
    }
    sandbox.convert(&format!("{input} --to layers --out back"));
    assert!(File::load(&sandbox.path("back")).tensors == cache.tensors);
    // Otherwise the next chain would wait for the disk to replace them.
    fs::remove_dir_all(sandbox.path("")).unwrap();
    fs::create_dir(sandbox.path("")).unwrap();
}

#[test]
fn defaults_and_metadata() {
    let sandbox = Sandbox::on("cpu");
    let mut command = sandbox.command("kv convert --to universal --out blocks/");
    let report = stdout_of(command.arg(sample()).env("ANYWARP_CHECK", "on"));
    assert!(report.contains("cpu"), "{report}");
    assert!(report.contains("30 layers, 3 heads of 64"), "{report}");

    assert_eq!(sandbox.list("blocks"), ["rank0.safetensors"]);
    let file = File::load(&sandbox.path("blocks/rank0.safetensors"));
    assert_eq!(file.tensors["blocks"].shape, [3, 3, 30, 2, 16, 64]);
    assert_eq!(file.metadata["anywarp.format"], "universal");
    assert_eq!(file.metadata["anywarp.version"], "2");
    assert_eq!(file.metadata["anywarp.rank"], "0");
    assert_eq!(file.metadata["anywarp.ranks"], "1");
    assert_eq!(
        file.metadata["model"],
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    );
    let groups: Value = serde_json::from_str(&file.metadata["anywarp.groups"]).unwrap();
    let layers = Vec::from_iter(0..30);
    let group = json!({"layers": layers, "parts": BOTH, "heads": 3, "tokens": 36, "head_dim": 64});
    assert_eq!(groups, json!([group]));
}

#[test]
fn a_cache_may_be_named_by_its_files() {
    let sandbox = Sandbox::on("cpu");
    let cache = File::uniform(Dtype::F32, 4, [2, 5, 4]);
    let mut early = cache.clone();
    let late = File {
        tensors: early.tensors.split_off("layers.2"),
        ..File::default()
    };
    early.save(&sandbox.path("early"));
    late.save(&sandbox.path("late"));

    sandbox.convert("late early --to universal --tp 2 --out u");
    sandbox.convert("u/rank1.safetensors u/rank0.safetensors --to layers --out back");
    sandbox.convert("back --to layers --out again");
    assert!(File::load(&sandbox.path("again")).tensors == cache.tensors);
}
