//! Files of format version 1 open whole.

use std::fs;

use anywarp::Device;
use anywarp_kv_files::{Form, Source};
use safetensors::{Dtype, SafeTensors};

use crate::fixture;

/// The heads, tokens and head size of a layer's key, and then of its value if it has one.
type Layer = &'static [[usize; 3]];

const FULL: Layer = &[[4, 9, 4]; 2];
const SLIDING: Layer = &[[2, 3, 4]; 2];
const NARROW_VALUE: Layer = &[[4, 9, 6], [4, 9, 4]];
const TWO_HEADS: Layer = &[[2, 5, 4]; 2];
const THREE_HEADS: Layer = &[[3, 5, 7]; 2];
const LATENT: Layer = &[[1, 7, 18]];
const EMPTY: Layer = &[[2, 0, 4]; 2];

const CACHES: [(&str, Dtype, &[Layer]); 6] = [
    ("sharded", Dtype::BF16, &[FULL; 3]),
    ("replicated", Dtype::F16, &[TWO_HEADS; 2]),
    ("mla", Dtype::BF16, &[LATENT; 2]),
    (
        "sliding",
        Dtype::F32,
        &[FULL, SLIDING, FULL, NARROW_VALUE, SLIDING],
    ),
    ("fp8", Dtype::F8_E4M3, &[THREE_HEADS; 2]),
    ("no_tokens", Dtype::F64, &[EMPTY]),
];

#[anywarp::test]
fn both_forms_open_whole(device: Device) {
    for (name, dtype, layers) in CACHES {
        for input in [name.to_owned(), format!("{name}.safetensors")] {
            let folder = tempfile::tempdir().unwrap();
            let out = folder.path().join("out");
            let source = Source::open([fixture(&input)]).unwrap();
            source.convert(&device, Form::Layers, &out).unwrap();

            let bytes = fs::read(out).unwrap();
            let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
            assert_eq!(header.metadata().as_ref().unwrap()["model"], name);
            check_tensors(&SafeTensors::deserialize(&bytes).unwrap(), dtype, layers);
        }
    }
}

fn check_tensors(file: &SafeTensors, dtype: Dtype, layers: &[Layer]) {
    assert_eq!(file.len(), layers.concat().len());
    for (layer, shapes) in layers.iter().enumerate() {
        for (part, &[heads, tokens, head_dim]) in shapes.iter().enumerate() {
            let name = format!("layers.{layer}.{}", ["key", "value"][part]);
            let tensor = file.tensor(&name).unwrap();
            assert_eq!(tensor.dtype(), dtype);
            assert_eq!(tensor.shape(), [1, heads, tokens, head_dim]);
            let byte = |index| ((7 * index + 31 * layer + 101 * part) % 251) as u8;
            let expected: Vec<u8> = (0..tensor.data().len()).map(byte).collect();
            assert_eq!(tensor.data(), expected, "{name}");
        }
    }
}
