//! Other programs' names and shapes give the same cache, and `--to original` gives them back.

use safetensors::Dtype;

use crate::reference::{BOTH, File, Tensor};
use crate::sandbox::Sandbox;

/// Converts `input` to ranks, and from there to layers and to its original form.
#[track_caller]
fn check(input: &File, layers: &File) {
    let sandbox = Sandbox::on("cpu");
    input.save(&sandbox.path("in"));
    sandbox.convert("in --to universal --tp 2 --out ranks");
    let names = input.tensors.keys();
    let rank = File::load(&sandbox.path("ranks/rank1.safetensors"));
    assert_eq!(rank.metadata["anywarp.hash"], layers.hash(), "{names:?}");

    sandbox.convert("ranks --to layers --out layers");
    let found = File::load(&sandbox.path("layers"));
    assert!(found.tensors == layers.tensors, "{names:?}");
    sandbox.convert("layers --to original --out original");
    assert!(File::load(&sandbox.path("original")) == *input, "{names:?}");
}

/// `input` with the tensors that `renames` lists under their new names.
fn renamed(input: &File, renames: &[(&str, &str)]) -> File {
    let mut file = input.clone();
    for &(old, new) in renames {
        let tensor = file.tensors.remove(old).unwrap();
        file.tensors.insert(new.to_owned(), tensor);
    }
    file
}

#[test]
fn every_spelling_gives_the_same_cache() {
    let cache = File::uniform(Dtype::F16, 11, [2, 5, 4]);
    for pattern in [
        "layers.I.P",
        "layers.I.Ps",
        "past_key_values.I.P",
        "past_key_values.I.N",
        "present.I.P",
        "present.I.decoder.P",
        "P_cache.I",
        "self_attention_cache.P_cache.I",
        "P_I",
        "layer_I_P",
        "I_Ps",
        "I.N",
    ] {
        for first_axis in [0, 1] {
            let mut respelt = File::default();
            for (name, tensor) in &cache.tensors {
                let words: Vec<&str> = name.split('.').collect();
                let index = if words[2] == "key" { "0" } else { "1" };
                let name = pattern.replace('I', words[1]).replace('P', words[2]);
                let mut tensor = tensor.clone();
                tensor.shape.drain(..first_axis);
                respelt.tensors.insert(name.replace('N', index), tensor);
            }
            check(&respelt, &cache);
        }
    }
}

#[test]
fn cross_attention_is_passed_on() {
    for [key, value, cross_key, cross_value] in [
        ["0", "1", "2", "3"],
        [
            "decoder.key",
            "decoder.value",
            "encoder.key",
            "encoder.value",
        ],
    ] {
        let [key, value, cross_key, cross_value] =
            [key, value, cross_key, cross_value].map(|part| format!("present.0.{part}"));
        let input = File::default()
            .with(&key, Dtype::F32, &[1, 2, 5, 4])
            .with(&value, Dtype::F32, &[1, 2, 5, 4])
            .with(&cross_key, Dtype::F32, &[1, 2, 9, 4])
            .with(&cross_value, Dtype::F32, &[1, 2, 9, 4]);
        let renames = [(&*key, "layers.0.key"), (&*value, "layers.0.value")];
        check(&input, &renamed(&input, &renames));
    }
}

#[test]
fn an_empty_value_or_layer_is_passed_on() {
    let input = File::default()
        .with("key_cache.0", Dtype::F32, &[0])
        .with("value_cache.0", Dtype::F32, &[0])
        .with("key_cache.1", Dtype::BF16, &[1, 1, 5, 18])
        .with("value_cache.1", Dtype::F32, &[1, 1, 5, 0]);
    let renames = [
        ("key_cache.0", "layers.0.key"),
        ("value_cache.0", "layers.0.value"),
        ("key_cache.1", "layers.1.key"),
        ("value_cache.1", "layers.1.value"),
    ];
    check(&input, &renamed(&input, &renames));
}

/// Layer 0 is recurrent, with two states that are shaped like a key and a value. Layer 2 has several
/// caches, and layer 3 a quantized one. mlx-lm has kept the classes in two places.
#[test]
fn mlx_lm_prompt_caches() {
    for classes in [1, 2] {
        let shape = &[1, 2, 5, 4];
        let input = File::default()
            .with_metadata(&format!("{classes}.0"), "ArraysCache")
            .with("0.0", Dtype::F16, shape)
            .with("0.1", Dtype::F16, shape)
            .with_metadata(&format!("{classes}.1"), "RotatingKVCache")
            .with("1.0", Dtype::F16, shape)
            .with("1.1", Dtype::F16, shape)
            .with_metadata(&format!("{classes}.2"), "CacheList")
            .with("2.0.0.0.0", Dtype::F16, &[1, 3, 8])
            .with("2.0.0.0.1", Dtype::F32, &[1, 2, 4, 4])
            .with("2.1.0.0", Dtype::F16, shape)
            .with("2.1.0.1", Dtype::F16, shape)
            .with("2.2.0.0", Dtype::F16, shape)
            .with("2.2.0.1", Dtype::F16, shape)
            .with_metadata(&format!("{classes}.3"), "CacheList")
            .with("3.0.0.0.0", Dtype::U32, shape)
            .with("3.0.0.0.1", Dtype::F16, shape)
            .with("3.0.0.0.2", Dtype::F16, shape);
        let renames = [
            ("1.0", "layers.1.key"),
            ("1.1", "layers.1.value"),
            ("2.1.0.0", "layers.2.key"),
            ("2.1.0.1", "layers.2.value"),
        ];
        check(&input, &renamed(&input, &renames));
    }
}

