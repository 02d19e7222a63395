use serde_json::{Value, json};

use super::*;

/// Eight layers with two KV heads of 64, of no known family, and then `settings`.
fn config(settings: Value) -> String {
    let mut config = json!({"num_hidden_layers": 8, "num_attention_heads": 8,
        "num_key_value_heads": 2, "hidden_size": 512, "dtype": "bfloat16"});
    let settings = settings.as_object().unwrap().clone();
    config.as_object_mut().unwrap().extend(settings);
    config.to_string()
}

fn model(text: &str) -> Result<Model> {
    Model::from_config(&Config::parse(text)?, 16)
}

/// Each expected group is its layers, parts, heads and head size.
#[track_caller]
fn check(text: &str, expected: &[[usize; 4]]) {
    let groups = model(text).unwrap().groups.into_iter();
    let found = groups.map(|group| [group.layers, group.parts, group.heads, group.head_dim]);
    assert_eq!(Vec::from_iter(found), expected, "{text}");
}

#[track_caller]
fn check_refused(text: &str, cause: &str) {
    let message = model(text).err().expect(text).to_string();
    assert!(message.contains(cause), "`{cause}` is not in: {message}");
}

#[test]
fn heads_and_widths_have_many_spellings() {
    check(
        r#"{"n_layer": 12, "n_head": 12, "n_embd": 768}"#,
        &[[12, 2, 12, 64]],
    );
    let dbrx = r#"{"n_layers": 4, "n_heads": 8, "d_model": 64, "attn_config": {"kv_n_heads": 2}}"#;
    check(dbrx, &[[4, 2, 2, 8]]);
    for (settings, group) in [
        (json!({"multi_query": true}), [8, 2, 1, 64]),
        (
            json!({"head_dim": 256, "kv_lora_rank": null}),
            [8, 2, 2, 256],
        ),
        (json!({"hidden_size": 519}), [8, 2, 2, 64]),
        (
            json!({"attention_head_dim": 128, "kv_channels": 64}),
            [8, 2, 2, 128],
        ),
        (
            json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64}),
            [8, 1, 1, 576],
        ),
    ] {
        check(&config(settings), &[group]);
    }
}

#[test]
fn only_layers_with_a_kv_cache_count() {
    let quarter = ["linear_attention", "conv", "moe", "full_attention"].repeat(2);
    let with_draft_layer = [&quarter[..], &["full_attention"]].concat();
    for settings in [
        json!({"layer_types": quarter}),
        json!({"layer_types": with_draft_layer, "num_nextn_predict_layers": 1}),
        json!({"layers_block_type": (["mamba", "mlp", "mamba", "hybrid"].repeat(2))}),
        json!({"hybrid_override_pattern": "M-*EM*-M", "num_hidden_layers": null}),
        json!({"attn_type_list": [0, 0, 0, 1, 0, 0, 0, 1]}),
        json!({"attn_layer_indices": [0, 7]}),
        json!({"full_attn_idxs": [2, 5]}),
        json!({"linear_attn_config": {"full_attn_layers": [4, 8]}}),
        json!({"full_attention_interval": 3}),
        json!({"attn_layer_period": 3, "attn_layer_offset": 2}),
        json!({"block_types": ["recurrent", "recurrent", "attention"]}),
        json!({"num_kv_shared_layers": 6}),
        json!({"kv_source_layers": [0, 0, 0, 0, 4, 4, 4, 4]}),
        json!({"cross_attention_layers": [1, 2, 3, 5, 6, 7]}),
    ] {
        let text = config(settings);
        check(&text, &[[2, 2, 2, 64]]);
        let model = model(&text).unwrap();
        assert_eq!([model.kv_layers, model.layers], [2, 8]);
    }
}

#[test]
fn sliding_and_full_layers_have_their_own_shapes() {
    let types = ["sliding_attention", "full_attention"].repeat(4);
    let global = json!({"layer_types": types, "global_head_dim": 128, "attention_k_eq_v": true,
        "num_global_key_value_heads": 1, "num_kv_shared_layers": 3});
    check(&config(global), &[[3, 2, 2, 64], [2, 2, 1, 128]]);

    let per_layer = json!({"model_type": "gemma4_text", "layer_types": types, "head_dim": 64,
        "per_layer_config": {"01": {"head_dim": 128}}});
    check(&config(per_layer), &[[7, 2, 2, 64], [1, 2, 2, 128]]);

    let narrow_values = [
        [4, 1, 4, 192],
        [4, 1, 4, 128],
        [4, 1, 2, 192],
        [4, 1, 2, 128],
    ];
    let published = json!({"hybrid_layer_pattern": ([1, 0].repeat(4)), "head_dim": 192,
        "v_head_dim": 128, "swa_num_key_value_heads": 4, "swa_head_dim": null});
    check(&config(published), &narrow_values);
    let saved = json!({"model_type": "mimo_v2_flash", "layer_types": types});
    check(&config(saved), &narrow_values);
}

