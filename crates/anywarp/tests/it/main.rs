//! The facade through its public interface.

#[cfg(feature = "cpu")]
mod cuda_cpp;
#[cfg(feature = "cpu")]
#[cfg(feature = "cpu")]
mod testing;
