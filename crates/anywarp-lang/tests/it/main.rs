//! What the IR and the PTX look like. `anywarp-kernel-tests` tests what they do.

fn ptx(source: &str) -> String {
    let item = source.parse().unwrap();
    let options = quote::quote!(block_size = (64, 1));
    let text = anywarp_lang::ptx(options, item).unwrap().concat();
    // Source that is parsed from a string has a made-up file name.
    text.lines()
        .filter(|line| !line.starts_with(".file"))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Snapshots both forms of a kernel, as `NAME_ir` and `NAME_ptx`.
fn snapshot(name: &str, source: &str) {
    let options = quote::quote!(block_size = (64, 1));
    let ir = anywarp_lang::ir(options, source.parse().unwrap()).unwrap();
    insta::assert_snapshot!(format!("{name}_ir"), ir.concat(), source);
    insta::assert_snapshot!(format!("{name}_ptx"), ptx(source), source);
}

#[test]
fn saxpy() {
    snapshot(
        "saxpy",
        "fn saxpy(a: f32, x: &[f32], y: &mut [f32], n: u32) {
        let i = block_idx_x() * block_dim_x() + thread_idx_x();
        if i < n {
            y[i] += a * x[i];
        }
    }",
    );
}

#[test]
fn a_loop_carries_its_variables_in_edge_moves() {
    snapshot(
        "loop",
        "fn gcd(out: &mut [u32], mut a: u32, mut b: u32) {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        out[0] = a;
    }",
    );
}

#[test]
fn shared_memory_with_a_barrier() {
    snapshot(
        "shared",
        "fn reverse(x: &mut [f32]) {
        let tile = shared_mem![f32; 64];
        let i = thread_idx_x();
        tile[i] = x[i];
        bar_sync();
        x[i] = tile[i ^ 63];
    }",
    );
}

#[test]
fn a_matrix_instruction_is_guarded() {
    snapshot(
        "mma",
        "fn product(out: &mut [f32], a: u32, b: u32) {
        let once = mma_f16([a; 4], [b; 2], [0.0; 4]);
        let twice = mma_f16([a; 4], [b; 2], once);
        out[thread_idx_x()] = twice[0];
    }",
    );
}

#[test]
fn a_loop_that_lanes_leave_together_is_guarded_before_it_starts() {
    let guards_in_loop = |rounds: &str| {
        let text = ptx(&format!(
            "fn f(out: &mut [f32], a: u32, n: u32) {{
            let mut c = [0.0; 4];
            #[unroll(1)]
            for _ in 0..{rounds} {{ c = mma_f16([a; 4], [a; 2], c); }}
            out[0] = c[0];
        }}"
        ));
        let (before, _) = text.split_once("mma.sync").unwrap();
        assert!(before.contains("vote.sync"), "{text}");
        before
            .rsplit("$block")
            .next()
            .unwrap()
            .contains("vote.sync")
    };
    assert!(!guards_in_loop("n + block_idx_x()"));
    assert!(guards_in_loop("n + lane_idx()"));
    assert!(guards_in_loop(
        "if lane_idx() < n { out[1] = 0.0; 1 } else { n }"
    ));
}

#[test]
fn the_header_and_declarations_follow_from_the_instructions() {
    let preamble = |body: &str| {
        let text = ptx(&format!("fn f(x: &mut [u32]) {{ {body} }}"));
        text.split("\n\n").next().unwrap().to_owned()
    };
    let header = |sm| format!(".version 7.0\n.target sm_{sm}\n.address_size 64");
    assert_eq!(preamble("x[0] = 1;"), header(70));
    assert_eq!(preamble("cp_async_commit();"), header(80));
    assert_eq!(preamble("if false { cp_async_commit(); }"), header(70));
    assert_eq!(preamble("let _ = dynamic_shared_mem![u32];"), header(70));
    assert!(preamble("x[0] = dynamic_shared_mem![u32][0];").ends_with("dynamic_shared[];"));
    assert!(preamble("println!();").contains(" vprintf("));
}

#[test]
fn indices_known_to_be_in_bounds_are_not_checked() {
    let text = ptx("fn known(x: &mut [u32], seed: u32) {
        let tile = shared_mem![u32; 256];
        let mut k = 0;
        while k < 4 {
            tile[thread_idx_x() * 4 + k] = tile[seed % 256] + tile[seed as u8];
            k += 1;
        }
        for i in (thread_idx_x() as usize..x.len()).step_by(64) {
            x[i] = 0;
        }
        if (seed as usize) < x.len() {
            x[seed] = 1;
        }
    }");
    assert!(!text.contains("$fail"), "{text}");
}

#[test]
fn a_branch_whose_sides_meet_at_once_is_a_jump() {
    let text = ptx("fn f(x: &mut [u32], n: u32) { if n > 1 { let _unused = n + 1; } x[0] = n; }");
    assert!(!text.contains("bra $block"), "{text}");
}

#[test]
fn an_array_needs_memory_only_for_a_run_time_index() {
    let with_index = |index| {
        ptx(&format!(
            "fn f(x: &mut [f32], n: usize) {{
        let mut sums = [0.0; 8];
        for round in 0..n {{
            for i in 0..8 {{ sums[i] += x[round + i]; }}
        }}
        x[0] = sums[{index}];
    }}"
        ))
    };
    assert!(!with_index("7").contains(".local"));
    assert!(with_index("n").contains(".local"));
}

#[test]
fn long_and_deep_code_compiles() {
    let chain: String = (0..100)
        .map(|i| format!("if n == {i} {{ x[{i}] += 1; }} else "))
        .collect();
    let nest = format!(
        "{}x[n] += 1;{}",
        "for i in 0..n { x[i] ^= 1; ".repeat(10),
        "}".repeat(10)
    );
    let text = ptx(&format!(
        "fn f(x: &mut [u32], n: u32) {{ {chain} {{}} {nest} }}"
    ));
    assert!(text.matches("st.global").count() > 110);
}

#[test]
fn bytes_of_an_unknown_layout_are_refused_with_advice() {
    let cases = [
        (
            "reinterpret::<[u8; 3]>(x[0])",
            "`u32` has 4 bytes, but `[u8; 3]` has 3",
        ),
        ("reinterpret::<Pair>(x[0])", "use `view` for `Pair`"),
        ("x.view::<Pair>()", "`#[repr(C)]` structs"),
        ("x.view::<[u32; 0]>()", "must have a size"),
        ("Half2::from_bits(x[0])", "write `Half2::<T>`"),
    ];
    for (expression, advice) in cases {
        let kernel = format!("fn f(x: &[u32]) {{ struct Pair(u16, u16); let y = {expression}; }}");
        let outcome = anywarp_lang::ptx(quote::quote!(block_size = 1), kernel.parse().unwrap());
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(advice), "{expression}: {error}");
    }
}
