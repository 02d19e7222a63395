//! The host's mistakes with memory fail under `anywarp exec`, and their corrected twins succeed.

use anyhow::Result;

use crate::cuda_programs::PROGRAMS;
use crate::harness::{Harness, Outcome};

/// Each case of `faults/host_memory.cu`, with what its report says.
const CASES: &[(&str, &str)] = &[
    ("dereference", "offset 8 of device memory (64 bytes"),
    ("dereference_freed", "offset 0 of the freed allocation"),
    ("refill_small", "the host writes byte 0 of pinned memory"),
    ("refill_large", "the host writes byte"),
    ("refill_and_exit", "the host writes byte 0"),
    ("refill_registered", "the host writes byte 0"),
    #[cfg(target_arch = "x86_64")]
    ("read_the_next_slot", "reads byte 4 of pinned memory"),
    ("read_small_download", "byte 0 of pinned memory"),
    ("read_large_download", "byte 0 of pinned memory"),
    ("read_managed", "byte 12 of managed memory"),
    ("read_managed_sum", "byte 0 of managed memory"),
    ("write_beside_a_kernel", "byte 4 of managed memory"),
    ("refill_after_graph", "a copy in graph node 0 reads"),
    ("host_function_on_the_wrong_stream", "stream-race: the host"),
    ("double_buffer_small", "the host writes byte"),
    ("double_buffer_large", "the host writes byte"),
    ("flag_not_polled", "stream-race: kernel"),
    #[cfg(target_arch = "x86_64")]
    ("flag_set_by_a_copy", "the host reads byte 0"),
    #[cfg(target_arch = "x86_64")]
    ("flag_read_only_once", "the host reads byte 0"),
    ("result_read_before_its_flag", "byte 8192 of pinned memory"),
    ("result_beside_a_waiting_kernel", "byte 0 of pinned memory"),
    ("upload_not_awaited", "a copy from pageable memory"),
    ("copy_past_the_end", "bytes 0..1001 of an allocation"),
    ("memset_past_the_end", "bytes 4..1004 of an allocation"),
    ("copy_past_a_variable", "bytes 1..1001 of a variable"),
    ("double_free", "freed a second time"),
    ("double_free_async", "freed a second time"),
    ("shared_not_cleared", "wrong answer"),
    ("overrun_in_a_pool", "write at offset 124 of"),
];

#[test]
#[ignore = "needs a CUDA compiler"]
fn each_mistake_fails_and_its_twin_succeeds() -> Result<()> {
    let harness = Harness::new()?;
    harness
        .cc(&harness.tools()?.nvcc12()?)
        .args(["-std=c++17", "-arch=compute_80", "-o", "program", "-I"])
        .arg(harness.prefix.join("include"))
        .arg(harness.source(PROGRAMS).join("faults/host_memory.cu"))
        .succeeds()?;
    for (name, report) in CASES {
        harness.exec("./program").arg(name).fails_with(report)?;
        harness.exec("./program").args([name, "fixed"]).succeeds()?;
    }
    Ok(())
}
