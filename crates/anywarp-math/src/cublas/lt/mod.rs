//! cuBLASLt, in which descriptors hold a product's arguments and an epilogue may follow it.

mod descriptor;
mod epilogue;
mod logger;
mod matmul;
