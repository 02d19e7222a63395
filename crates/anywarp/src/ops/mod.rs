//! Ready-made operators for neural networks, written in `#[gpu_kernel]`. They need the feature `ops`.
//!
//! Each takes a device or a stream, then its inputs, then its outputs. It checks their shapes, queues
//! its kernels, and returns without waiting. So it works in a capture and in a task as any launch does.

mod attention;
mod cache;
pub mod decode;
mod device;
mod error;
mod gemm;
mod matrix;
mod mma;
mod pages;
mod quantised;
mod rows;
mod rowwise;

pub use self::attention::{
    Attention, AttentionResult, Mask, PagedBatch, Qkv, Sequences, append, attention,
    attention_backward, decode_attention, decode_workspace_len, paged_attention,
};
pub use self::error::{Error, Result};
pub use self::gemm::{Activation, Gemm, GemmElement, gemm};
pub use self::matrix::{Matrix, MatrixMut, MatrixShape};
pub use self::pages::Pages;
pub use self::quantised::{Bits, QuantisedMatrix, quantised_linear};
pub use self::rowwise::{
    Llama3Scaling, Pairing, Rope, Sampling, argmax, layer_norm, rms_norm, rope, sample, softmax,
    swiglu,
};
