//! Bad input gets an error that names the cause, and leaves nothing behind.

use std::fs;

use safetensors::Dtype;

use crate::reference::{File, Tensor};
use crate::sandbox::Sandbox;

const FROM_LAYERS: &str = "in --to universal --out new/out";
const FROM_RANKS: &str = "ranks --to layers --out new/out";
const RANK_1: &str = "ranks/rank1.safetensors";

/// A sandbox with a cache of three layers and four heads in `in`.
fn with_layers() -> Sandbox {
    let sandbox = Sandbox::on("cpu");
    File::uniform(Dtype::F16, 3, [4, 5, 8]).save(&sandbox.path("in"));
    sandbox
}

/// The same, also converted to two ranks in `ranks`.
fn with_ranks() -> Sandbox {
    let sandbox = with_layers();
    sandbox.convert("in --to universal --tp 2 --out ranks");
    sandbox
}

#[track_caller]
fn refuses_layers(message: &str, change: impl FnOnce(&mut File)) {
    let sandbox = with_layers();
    File::edit(&sandbox.path("in"), change);
    sandbox.refuses(FROM_LAYERS, message);
}

#[track_caller]
fn refuses_tensor(name: &str, dtype: Dtype, shape: &[usize], message: &str) {
    let tensor = Tensor::random(dtype, shape);
    refuses_layers(message, |file| {
        file.tensors.insert(name.to_owned(), tensor);
    });
}

#[track_caller]
fn refuses_metadata(key: &str, value: &str, message: &str) {
    let sandbox = with_ranks();
    File::edit(&sandbox.path(RANK_1), |file| {
        file.metadata.insert(key.to_owned(), value.to_owned());
    });
    sandbox.refuses(FROM_RANKS, message);
}

#[test]
fn truncated_files() {
    let sandbox = with_ranks();
    for (name, arguments) in [("in", FROM_LAYERS), (RANK_1, FROM_RANKS)] {
        let bytes = fs::read(sandbox.path(name)).unwrap();
        for length in [0, 5, 40, bytes.len() - 1] {
            fs::write(sandbox.path(name), &bytes[..length]).unwrap();
            sandbox.refuses(arguments, &format!("{name} is truncated"));
        }
    }
}

#[test]
fn files_of_other_kinds() {
    let sandbox = Sandbox::on("cpu");
    sandbox.refuses(FROM_LAYERS, "cannot read in: No such file");
    for (bytes, message) in [
        (&b"PK\x03\x04\x14\0\x08\x08"[..], "torch.save"),
        (b"version https://git-lfs", "git lfs pull"),
        (b"some plain text", "not a safetensors file"),
        (b"\x02\0\0\0\0\0\0\0{]", "valid safetensors header"),
        (b"\x02\0\0\0\0\0\0\0{}", "holds no KV cache"),
        (b"\x02\0\0\0\0\0\0\0{}more", "4 bytes after its last tensor"),
    ] {
        fs::write(sandbox.path("in"), bytes).unwrap();
        sandbox.refuses(FROM_LAYERS, message);
    }
    fs::create_dir(sandbox.path("ranks")).unwrap();
    sandbox.refuses(FROM_RANKS, "it has no rank0.safetensors");
}

