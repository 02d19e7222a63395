//! Hybrid models: layers with no KV, recurrent state, and every other tensor.

use safetensors::{Dtype, SafeTensors};

use crate::reference::{BOTH, File, Tensor};
use crate::sandbox::{Sandbox, on_both_devices};

on_both_devices!(everything_comes_back);

/// A cache of eight layers, of which only 3 and 6 have KV. Their bytes are odd in number.
fn attention() -> File {
    let mut file = File::uniform(Dtype::F8_E4M3, 7, [3, 5, 7]);
    file.tensors.retain(|name, _| name.contains(['3', '6']));
    file.with("layers.6.value", Dtype::F8_E4M3, &[1, 3, 5, 2])
}

fn recurrent_state(pattern: &str, shape: &[usize]) -> File {
    let names = [0, 1, 2, 4, 5, 7].map(|layer| pattern.replace('I', &layer.to_string()));
    let add = |file: File, name: &String| file.with(name, Dtype::F32, shape);
    names.iter().fold(File::default(), add)
}

fn everything_comes_back(sandbox: &Sandbox) {
    let mut cache = attention()
        .with("layers.3.k_scale", Dtype::F64, &[])
        .with("present.3.encoder.key", Dtype::F16, &[1, 3, 9, 7])
        .with(
            "cross_attention_cache.key_cache.3",
            Dtype::F16,
            &[1, 3, 9, 7],
        )
        .with("larger than a chunk", Dtype::I32, &[3, 200_001])
        .with("empty", Dtype::I64, &[4, 0])
        .with("mask", Dtype::BOOL, &[3])
        .with("packed", Dtype::F4, &[6])
        .with("kv_cache", Dtype::F16, &[3, 2, 1, 1, 1])
        .with("0.0", Dtype::F16, &[1, 1, 1, 1])
        .with("blocks", Dtype::U8, &[1])
        .with("blocks.1", Dtype::U8, &[2])
        .with("blocks.other.blocks", Dtype::U8, &[3])
        .with_metadata("anywarp.transformers", "{\"window\": 16}\n")
        .with_metadata("", "");
    cache
        .tensors
        .append(&mut recurrent_state("layers.I.conv_states", &[1, 6, 4]).tensors);
    cache.save(&sandbox.path("in"));

    let report = sandbox.convert("in --to universal --tp 3 --out three");
    assert!(report.contains("no KV   layers 0-2, 4-5, 7\n"), "{report}");
    assert!(report.contains("18 other tensors"), "{report}");
    let rank = File::load(&sandbox.path("three/rank0.safetensors"));
    assert!(rank.tensors["blocks"] == cache.blocks((&[3], BOTH), 0, 3, 16));
    assert!(rank.tensors["mask"] == cache.tensors["mask"]);
    assert_eq!(rank.metadata["anywarp.hash"], cache.hash());

    sandbox.convert("three --to universal --tp 6 --block-size 2 --out six");
    sandbox.convert("six --to layers --out back");
    assert!(File::load(&sandbox.path("back")).tensors == cache.tensors);
    sandbox.convert("back --to original --out original");
    assert!(File::load(&sandbox.path("original")) == cache);

    let bytes = std::fs::read(sandbox.path("back")).unwrap();
    let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
    for (name, info) in header.tensors() {
        let is_aligned = (8 * info.data_offsets.0).is_multiple_of(info.dtype.bitsize());
        assert!(is_aligned, "{name}");
    }
}

#[test]
fn one_file_may_have_any_gaps() {
    let sandbox = Sandbox::on("cpu");
    let last = format!("layers.{}.key", usize::MAX);
    let cache = attention().with(&last, Dtype::F8_E4M3, &[1, 1, 5, 7]);
    cache.save(&sandbox.path("in"));
    let report = sandbox.convert("in --to universal --out ranks");
    let gaps = format!("layers 0-2, 4-5, 7-{}\n", usize::MAX - 1);
    assert!(report.contains(&gaps), "{report}");
    sandbox.convert("ranks --to layers --out back");
    assert!(File::load(&sandbox.path("back")).tensors == cache.tensors);
}

#[test]
fn among_several_files_only_recurrent_state_fills_a_gap() {
    let sandbox = Sandbox::on("cpu");
    attention().save(&sandbox.path("kv"));
    let arguments = "kv state --to layers --out out";
    for (pattern, shape) in [
        ("layers.I.k_scale", &[1][..]),
        ("layers.I.cumulative_length", &[]),
        ("present.I.encoder.key", &[1, 2, 3, 4]),
        ("hidden_states.I", &[1, 5, 8]),
        ("conv_states.I", &[1, 0]),
    ] {
        recurrent_state(pattern, shape).save(&sandbox.path("state"));
        sandbox.refuses(arguments, "layer 0 is missing");
    }
    for pattern in [
        "present.I.conv_state",
        "ssm_states.I",
        "past_key_values.I.recurrent_state",
    ] {
        recurrent_state(pattern, &[1, 6, 4]).save(&sandbox.path("state"));
        assert!(sandbox.convert(arguments).contains("layers 0-2, 4-5, 7\n"));
    }
    File::edit(&sandbox.path("kv"), |file| {
        file.tensors.retain(|name, _| name.contains('6'));
    });
    sandbox.refuses(arguments, "layer 3 is missing");
}

#[test]
fn inputs_may_share_a_name_only_if_they_agree() {
    let sandbox = Sandbox::on("cpu");
    let common = File::default()
        .with("input_ids", Dtype::I64, &[1, 5])
        .with_metadata("model", "small");
    let first = common.clone().with("key_cache.0", Dtype::F16, &[1, 5, 8]);
    let second = common.clone().with("key_cache.1", Dtype::F16, &[1, 5, 8]);
    first.save(&sandbox.path("first"));
    let arguments = "first second --to layers --out out";

    for shape in [[1, 5], [5, 1]] {
        let other_ids = second.clone().with("input_ids", Dtype::I64, &shape);
        other_ids.save(&sandbox.path("second"));
        sandbox.refuses(
            arguments,
            "`input_ids` in first and `input_ids` in second differ",
        );
    }
    let other_model = second.clone().with_metadata("model", "large");
    other_model.save(&sandbox.path("second"));
    sandbox.refuses(arguments, "different values to `model`");

    second.save(&sandbox.path("second"));
    sandbox.convert(arguments);
    let out = File::load(&sandbox.path("out"));
    assert!(out.tensors["input_ids"] == common.tensors["input_ids"]);
}

#[test]
fn the_hash_covers_other_tensors() {
    let sandbox = Sandbox::on("cpu");
    attention()
        .with("state", Dtype::F32, &[2, 3])
        .save(&sandbox.path("in"));
    let damages: [fn(&mut File, Tensor); 4] = [
        |_, _| {},
        |file, state| drop(file.tensors.insert("renamed".to_owned(), state)),
        |file, mut state| {
            state.data[5] ^= 1;
            file.tensors.insert("state".to_owned(), state);
        },
        |file, mut state| {
            state.shape.reverse();
            file.tensors.insert("state".to_owned(), state);
        },
    ];
    for (index, damage) in damages.into_iter().enumerate() {
        sandbox.convert(&format!("in --to universal --out {index}"));
        File::edit(
            &sandbox.path(&format!("{index}/rank0.safetensors")),
            |file| {
                let state = file.tensors.remove("state").unwrap();
                damage(file, state);
            },
        );
        sandbox.refuses(&format!("{index} --to layers --out out"), "recorded hash");
    }
}