#[test]
fn single_layers_have_their_own_shapes() {
    let blocks = json!({"num_hidden_layers": 4, "block_configs": [
        {"attention": {"n_heads_in_group": 8}},
        {"attention": {"n_heads_in_group": null, "no_op": true}},
        {"attention": {"n_heads_in_group": null, "replace_with_linear": true}},
        {"attention": {"n_heads_in_group": 2}},
    ]});
    check(&config(blocks), &[[1, 2, 1, 64], [1, 2, 4, 64]]);

    let latent = json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64,
        "no_rope_layers": ([1, 1, 1, 0].repeat(2))});
    check(&config(latent), &[[6, 1, 1, 576], [2, 1, 1, 512]]);
}

#[test]
fn a_family_supplies_what_the_file_leaves_out() {
    let gemma = r#"{"text_config": {"model_type": "gemma3_text", "num_hidden_layers": 34}}"#;
    check(gemma, &[[34, 2, 4, 256]]);
    check(
        r#"{"model_type": "longcat_flash", "num_layers": 3}"#,
        &[[6, 1, 1, 576]],
    );
    check(
        &config(json!({"model_type": "qwen3_next"})),
        &[[2, 2, 2, 256]],
    );
    let null = json!({"model_type": "mistral", "num_key_value_heads": null});
    check(&config(null), &[[8, 2, 8, 64]]);
}

#[test]
fn numbers_are_read_as_python_writes_them() {
    let text = r#"{"n_layer": 2, "n_head": 2, "n_embd": 8.0, "limit": [-Infinity, Infinity, NaN],
        "max_length": 1000000000000000019884624838656}"#;
    check(text, &[[2, 2, 2, 4]]);
    check_refused(&text.replace("8.0", "Infinity"), "n_embd is \"inf\"");
    check_refused("{\n\"n_layer\": }", "line 2");
    check_refused(&"[".repeat(100_000), "recursion limit");
}

#[test]
fn what_cannot_be_told_is_refused() {
    let widths = (0..65).map(|layer| (layer.to_string(), json!({"head_dim": layer + 1})));
    let widths = Value::from_iter(widths);
    for (settings, cause) in [
        (
            json!({"layer_types": (["novel"].repeat(8))}),
            "layer type \"novel\"",
        ),
        (json!({"hybrid_override_pattern": "M*X"}), "layer type 'X'"),
        (json!({"attn_type_list": [2]}), "layer type 2"),
        (
            json!({"layer_types": ["full_attention"]}),
            "the model has 8 layers",
        ),
        (json!({"attn_layer_indices": [8]}), "names layer 8"),
        (json!({"attn_layer_indices": []}), "none of its layers"),
        (
            json!({"num_kv_shared_layers": 9}),
            "more than the number of layers",
        ),
        (
            json!({"block_configs": [{}]}),
            "how many KV heads layer 0 has",
        ),
        (
            json!({"per_layer_config": {"2": {"skip": ["mixer"]}}}),
            "layer 2 skips",
        ),
        (
            json!({"model_type": "mamba2"}),
            "mamba2 models have no KV cache",
        ),
        (
            json!({"model_type": "bert"}),
            "bert models have no KV cache",
        ),
        (
            json!({"model_type": "olmo_hybrid"}),
            "it has no layer_types",
        ),
        (json!({"is_encoder_decoder": true}), "encoder-decoder"),
        (
            json!({"compress_ratios": [4, 128]}),
            "compress several tokens",
        ),
        (json!({"total_ut_steps": 4}), "more than once"),
        (json!({"num_hidden_layers": 10_001}), "limit of 10,000"),
        (
            json!({"num_hidden_layers": 65, "per_layer_config": widths}),
            "more than 64 shapes",
        ),
    ] {
        check_refused(&config(settings), cause);
    }
}

#[test]
fn what_is_assumed_or_left_out_has_a_note() {
    let notes = |settings| model(&config(settings)).unwrap().notes;
    assert!(notes(json!({"model_type": "llama"})).is_empty());
    let quantized = json!({"kv_cache_scheme": {"num_bits": 8}});
    for (settings, expected) in [
        (json!({}), "no model_type"),
        (json!({"model_type": "novel"}), "a guess"),
        (
            json!({"model_type": "llama", "dtype": null}),
            "bf16 is assumed",
        ),
        (
            json!({"model_type": "llama", "quantization_config": quantized}),
            "unquantized",
        ),
        (json!({"model_type": "deepseek_v32"}), "indexer"),
    ] {
        let notes = notes(settings);
        assert!(
            matches!(&notes[..], [note] if note.contains(expected)),
            "{notes:?}"
        );
    }
}