#[test]
fn headers_that_the_specification_forbids() {
    let sandbox = Sandbox::on("cpu");
    let key = |shape: &str, offsets: &str| {
        format!(r#""key_cache.0":{{"dtype":"U8","shape":{shape},"data_offsets":{offsets}}}"#)
    };
    let whole = key("[1,2,4]", "[0,8]");
    for (entries, message) in [
        (
            format!("{whole},{}", key("[1,4,2]", "[0,8]")),
            "`key_cache.0` appears twice",
        ),
        (key("[1,1,4]", "[4,8]"), "invalid offset"),
        (key("[1,1,4]", "[0,4]"), "4 bytes after its last tensor"),
        (key("[1,2,2]", "[0,8]"), "invalid shape"),
        (key("[4294967296,4294967296,8]", "[0,8]"), "overflow"),
        (
            format!(r#""__metadata__":{{"step":1}},{whole}"#),
            "expected a string",
        ),
    ] {
        let header = format!("{{{entries}}}");
        let length = (header.len() as u64).to_le_bytes();
        fs::write(
            sandbox.path("in"),
            [&length, header.as_bytes(), &[0; 8]].concat(),
        )
        .unwrap();
        sandbox.refuses(FROM_LAYERS, message);
    }
}

#[test]
fn missing_tensors() {
    for (pattern, message) in [
        (
            "layers.1.key",
            "layer 1 has a value, but its key is missing",
        ),
        (
            "layers.2.value",
            "layer 2 has a key, but its value is missing",
        ),
        ("value", "only MLA, with one head"),
    ] {
        refuses_layers(message, |file| {
            file.tensors.retain(|name, _| !name.contains(pattern));
        });
    }
    let one_head = [1, 5, 8];
    refuses_layers("layer 0 has the same shape and both", |file| {
        *file = File::cache(Dtype::F16, &[(one_head, Some(one_head)), (one_head, None)]);
    });
}

#[test]
fn bad_tensors() {
    let key = "layers.1.key";
    let shape = &[1, 4, 5, 8];
    refuses_tensor(key, Dtype::BF16, shape, "mixed dtypes");
    refuses_tensor(key, Dtype::F16, &[0, 4, 5, 8], "a batch of 0");
    refuses_tensor(key, Dtype::F16, &[5, 8], "has the shape [5, 8]");
    refuses_tensor(key, Dtype::F16, &[1, 0, 5, 8], "has 0 heads");
    refuses_tensor("key_cache.1", Dtype::F16, shape, "layer 1 has two keys");
    refuses_tensor("key_cache.1", Dtype::F16, &[0], "layer 1 has two keys");
    refuses_layers("holds I64", |file| {
        *file = File::uniform(Dtype::I64, 1, [1, 1, 1]);
    });
}

#[test]
fn bad_options() {
    let sandbox = with_layers();
    for (options, message) in [
        ("universal --tp 3", "--tp 3 does not fit the 4 heads"),
        ("universal --tp 6", "such as 1, 2, 4, 8, 12"),
        ("universal --tp 0", "--tp"),
        ("universal --tp 4000", "--tp"),
        ("universal --block-size 0", "--block-size"),
        ("universal --block-size 4000000000", "the limit is 32 MiB"),
        ("layers --tp 2", "leave out --tp"),
    ] {
        sandbox.refuses(&format!("in --to {options} --out out"), message);
    }
    sandbox.refuses("in --to layers --out out/", "names a folder");
}

#[test]
fn missing_and_repeated_ranks() {
    let sandbox = with_ranks();
    sandbox.refuses(
        &format!("{RANK_1} --to layers --out out"),
        "rank 0 is missing",
    );
    sandbox.refuses(&format!("{RANK_1} {FROM_RANKS}"), "are both rank 1");
    sandbox.refuses(&format!("in {FROM_RANKS}"), "one cache at a time");
    fs::remove_file(sandbox.path(RANK_1)).unwrap();
    sandbox.refuses(FROM_RANKS, "rank 1 is missing");
}

#[test]
fn ranks_that_do_not_belong_together() {
    let sandbox = with_ranks();
    let swap_in = |options: &str| {
        sandbox.convert(&format!("in --to universal {options} --out other"));
        let stranger = sandbox.path("other/rank1.safetensors");
        fs::copy(stranger, sandbox.path(RANK_1)).unwrap();
    };
    for options in ["--tp 4", "--tp 2 --block-size 8"] {
        swap_in(options);
        sandbox.refuses(FROM_RANKS, "different conversions");
    }
    // One bit differs, and in a head of the other rank.
    File::edit(&sandbox.path("in"), |file| {
        file.tensors.get_mut("layers.2.value").unwrap().data[0] ^= 1;
    });
    swap_in("--tp 2");
    sandbox.refuses(FROM_RANKS, "ranks of different caches");
}

#[test]
fn damaged_data() {
    let sandbox = with_ranks();
    File::edit(&sandbox.path(RANK_1), |file| {
        file.tensors.get_mut("blocks").unwrap().data[3] ^= 0x10;
    });
    sandbox.refuses(FROM_RANKS, "does not match its recorded hash");
}

#[test]
fn a_damaged_replica() {
    let sandbox = with_ranks();
    sandbox.convert("in --to universal --tp 8 --out replicated");
    File::edit(&sandbox.path("replicated/rank1.safetensors"), |file| {
        file.tensors.get_mut("blocks").unwrap().data[3] ^= 0x10;
    });
    sandbox.refuses(
        "replicated --to layers --out back",
        "should hold the same heads",
    );
}

#[test]
fn bad_metadata() {
    refuses_metadata("anywarp.version", "3", "has format version 3");
    refuses_metadata("anywarp.rank", "2", "rank 2 of 2");
    refuses_metadata("anywarp.ranks", "two", "bad `anywarp.ranks`");
    refuses_metadata("anywarp.groups", "[]", "no layers");
    let huge = r#"[{"layers": [0, 1, 2], "parts": ["key", "value"], "heads": 4,
        "tokens": 18446744073709551615, "head_dim": 8}]"#;
    refuses_metadata("anywarp.groups", huge, "disagrees with its own metadata");
}
