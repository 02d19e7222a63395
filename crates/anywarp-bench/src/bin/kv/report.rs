//! The tables that the benchmark prints.

use std::time::Duration;

/// What a figure must reach.
#[derive(Clone, Copy)]
pub(crate) enum Target {
    /// This share of the plain copy's speed.
    OfCopy(f64),
    /// This many times the peer's speed.
    TimesPeer(f64),
    None,
}

/// One piece of work, timed in each way.
pub(crate) struct Row {
    pub(crate) bytes: usize,
    pub(crate) copy: Duration,
    pub(crate) rust: Duration,
    /// Through our C library, and through the peer.
    pub(crate) c: [Option<Duration>; 2],
}

pub(crate) fn heading(title: &str) {
    println!("\n{title:<46}   copy µs  GB/s   Rust      C   peer  x peer  target");
}

impl Row {
    pub(crate) fn print(&self, name: &str, target: Target) {
        let [c, peer] = self.c;
        let share = |time: Duration| self.copy.div_duration_f64(time);
        let slower = Some(self.rust).max(c);
        let times_peer = slower
            .zip(peer)
            .map(|(ours, peer)| peer.div_duration_f64(ours));
        let verdict = |figure: Option<f64>, least: f64| match figure {
            Some(figure) if figure < least => " MISSED",
            Some(_) => "",
            None => " not measured",
        };
        let target = match target {
            Target::OfCopy(least) => format!("{least:.2}{}", verdict(slower.map(share), least)),
            Target::TimesPeer(least) => format!("{least}x{}", verdict(times_peer, least)),
            Target::None => String::new(),
        };

        let [rust, c, peer] = [Some(self.rust), c, peer].map(|time| cell(time.map(share), 3));
        let rate = self.bytes as f64 / self.copy.as_secs_f64() / 1e9;
        let times_peer = cell(times_peer, 1);
        let micros = self.copy.as_secs_f64() * 1e6;
        println!(
            "{name:<46} {micros:>9.1} {rate:>5.0} {rust:>6} {c:>6} {peer:>6} {times_peer:>7}  {target}"
        );
    }
}

/// A target that a figure must not fall below, marked if it is missed.
pub(crate) fn at_least(figure: f64, least: f64) -> String {
    format!("{least}{}", if figure < least { " MISSED" } else { "" })
}

/// A target that a figure must not pass, marked if it is missed.
pub(crate) fn at_most(figure: f64, most: f64) -> String {
    format!("{most}{}", if figure > most { " MISSED" } else { "" })
}

pub(crate) fn cell(figure: Option<f64>, digits: usize) -> String {
    figure.map_or("-".into(), |figure| format!("{figure:.digits$}"))
}

/// A size in the largest unit that holds it whole.
pub(crate) fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units
        .iter()
        .find(|(shift, _)| bytes.trailing_zeros() >= *shift)
    {
        Some((shift, unit)) => format!("{} {unit}", bytes >> shift),
        None => format!("{bytes} B"),
    }
}
