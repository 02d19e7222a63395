//! What loads, and what is said about PTX that does not.

use anywarp_vm::{Module, ParamInfo, ParseError, ParseErrorKind};
use fastrand::Rng;

use crate::support::{HEADER, data, source};

fn refusal(text: &str) -> ParseError {
    Module::parse(text.as_bytes()).unwrap_err()
}

#[test]
fn errors_have_a_kind_and_a_place() {
    assert_eq!(refusal("").kind, ParseErrorKind::NotPtx);
    assert_eq!(refusal("\u{7f}ELF").kind, ParseErrorKind::NotPtx);
    assert_eq!(
        refusal(".version 99.0 .target sm_80").kind,
        ParseErrorKind::VersionTooNew
    );
    let error = refusal(&format!(
        "{HEADER}.entry k() {{ /* two\nlines */  frob.u32; }}"
    ));
    assert_eq!(error.kind, ParseErrorKind::Invalid);
    assert_eq!(
        error.to_string(),
        "line 5, column 11: `frob.u32`: unknown instruction"
    );
}

#[test]
fn bad_instructions_are_refused_with_their_cause() {
    let cases = [
        ("add.s32 %r3, %r4;", "takes 3 operands, not 2"),
        ("add.s32 %r3, %r4, %r16;", "`%r16` is not declared"),
        (
            "add.s32 %r3, %r4, %rd1;",
            "a .b64 register cannot be used as .s32",
        ),
        ("add.s32 %r3, %r4, 1.5;", "float constant"),
        ("add.s32 1, %r4, %r4;", "a destination must be a register"),
        ("add.lo.s32 %r3, %r4, %r4;", "`.lo` is not supported here"),
        ("mul.s32 %r3, %r4, %r4;", "needs one of .lo, .hi, .wide"),
        ("ld.v2.u32 {%r3}, [in];", "must have 2 parts"),
        ("st.param.u64 [input], 0;", "read-only"),
        ("ld.shared.u32 %r3, [input];", "not in shared memory"),
        ("bra INNER; { INNER: }", "`INNER` is not a label in scope"),
        ("TWICE: TWICE:", "declared twice"),
        ("call missing;", "declared but not defined"),
        ("mov.u32 %r3, 1 / 0;", "`/` is undefined"),
        (
            "tex.2dms.v4.s32.s32 {%r3, %r4, %r5, %r6}, [in, {%r7}];",
            "multisampled textures are not supported",
        ),
        ("wgmma.fence.sync.aligned;", "needs `.target sm_90a`"),
        ("st.bulk.weak.shared::cta [%r3], 64, 0;", "Blackwell"),
        (
            "cp.async.bulk.global.global.bulk_group [out], [in], 16;",
            "cannot go from global to global memory",
        ),
    ];
    for (body, cause) in cases {
        let text = source(".extern .func missing();", body);
        let error = refusal(&text);
        assert!(error.message.contains(cause), "{body}: {error}");
        assert_eq!(
            text.lines().nth(error.line as usize - 1).map(str::trim),
            Some(body)
        );
    }
}

#[test]
fn bad_matrix_forms_are_refused_with_their_cause() {
    let wgmma =
        |form, rest| format!("wgmma.mma_async{form} {{%r3, %r4, %r5, %r6}}, in, out, {rest};");
    let sparse = |form, selector| {
        format!(
            "mma.sp.sync.aligned.{form} {{%r3, %r4}}, {{%r5, %r6}}, {{%r7, %r8}}, {{%r3, %r4}}, %r9, {selector};"
        )
    };
    let cases = [
        (
            wgmma(".m64n8k8.f32.f16.f16", "1, 1, 1, 0, 0"),
            "K must be 16",
        ),
        (
            wgmma(".m64n12k16.f32.f16.f16", "1, 1, 1, 0, 0"),
            "multiple of 8",
        ),
        (
            wgmma(".m64n16k16.f32.f16.f16", "1, 1, 1, 0, 0"),
            "must have 8 parts",
        ),
        (
            wgmma(".m32n8k16.f32.f16.f16", "1, 1, 1, 0, 0"),
            "needs a shape",
        ),
        (
            wgmma(".m64n8k16.f32.f16.bf16", "1, 1, 1, 0, 0"),
            "do not go together",
        ),
        (
            wgmma(".m64n8k16.f32.f16.f16", "1, 2, 1, 0, 0"),
            "must be 1 or -1",
        ),
        (
            wgmma(".m64n8k8.f32.tf32.tf32", "1, 1, 1, 0, 1"),
            "takes 6 operands",
        ),
        (wgmma(".m64n40k32.s32.s8.s8", "1"), "for integers"),
        (
            wgmma(".sp.m64n8k64.s32.s8.s8", "%r7, 1, 1"),
            "selector must be below 1",
        ),
        (
            sparse("m16n8k16.row.col.f16.f16.f16.f16", 4),
            "selector must be below 4",
        ),
        (
            sparse("m16n8k8.row.col.f16.f16.f16.f16", 0),
            "no sparse product",
        ),
        (
            "setmaxnreg.inc.sync.aligned.u32 100;".to_owned(),
            "multiple of 8",
        ),
    ];
    for (body, cause) in cases {
        let error = refusal(&source("", &body).replace("sm_90", "sm_90a"));
        assert!(error.message.contains(cause), "{body}: {error}");
    }
}

