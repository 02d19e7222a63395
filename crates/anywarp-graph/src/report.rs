//! What a finished flow says about itself: counts, its graph as DOT, and its timeline.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::time::Duration;

use crate::dag::Dag;
use crate::raw::AccessMode;

/// The result of a flow that has succeeded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Report {
    /// What the flow did.
    pub stats: Stats,
    /// Empty unless [`Options::trace`](crate::Options::trace) was set.
    pub trace: Trace,
}

/// Counts of what a flow has asked of its devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Copies between places.
    pub copies: u64,
    /// Waits of one stream for another.
    pub waits: u64,
    /// Events recorded on streams.
    pub events: u64,
    /// How often work was [spread](crate::Spreading) onto the least recently used of its device's streams.
    pub stream_rotations: u64,
    /// Executable graphs that had to be made, since none of their shape was cached.
    pub graphs_made: u64,
    /// Executable graphs that an earlier flow or recording left on the device, and this flow took.
    pub graphs_reused: u64,
    /// Nodes of recordings' graphs that [`Flow::update`](crate::Flow::update) gave new arguments.
    pub updated_nodes: u64,
    /// Launches of executable graphs.
    pub graph_launches: u64,
    /// Kernel tasks that were launched at once, by themselves.
    pub immediate_tasks: u64,
    /// Kernel tasks that were held, and launched later with any others that were.
    pub held_tasks: u64,
    /// How often held tasks were launched with their narrow levels [chained](crate::Chaining).
    pub chained_flushes: u64,
}

/// The tasks and copies of a flow, with their times.
#[derive(Debug, Default)]
pub struct Trace {
    pub(crate) spans: Vec<Span>,
    pub(crate) data_names: HashMap<u64, String>,
}

#[derive(Debug)]
pub(crate) struct Span {
    /// `None` for a copy.
    pub(crate) task: Option<String>,
    pub(crate) uses: Vec<(u64, AccessMode)>,
    /// The device and the stream, or `None` for the host.
    pub(crate) track: Option<(usize, usize)>,
    pub(crate) start: Duration,
    pub(crate) end: Duration,
}

const COLOURS: [&str; 4] = ["#d6e8fa", "#dcf3d6", "#fbe6cf", "#ecdcf5"];

impl Trace {
    /// The tasks and their dependencies, for Graphviz. Each device has a colour.
    pub fn dot(&self) -> String {
        let mut dot = "digraph flow {\n  node [shape=box, style=\"rounded,filled\"];\n".to_owned();
        let mut dag = Dag::default();
        let tasks = self.spans.iter().filter(|span| span.task.is_some());
        for (node, span) in tasks.enumerate() {
            let label = escape(&format!("{}\n{}", self.title(span), self.uses(span)));
            let colour = |(device, _)| COLOURS[device % COLOURS.len()];
            let colour = span.track.map_or("white", colour);
            let _ = writeln!(
                dot,
                "  t{node} [label=\"{label}\", fillcolor=\"{colour}\"];"
            );
            for earlier in dag.add(span.uses.iter().copied()) {
                let _ = writeln!(dot, "  t{earlier} -> t{node};");
            }
        }
        dot + "}\n"
    }

    /// The timeline, as JSON in the trace-event format that Perfetto opens.
    pub fn perfetto(&self) -> String {
        let mut json = String::new();
        self.write_events(write_json::object(&mut json).array("traceEvents"));
        json
    }

    fn write_events(&self, mut events: write_json::Array) {
        // Perfetto takes a thread's number as unique among all processes, and shows it.
        let ids = |track: Option<(usize, usize)>| match track {
            Some((device, stream)) => (100 * (device + 1), 100 * (device + 1) + stream + 1),
            None => (1, 2),
        };
        let tracks: BTreeSet<_> = self.spans.iter().map(|span| span.track).collect();
        for track in tracks {
            let (pid, tid) = ids(track);
            let names = match track {
                Some((device, _)) => [format!("device {device}, id"), "stream".to_owned()],
                None => ["host, id".to_owned(), "thread".to_owned()],
            };
            for (kind, name) in ["process_name", "thread_name"].into_iter().zip(names) {
                let mut event = events.object();
                event.string("ph", "M").string("name", kind);
                event.number("pid", pid as f64).number("tid", tid as f64);
                event.object("args").string("name", &name);
            }
        }
        let microseconds = |time: Duration| time.as_nanos() as f64 / 1e3;
        for span in &self.spans {
            let (pid, tid) = ids(span.track);
            let mut event = events.object();
            event.string("ph", "X").string("name", &self.title(span));
            event.number("pid", pid as f64).number("tid", tid as f64);
            event.number("ts", microseconds(span.start));
            event.number("dur", microseconds(span.end.saturating_sub(span.start)));
            event.object("args").string("data", &self.uses(span));
        }
    }

    fn title(&self, span: &Span) -> String {
        let copy = || format!("copy {}", self.name(span.uses[0].0));
        span.task.clone().unwrap_or_else(copy)
    }

    fn uses(&self, span: &Span) -> String {
        let describe = |&(datum, mode): &(u64, AccessMode)| {
            let verb = match (mode.reads, mode.writes) {
                (true, true) => "updates",
                (false, true) => "writes",
                (_, false) => "reads",
            };
            format!("{verb} {}", self.name(datum))
        };
        let lines: Vec<_> = span.uses.iter().map(describe).collect();
        lines.join("\n")
    }

    fn name(&self, datum: u64) -> String {
        let name = self.data_names.get(&datum).cloned();
        name.unwrap_or_else(|| format!("data {datum}"))
    }
}

/// Graphviz expands backslashes and entities within a quoted label.
fn escape(text: &str) -> String {
    let text = text.replace('\\', "\\\\").replace('"', "\\\"");
    let text = text.replace('&', "&amp;").replace('\n', "\\n");
    text.replace(char::is_control, " ")
}
