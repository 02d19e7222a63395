//! Draws the summary in the performance page, so that its figures are written only once.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use xshell::Shell;

const PAGE: &str = "docs/performance.md";
const CHART: &str = "docs/images/speed.svg";

const WIDTH: f64 = 880.0;
const ROW: f64 = 22.0;
/// Where a speed-up of one is drawn, and how far each doubling goes from there.
const PARITY: f64 = 520.0;
const DOUBLING: f64 = 38.0;

/// A row of the table: the work, the peer, and how many times as fast we are.
struct Bar<'a> {
    work: &'a str,
    peer: &'a str,
    ratio: f64,
}

pub(crate) fn draw(shell: &Shell) -> Result<()> {
    Ok(shell.write_file(CHART, render(&shell.read_file(PAGE)?)?)?)
}

pub(crate) fn check(shell: &Shell) -> Result<()> {
    let is_current = shell.read_file(CHART)? == render(&shell.read_file(PAGE)?)?;
    ensure!(is_current, "{CHART} is stale; run `cargo xtask chart`");
    Ok(())
}

fn render(page: &str) -> Result<String> {
    let is_row = |line: &&str| line.starts_with('|');
    let table = page.lines().skip_while(|line| !is_row(line));
    let bars = table.take_while(is_row).skip(2).map(parse);
    let bars: Vec<_> = bars.collect::<Result<_>>()?;

    let bottom = ROW * (bars.len() + 1) as f64;
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
"#,
        bottom + ROW
    );
    for ratio in [0.5, 1.0, 2.0, 8.0, 32.0, 128.0] {
        let x = position(ratio);
        let y = bottom + 14.0;
        let colour = if ratio == 1.0 { "black" } else { "#ddd" };
        writeln!(svg, r#"<path d="M{x} 12V{bottom}" stroke="{colour}"/>"#)?;
        writeln!(
            svg,
            r#"<text x="{x}" y="{y}" text-anchor="middle">{ratio}x</text>"#
        )?;
    }
    for (row, Bar { work, peer, ratio }) in (1..).zip(bars) {
        let y = ROW * f64::from(row) + 8.0;
        let end = position(ratio);
        let colour = if ratio < 1.0 { "#c4553b" } else { "#2f6fb3" };
        let label = end.max(PARITY) + 6.0;
        let work = escape(work);
        let peer = escape(peer);
        writeln!(
            svg,
            r##"<text x="8" y="{y}">{work}<tspan x="330" fill="#666">{peer}</tspan></text>"##
        )?;
        writeln!(
            svg,
            r#"<path d="M{PARITY} {}H{end}" stroke="{colour}" stroke-width="14"/>"#,
            y - 4.0
        )?;
        writeln!(svg, r#"<text x="{label}" y="{y}">{ratio}x</text>"#)?;
    }
    Ok(svg + "</svg>\n")
}

fn parse(row: &str) -> Result<Bar<'_>> {
    let bar = || {
        let mut cells = row.split('|').skip(1).map(str::trim);
        let work = cells.next()?;
        let peer = cells.next()?;
        let ratio = cells.next()?.trim_matches('*').strip_suffix('x')?;
        let ratio = ratio.parse().ok()?;
        Some(Bar { work, peer, ratio })
    };
    bar().with_context(|| format!("{PAGE}: expected `| work | peer | 2.5x |`, found `{row}`"))
}

fn position(ratio: f64) -> f64 {
    (PARITY + DOUBLING * ratio.log2()).round()
}

fn escape(text: &str) -> String {
    text.replace('`', "")
        .replace('&', "&amp;")
        .replace('<', "&lt;")
}
