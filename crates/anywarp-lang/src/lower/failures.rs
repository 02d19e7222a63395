//! The messages with which a kernel can panic. Its code names each by an index.

use crate::location::Location;

/// Why a thread failed, and on which line.
pub(crate) struct Failure {
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) message: String,
}

#[derive(Default)]
pub(super) struct FailureTable(Vec<Failure>);

impl FailureTable {
    /// The index of this failure, which is added if it is new.
    pub(super) fn intern(&mut self, location: Location, message: &str) -> usize {
        let Location { file, line, .. } = location;
        let is_same =
            |known: &Failure| known.file == file && known.line == line && known.message == message;
        self.0.iter().position(is_same).unwrap_or_else(|| {
            self.0.push(Failure {
                file,
                line,
                message: message.to_owned(),
            });
            self.0.len() - 1
        })
    }

    pub(super) fn message(&self, index: usize) -> &str {
        &self.0[index].message
    }

    pub(super) fn into_vec(self) -> Vec<Failure> {
        self.0
    }
}
