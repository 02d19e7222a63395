//! The checked-in kernels, read for a fault of their compiler's.

use std::collections::HashMap;

/// Instructions whose first operand is not a result.
const NO_RESULT: [&str; 3] = ["st.", "bra", "prefetch."];

/// The registers of one kernel that are read in a line before the first that writes them, in the
/// same basic block. On a loop's first pass they hold garbage, though zero on the CPU device.
fn read_too_soon(kernel: &str) -> Vec<&str> {
    let mut writes: HashMap<&str, usize> = HashMap::new();
    let mut read_here = Vec::new();
    let mut suspects = Vec::new();
    for line in kernel.lines().map(str::trim) {
        if line.starts_with('$') || line.contains("bra") {
            read_here.clear();
        }
        if line.starts_with(['.', '/', '@']) {
            continue;
        }
        let words = line.split(|c: char| !c.is_alphanumeric() && c != '%');
        let mut registers = words.filter(|word| word.starts_with('%'));
        let has_result = !NO_RESULT.iter().any(|name| line.starts_with(name));
        let result = has_result.then(|| registers.next()).flatten();
        read_here.extend(registers);
        if let Some(result) = result {
            *writes.entry(result).or_default() += 1;
            suspects.extend(read_here.contains(&result).then_some(result));
        }
    }
    suspects.retain(|register| writes[register] == 1);
    suspects
}

/// nvcc 12.0 can move the computation of a loop's counter below the test that reads it.
#[test]
fn no_register_is_read_before_it_is_written() {
    let faulty = "$L1:\n setp.lt.u32 %p1, %r9, %r7;\n add.s32 %r9, %r5, %r8;\n @%p1 bra $L1;";
    assert_eq!(read_too_soon(faulty), ["%r9"]);

    let modules = [
        anywarp_kv_kernels::KV_COPY,
        anywarp_kv_kernels::KV_FP8,
        anywarp_kv_kernels::KV_INT8,
        anywarp_kv_kernels::KV_TRANSPOSE,
    ];
    for kernel in modules.concat().iter().flat_map(|ptx| ptx.split(".entry ")) {
        assert_eq!(
            read_too_soon(kernel),
            [""; 0],
            "in {:?}",
            kernel.lines().next()
        );
    }
}
