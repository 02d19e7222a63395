//! Gives each instruction of a launch one small number, which fits in a shadow word.

use super::shadow_word::Site;
use crate::Location;
use crate::ir::{Function, FunctionId, Instruction, Pc, Program};

/// Numbers the instructions of the functions that a kernel reaches.
pub(super) struct Sites {
    /// Each function, in order, with the site of its first instruction.
    firsts: Vec<(FunctionId, Site)>,
    count: Site,
}

impl Sites {
    pub(super) fn new(program: &Program, functions: &[FunctionId]) -> Self {
        let mut firsts = Vec::new();
        let mut count = 0;
        let mut ids: Vec<_> = functions.iter().map(|id| id.0).collect();
        ids.sort_unstable();
        for id in ids {
            firsts.push((FunctionId(id), count));
            count += program.function(FunctionId(id)).code.len() as Site;
        }
        Self { firsts, count }
    }

    pub(super) fn count(&self) -> Site {
        self.count
    }

    #[inline]
    pub(super) fn site(&self, function: FunctionId, pc: Pc) -> Site {
        match self.firsts.as_slice() {
            [_] => pc,
            firsts => firsts[firsts.partition_point(|first| first.0.0 < function.0)].1 + pc,
        }
    }

    fn find<'p>(&self, program: &'p Program, site: Site) -> (&'p Function, Pc) {
        let (id, first) = self.firsts[self.firsts.partition_point(|first| first.1 <= site) - 1];
        (program.function(id), site - first)
    }

    pub(super) fn instruction<'p>(&self, program: &'p Program, site: Site) -> &'p Instruction {
        let (function, pc) = self.find(program, site);
        &function.code[pc as usize]
    }

    pub(super) fn location(&self, program: &Program, site: Site) -> Location {
        let (function, pc) = self.find(program, site);
        program.location(function, pc)
    }

    /// The same for all sites that come from one line of source, as those of an unrolled loop do.
    pub(super) fn line(&self, program: &Program, site: Site) -> SourceLine {
        let (function, pc) = self.find(program, site);
        let origin = function.code[pc as usize].origin;
        let point = program.source_point(function, origin);
        match point {
            Some(point) => SourceLine {
                file: point.file,
                line: point.line,
            },
            None => SourceLine {
                file: SourceLine::PTX_FILE,
                line: origin.line,
            },
        }
    }
}

/// A file's number and a line in it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct SourceLine {
    file: u32,
    line: u32,
}

impl SourceLine {
    /// Stands for the PTX text itself, where an instruction names no source file.
    const PTX_FILE: u32 = u32::MAX;
}