#[test]
fn the_unused_slots_of_mlx_lm_are_not_tokens() {
    let integers = |shape: &[usize], values: Vec<u32>| Tensor {
        dtype: Dtype::I32,
        shape: shape.to_vec(),
        data: values.into_iter().flat_map(u32::to_le_bytes).collect(),
    };
    // The class of the layer, that of the cache within it, the offset, and the tokens of 8 slots.
    for (class, inner_class, offset, tokens) in [
        ("KVCache", None, 3, 3),
        ("RotatingKVCache", None, 3, 3),
        ("RotatingKVCache", None, 20, 8),
        ("UnknownKVCache", None, 3, 8),
        ("CacheList", Some("KVCache"), 3, 3),
        ("CacheList", Some("UnknownKVCache"), 3, 8),
    ] {
        let state = inner_class.map_or("0", |_| "0.0.0");
        let [key, value] = [0, 1].map(|index| format!("{state}.{index}"));
        let mut input = File::default()
            .with_metadata("1.0", class)
            .with(&key, Dtype::U8, &[1, 2, 8, 4])
            .with(&value, Dtype::U8, &[1, 2, 8, 4]);
        input
            .tensors
            .insert(format!("{state}.2"), integers(&[], vec![offset]));
        if let Some(class) = inner_class {
            let code_points = integers(&[class.len()], class.chars().map(u32::from).collect());
            input.tensors.insert("0.0.1".to_owned(), code_points);
        }
        let sandbox = Sandbox::on("cpu");
        input.save(&sandbox.path("in"));
        sandbox.convert("in --to original --out out");

        for name in [&key, &value] {
            let tensor = input.tensors.get_mut(name).unwrap();
            tensor.shape[2] = tokens;
            let heads = tensor.data.chunks(8 * 4);
            tensor.data = heads
                .flat_map(|head| &head[..tokens * 4])
                .copied()
                .collect();
        }
        assert!(File::load(&sandbox.path("out")) == input, "{class}");
    }
}

#[test]
fn stacked_tensors() {
    let cache = File::uniform(Dtype::F16, 3, [2, 5, 4]);
    let stack = |layers: &[usize], parts: &[&str], shape: &[usize]| {
        let mut data = Vec::new();
        for layer in layers {
            for part in parts {
                data.extend(&cache.tensors[&format!("layers.{layer}.{part}")].data);
            }
        }
        let shape = shape.to_vec();
        Tensor {
            dtype: Dtype::F16,
            shape,
            data,
        }
    };
    let all = &[0, 1, 2];
    let whole = |name: &str, shape| (name.to_owned(), stack(all, BOTH, shape));
    let of_part = |part| {
        (
            format!("{part}_cache"),
            stack(all, &[part], &[3, 1, 2, 5, 4]),
        )
    };
    let of_layer = |layer| {
        (
            format!("present_{layer}"),
            stack(&[layer], BOTH, &[2, 1, 2, 5, 4]),
        )
    };
    for tensors in [
        vec![whole("kv_cache", &[3, 2, 1, 2, 5, 4])],
        vec![whole("past_key_values", &[3, 2, 2, 5, 4])],
        vec![of_part("key"), of_part("value")],
        Vec::from(all.map(of_layer)),
    ] {
        let mut input = File::default();
        input.tensors.extend(tensors);
        check(&input, &cache);
    }
}

#[test]
fn what_cannot_be_told_is_refused_with_its_cause() {
    let one = |name, shape: &[usize]| File::default().with(name, Dtype::F16, shape);
    let quantized = one("0.0.1", &[1, 2, 5, 1]).with_metadata("1.0", "QuantizedKVCache");
    for (file, message) in [
        (one("kv_cache", &[2, 2, 1, 2, 5, 4]), "could be the layers"),
        (
            one("kv_cache", &[2, 3, 5, 8]),
            "expected [layers, 2, batch,",
        ),
        (one("keys", &[3, 2, 5, 4]), "expected [layers, batch,"),
        (
            one("kv_cache", &[1 << 40, 2, 1, 0, 4]),
            "may hold 1 to 65536",
        ),
        (one("kv_cache.0", &[2, 3, 16, 2, 4]), "holds no KV cache"),
        (
            one("past_key_values.0.0", &[1, 2, 5, 4]),
            "value is missing",
        ),
        (quantized, "quantized cache of mlx-lm"),
    ] {
        let sandbox = Sandbox::on("cpu");
        file.save(&sandbox.path("in"));
        sandbox.refuses("in --to layers --out out", message);
    }
}

#[test]
fn an_edited_cache_does_not_get_its_old_shapes_back() {
    let sandbox = Sandbox::on("cpu");
    let input = File::default().with("key_cache.0", Dtype::F16, &[1, 6, 4]);
    input.save(&sandbox.path("in"));
    sandbox.convert("in --to layers --out layers");
    let edited =
        File::load(&sandbox.path("layers")).with("layers.0.key", Dtype::F16, &[1, 1, 4, 6]);
    edited.save(&sandbox.path("layers"));
    sandbox.refuses(
        "layers --to original --out out",
        "`key_cache.0` cannot be restored",
    );
}
