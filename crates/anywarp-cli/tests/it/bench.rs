//! `kv bench`. Its figures are not judged here, only that it makes them.

use std::fs;

use crate::sandbox::{Sandbox, on_both_devices, stdout_of};

const CONFIG: &str =
    "\u{feff}{\r\n\"torch_dtype\": \"float16\", \"text_config\": {\"head_dim\": null,
    \"num_hidden_layers\": 3, \"num_attention_heads\": 8, \"num_key_value_heads\": 4,
    \"hidden_size\": 512}}";

/// A recurrent layer, two sliding layers, and a full layer whose values are narrower than its keys.
const HYBRID: &str = r#"{
    "model_type": "novel", "dtype": "bfloat16", "time_step_limit": [0.0, Infinity],
    "layer_types": ["linear_attention", "sliding_attention", "sliding_attention", "full_attention"],
    "num_key_value_heads": 4, "head_dim": 64,
    "per_layer_config": {"3": {"num_key_value_heads": 8, "head_dim": 96, "v_head_dim": 32}}
}"#;

on_both_devices!(
    a_config_gives_a_figure_for_each_transfer,
    every_transfer_moves_each_layer_in_its_own_shape,
    each_route_is_printed_and_logged,
);

fn a_config_gives_a_figure_for_each_transfer(sandbox: &Sandbox) {
    fs::write(sandbox.path("config.json"), CONFIG).unwrap();
    let json = stdout_of(&mut sandbox.command("kv bench --model . --tp 2 --mib 1 --json"));
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(report["block_bytes"], 3 * 2 * 2 * 16 * 64 * 2);
    let transfers = report["transfers"].as_array().unwrap();
    assert_eq!(transfers.len(), 18);
    assert!(
        transfers
            .iter()
            .all(|t| t["gb_per_second"].as_f64() > Some(0.0))
    );
    let overlaps = report["overlaps"].as_array().unwrap();
    assert_eq!(overlaps.len(), 4);
    for overlap in overlaps {
        assert!(overlap["worst_step"].as_f64() >= overlap["slowdown"].as_f64());
        assert!(overlap["slowdown"].as_f64() > Some(0.0), "{overlap}");
        assert!(overlap["lost_ms_per_gib"].is_f64(), "{overlap}");
    }
}

fn every_transfer_moves_each_layer_in_its_own_shape(sandbox: &Sandbox) {
    fs::write(sandbox.path("config.json"), HYBRID).unwrap();
    let json = stdout_of(&mut sandbox.command("kv bench --model . --tp 2 --mib 1 --json"));
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let block_bytes = (2 * 2 * 2 * 64 + 4 * (96 + 32)) * 16 * 2;
    assert_eq!(report["block_bytes"], block_bytes);
    let transfers = report["transfers"].as_array().unwrap();
    assert_eq!(transfers.len(), 18);
    for transfer in transfers {
        let bytes = match transfer["name"].as_str().unwrap() {
            "one block" => block_bytes,
            "to fp8" | "from fp8" => 3 << 18,
            _ => 1 << 20,
        };
        assert_eq!(transfer["bytes"], bytes, "{transfer}");
    }
}

fn each_route_is_printed_and_logged(sandbox: &Sandbox) {
    fs::write(sandbox.path("config.json"), CONFIG).unwrap();
    let mut command = sandbox.command("kv bench --model . --mib 1");
    let output = command
        .env("RUST_LOG", "anywarp_kv=debug")
        .output()
        .unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    for (name, route) in [
        ("block to block", "on-device kernel"),
        ("offload to pinned memory", "zero-copy kernel"),
        ("onboard from pageable memory", "bounced"),
        ("memcpy_batch on the device", "kernel"),
    ] {
        let row = table.lines().find(|row| row.starts_with(name)).unwrap();
        assert!(row.ends_with(&format!("  {route}")), "{row}");
        assert!(
            log.contains(&format!(": {route}\n")),
            "{route} is not in {log}"
        );
    }
}

#[test]
fn the_shape_is_shown_with_what_was_assumed() {
    let sandbox = Sandbox::on("cpu");
    fs::write(sandbox.path("config.json"), HYBRID).unwrap();
    let mut command = sandbox.command("kv bench --model config.json --shape-only");
    let expected = "\
config.json
3 of 4 layers have a KV cache, 64.00 KiB a block
  2 layers, 4 x 64 bf16
  1 layer, 8 x 96 bf16 in one part
  1 layer, 8 x 32 bf16 in one part
";
    assert_eq!(stdout_of(&mut command), expected);
    let stderr = String::from_utf8(command.output().unwrap().stderr).unwrap();
    assert!(stderr.contains("\"novel\", so this shape is a guess"));
}

#[test]
fn a_model_that_cannot_be_read_is_explained() {
    let sandbox = Sandbox::on("cpu");
    fs::write(sandbox.path("no.json"), r#"{"hidden_size": 8}"#).unwrap();
    fs::write(sandbox.path("zero.json"), r#"{"n_layer": 0}"#).unwrap();
    for (arguments, message) in [
        ("--model llama", "neither a file nor one of: llama-3-8b"),
        ("--model no.json", "it has no num_hidden_layers"),
        ("--model zero.json", "n_layer is 0"),
        ("--tp 3", "8 heads cannot be shared among 3 ranks"),
    ] {
        sandbox.fails(
            &mut sandbox.command(&format!("kv bench {arguments}")),
            message,
        );
    }
}
