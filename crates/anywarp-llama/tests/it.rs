//! The example, on a tiny model with random weights.

use anyhow::Result;
use anywarp::Device;
use anywarp::kv::Mover;
use anywarp::ops::Bits;
use clap::Parser;
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

use self::llama::config::Config;
use self::llama::conversation::Conversation;
use self::llama::model::Model;
use self::llama::weights::Weights;

#[allow(dead_code)]
#[path = "../examples/llama/main.rs"]
mod llama;

fn tiny() -> Value {
    json!({
        "model_type": "llama", "vocab_size": 101, "hidden_size": 64, "intermediate_size": 96,
        "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "rms_norm_eps": 1e-5,
    })
}

fn start(device: &Device, config: Value, prompt: &[u32]) -> Result<Conversation> {
    let config = Config::from_json(&config)?;
    let weights = Weights::random(device, &config)?;
    let mut conversation = Conversation::new(device, Model::new(device, config, weights, 64)?)?;
    conversation.append(prompt)?;
    Ok(conversation)
}

fn answer(conversation: &mut Conversation, limit: usize) -> Result<Vec<u32>> {
    let mut tokens = Vec::new();
    conversation.generate(limit, |token| {
        tokens.push(token);
        Ok(())
    })?;
    Ok(tokens)
}

#[anywarp::test]
fn a_conversation_goes_on_as_if_it_had_never_stopped(device: Device) -> Result<()> {
    let prompt = Vec::from_iter((0..35).map(|it| it * 7 % 101));
    let expected = answer(&mut start(&device, tiny(), &prompt)?, 8)?;
    assert!(expected.iter().any(|&it| it != expected[0]), "{expected:?}");

    let mut ending = tiny();
    ending["eos_token_id"] = json!([expected[7]]);
    let before_end = expected.iter().take_while(|&&it| it != expected[7]);
    assert!(
        answer(&mut start(&device, ending, &prompt)?, 8)?
            .iter()
            .eq(before_end)
    );

    // This time the cache leaves the device after three tokens, and the next two come as a prompt.
    let mut conversation = start(&device, tiny(), &prompt)?;
    assert_eq!(answer(&mut conversation, 3)?, expected[..3]);
    let mut mover = Mover::new(&device)?;
    let on_host = conversation.offload(&mut mover)?;
    conversation.resume(&mut mover, &on_host)?;
    conversation.append(&expected[3..5])?;
    assert_eq!(answer(&mut conversation, 3)?, expected[5..]);
    Ok(())
}

#[anywarp::test]
fn quantised_weights_give_nearly_the_same_logits(device: Device) -> Result<()> {
    for is_tied in [false, true] {
        let logits = |bits| -> Result<Vec<f32>> {
            let mut config = tiny();
            config["head_dim"] = json!(32);
            config["tie_word_embeddings"] = json!(is_tied);
            let mut config = Config::from_json(&config)?;
            config.bits = bits;
            let weights = Weights::random(&device, &config)?;
            let mut model = Model::new(&device, config, weights, 4)?;
            device.stream().upload(&[3, 1, 4, 0], &mut model.history)?;
            model.prefill(device.stream(), 0..2)?;
            model.capture_step(&device)?.launch(&device)?;
            Ok(model.logits.to_host()?)
        };
        let exact = logits(None)?;
        let size: f32 = exact.iter().map(|it| it * it).sum();
        for (bits, range) in [(Bits::Four, 0.03..0.3), (Bits::Eight, 0.0..0.03)] {
            let pairs = exact.iter().zip(logits(Some(bits))?);
            let error = (pairs.map(|(a, b)| (a - b).powi(2)).sum::<f32>() / size).sqrt();
            assert!(range.contains(&error), "{bits:?} are off by {error}");
        }
    }
    Ok(())
}

#[anywarp::test]
fn random_weights_give_a_speed(device: Device) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let config = folder.path().join("config.json").display().to_string();
    std::fs::write(&config, tiny().to_string())?;
    let options = llama::Options::parse_from(["llama", "--random", &config, "--tokens", "3"]);
    let mut out = Vec::new();
    llama::run(&device, &options, &mut out)?;
    let out = String::from_utf8(out)?;
    assert!(
        out.starts_with("\n3 tokens on ") && out.ends_with(" tokens/s\n"),
        "{out}"
    );
    Ok(())
}

#[test]
fn a_model_that_would_be_misread_is_refused() {
    for (key, value) in [
        ("model_type", json!("qwen2")),
        ("attention_bias", json!(true)),
        ("num_attention_heads", json!(0)),
        ("hidden_act", json!("gelu")),
        ("rope_scaling", json!({ "rope_type": "yarn" })),
    ] {
        let mut config = tiny();
        config[key] = value;
        let error = Config::from_json(&config).err().expect(key).to_string();
        assert!(error.contains(&key[..4]), "{error}");
    }
}

#[test]
fn a_chat_template_is_cut_at_the_answers() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let template = "{{ bos_token }}{% for m in messages %}\n{{ m.role }}: {{ m.content.strip() }};\
                    {% endfor %}{% if add_generation_prompt %}assistant: {% endif %}";
    let settings = json!({ "bos_token": { "content": "<s>" }, "chat_template": template });
    std::fs::write(
        folder.path().join("tokenizer_config.json"),
        settings.to_string(),
    )?;
    let prompts = [" Hello ", "{{ 1 }}"].map(String::from);
    assert_eq!(
        llama::chat::apply_template(folder.path(), &prompts)?,
        ["<s>user: Hello;assistant: ", ";user: {{ 1 }};assistant: "]
    );
    Ok(())
}

#[test]
fn a_damaged_checkpoint_is_named() -> Result<()> {
    let (folder, device) = (tempfile::tempdir()?, Device::cpu()?);
    let config = Config::from_json(&tiny())?;
    let failure = || {
        format!(
            "{:#}",
            Weights::read(&device, &config, folder.path())
                .err()
                .unwrap()
        )
    };
    assert!(failure().contains("has neither model.safetensors nor"));

    let name = "model.layers.0.input_layernorm.weight";
    let file_of = |len: usize| -> Result<Vec<u8>> {
        let bytes = vec![0; 4 * len];
        let tensor = TensorView::new(Dtype::F32, vec![len], &bytes)?;
        Ok(safetensors::serialize([(name, tensor)], None)?)
    };
    let index = json!({ "weight_map": { name: "shard" } }).to_string();
    std::fs::write(folder.path().join("model.safetensors.index.json"), index)?;
    for (bytes, expected) in [
        (
            b"version https://git-lfs".to_vec(),
            "shard: it is no safetensors file",
        ),
        (file_of(64)?[..200].to_vec(), "shard: it is cut short"),
        (
            file_of(63)?,
            "its shape is [63], but config.json implies [1, 64]",
        ),
        (file_of(64)?, "q_proj.weight: the checkpoint lacks it"),
    ] {
        std::fs::write(folder.path().join("shard"), bytes)?;
        assert!(failure().contains(expected), "{}", failure());
    }
    Ok(())
}
