//! The facade through its public interface.

#[cfg(feature = "cpu")]
mod cuda_cpp;
#[cfg(feature = "cpu")]
mod decode;
#[cfg(feature = "cpu")]
mod testing;
