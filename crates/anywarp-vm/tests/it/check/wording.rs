//! What a report says of where a bug is, and of how to fix it.

use anywarp_vm::{Module, Report};

use crate::support::{HEADER, fault, run, shape};

/// The race of a kernel whose lanes all store to one word, after some directives of each kind.
fn race(files: &str, entry: &str, attributes: &str, locs: &str) -> Report {
    let text = format!(
        "{HEADER}{files}
        .entry {entry}(.param .u64 in, .param .u64 out) {attributes} {{
            .reg .b32 %t; .reg .b64 %out;
            ld.param.u64 %out, [out]; mov.u32 %t, %tid.x;
            {locs}
            st.u32 [%out], %t;
        }}"
    );
    let module = Module::parse(text.as_bytes()).unwrap();
    fault(run(&module, shape(1, 32), &[0], 4))
}

#[test]
fn advice_is_in_the_language_of_the_kernel() {
    for (file, entry, attributes, barrier) in [
        ("", "k", "", "bar.warp.sync"),
        (".file 1 \"k.cu\"", "k", "", "__syncwarp()"),
        (".file 1 \"k.rs\"", "k", "", "warp_sync()"),
        (".file 1 \"k.py\"", "k", ".reqntid 32", "tl.debug_barrier()"),
        ("", "_ZN6cudapy1kEv", "", "cuda.syncwarp()"),
    ] {
        let report = race(file, entry, attributes, "");
        assert!(report.notes[0].contains(barrier), "{report}");
    }
}

#[test]
fn a_report_gives_the_users_inlined_calls_and_plain_names() {
    let files = r#".file 1 "main.cu" .file 2 "helper.h" .file 3 "cuda/include/thrust/for_each.h""#;
    let locs = ".loc 1 30 5
                .loc 3 90 1, function_name f, inlined_at 1 30 5
                .loc 1 12 9, function_name g, inlined_at 3 90 1
                .loc 2 7 3, function_name h, inlined_at 1 12 9
                .loc 3 55 1, function_name i, inlined_at 2 7 3";
    let report = race(files, "_ZN4demo4fillILi3EEEvPi", "", locs);
    let location = report.location.as_ref().unwrap();
    let callers: Vec<_> = location.callers.iter().map(ToString::to_string).collect();
    assert_eq!(location.to_string(), "helper.h:7:3");
    assert_eq!(callers, ["main.cu:12:9", "main.cu:30:5"]);
    let text = report.to_string();
    assert!(text.contains("`demo::fill<3>`"), "{text}");
    assert!(text.contains("called from main.cu:30:5"), "{text}");
}