#[test]
fn versions_and_targets_must_have_what_is_used() {
    assert!(
        refusal(".version 6.0 .target sm_80")
            .message
            .contains("needs `.version 7.0`")
    );
    let text = source("", "elect.sync %r3|%p1, -1;").replace("sm_90", "sm_80");
    assert!(refusal(&text).message.contains("needs `.target sm_90`"));
}

#[test]
fn input_past_a_limit_is_refused() {
    let cases = [
        ("", "{".repeat(100_000), "nested more than 64"),
        (
            "",
            format!("mov.u32 %r3, {}1;", "(-".repeat(100_000)),
            "nested more than 64",
        ),
        ("", ".local .b8 big[600000];".to_owned(), "512 KiB"),
        (
            ".global .b64 big[1 << 40][1 << 40];",
            String::new(),
            "64 GiB",
        ),
        (".const .b8 big[65537];", String::new(), "64 KiB"),
        (".shared .b8 big[300000];", String::new(), "256 KiB"),
        (
            ".entry wide(.param .b8 big[40000]) {}",
            String::new(),
            "32764",
        ),
        (
            ".global .b8 few[2] = {1, 2, 3};",
            String::new(),
            "more than 2",
        ),
    ];
    for (globals, body, cause) in cases {
        let error = refusal(&source(globals, &body));
        assert!(error.message.contains(cause), "{error}");
    }
}

#[test]
fn text_loads_as_editors_and_drivers_hand_it_over() {
    let text = source(
        "",
        ".reg .b32 %many<4000000000>; mov.b32 %many3999999999, 1;",
    )
    .replace('\n', "\r\n");
    let bytes = [b"\xef\xbb\xbf// caf\xe9\r\n", text.as_bytes(), b"\0\0"].concat();
    assert_eq!(Module::parse(&bytes).unwrap().find_kernel("test"), Some(0));
}

#[test]
fn a_kernel_is_described_with_what_it_calls() {
    let text = format!(
        "{HEADER} .shared .align 8 .b8 used[12]; .shared .b8 unused[100]; .const .b32 constants[3];
        .func helper() {{ st.shared.b8 [used], 0; }}
        .entry k(.param .u8 a, .param .align 16 .b8 b[20], .param .u64 .ptr .global .align 1 c) .maxntid 128 {{
            .shared .b32 own; .local .b8 scratch[24]; st.shared.b32 [own], 0; call helper;
        }}"
    );
    let module = Module::parse(text.as_bytes()).unwrap();
    let [info] = module.kernels() else {
        panic!("{module:?}")
    };
    assert_eq!(
        info.params,
        [(0, 1), (16, 20), (40, 8)].map(|(offset, size)| ParamInfo { offset, size })
    );
    assert_eq!(
        [
            info.param_bytes,
            info.static_shared_bytes,
            info.local_bytes,
            info.const_bytes
        ],
        [48, 16, 24, 12]
    );
    assert_eq!(info.max_threads, Some([128, 1, 1]));
}

/// A small, repeatable cousin of the fuzz target.
#[test]
fn damaged_modules_load_or_are_refused_at_a_real_line() {
    let mut random = Rng::with_seed(0);
    for name in ["calls", "debug", "groups", "pipeline"] {
        let text = std::fs::read_to_string(data(&format!("kernels/{name}.ptx"))).unwrap();
        let pieces: Vec<_> = text.split_inclusive([' ', '.', ',', ';', '\t']).collect();
        for _ in 0..150 {
            let mut damaged = pieces.clone();
            damaged[random.usize(..pieces.len())] = pieces[random.usize(..pieces.len())];
            let damaged = damaged.concat();
            if let Err(error) = Module::parse(damaged.as_bytes()) {
                assert!(
                    (1..=damaged.lines().count() + 1).contains(&(error.line as usize)),
                    "{error}"
                );
            }
        }
    }
}
