//! `kv bench`. Its figures are not judged here, only that it makes them.

use std::fs;

use crate::sandbox::{Sandbox, on_both_devices, stdout_of};

const CONFIG: &str =
    "\u{feff}{\r\n\"torch_dtype\": \"float16\", \"text_config\": {\"head_dim\": null,
    \"num_hidden_layers\": 3, \"num_attention_heads\": 8, \"num_key_value_heads\": 4,
    \"hidden_size\": 512}}";

on_both_devices!(a_config_gives_a_figure_for_each_transfer);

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
