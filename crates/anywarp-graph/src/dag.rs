//! The dependencies between tasks, less those that others imply.

use std::collections::HashMap;

use crate::hazards::{AccessMode, LastUsers};

/// A node's number, or none.
type Node = Option<usize>;

/// A graph whose nodes are numbered in the order of the program.
#[derive(Debug, Default)]
pub(crate) struct Dag {
    /// For each node, those that it directly follows.
    edges: Vec<Vec<usize>>,
    /// For each node, bit `i` says that it follows the node `i + 1` before it. Looking no further
    /// back keeps pruning linear, at the price of a harmless edge now and then.
    ancestors: Vec<u128>,
    users: HashMap<u64, LastUsers<Node, Vec<Node>>>,
}

impl Dag {
    pub(crate) fn into_edges(self) -> Vec<Vec<usize>> {
        self.edges
    }

    /// Adds a node that uses these data, each once. Gives the nodes that it follows.
    pub(crate) fn add(&mut self, uses: impl Iterator<Item = (u64, AccessMode)>) -> &[usize] {
        let node = self.edges.len();
        let mut after = Vec::new();
        for (datum, mode) in uses {
            let users = self.users.entry(datum).or_default();
            let predecessors = users.predecessors(mode);
            // The readers follow the writer, so an edge from any of them implies the writer's.
            match predecessors.readers {
                [] => after.extend(predecessors.writer),
                readers => after.extend(readers.iter().flatten()),
            }
            users.add(Some(node), mode);
        }
        after.sort_unstable_by(|a, b| b.cmp(a));
        after.dedup();

        let mut known = 0u128;
        let shifted = |bits: u128, by: usize| if by < 128 { bits << by } else { 0 };
        after.retain(|&earlier| {
            let bit = shifted(1, node - earlier - 1);
            let is_implied = known & bit != 0;
            known |= bit | shifted(self.ancestors[earlier], node - earlier);
            !is_implied
        });
        self.ancestors.push(known);
        self.edges.push(after);
        &self.edges[node]
    }
}
