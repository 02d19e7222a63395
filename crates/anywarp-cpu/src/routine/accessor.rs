//! Checks, makes and records a running routine's accesses to memory.
//!
//! A routine reaches what its context's kernels can. It is held to a stricter rule than they are,
//! because each of its accesses is to one matrix: that must end in the allocation, or the piece of
//! a pool, that it starts in.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use anywarp_sys::routine::{Access, Runs};
use anywarp_vm::{CheckLevel, FindingFilter, Memory, Region, Report, ReportKind};

use super::usage::{Operand, RegionUsage};
use crate::driver::Driver;
use crate::host_memory::{Vacancy, vacancy};
use crate::races::{AccessMode, RegionAccess};

type Checked<T = ()> = Result<T, Box<Report>>;
type Uses = Vec<(Operand, Range<u64>)>;

pub(crate) struct Accessor {
    routine: String,
    memory: Memory,
    check: CheckLevel,
    filter: FindingFilter,
    /// By the region's address.
    touched: BTreeMap<u64, (Arc<Region>, Uses)>,
    /// Whether an access has been refused, even if its finding was suppressed.
    pub(crate) has_refused: bool,
    has_read_uninitialised: bool,
    /// The findings that end the context.
    findings: Vec<Report>,
}

impl Accessor {
    pub(crate) fn new(
        routine: &str,
        memory: Memory,
        check: CheckLevel,
        filter: FindingFilter,
    ) -> Self {
        Self {
            routine: routine.to_owned(),
            memory,
            check,
            filter,
            touched: BTreeMap::new(),
            has_refused: false,
            has_read_uninitialised: false,
            findings: Vec::new(),
        }
    }

    /// Makes an access, and says whether it was allowed.
    ///
    /// # Safety
    ///
    /// `access` must be as its fields' documentation says.
    pub(super) unsafe fn perform(&mut self, access: &Access) -> bool {
        // SAFETY: the contract is the same.
        if let Err(report) = unsafe { self.try_to_perform(access) } {
            self.has_refused = true;
            self.report(*report);
        }
        !self.has_refused
    }

    unsafe fn try_to_perform(&mut self, access: &Access) -> Checked {
        let operand = Operand {
            // SAFETY: the caller vouches for a name that is never freed.
            name: unsafe { CStr::from_ptr(access.operand) },
            direction: access.direction,
        };
        // SAFETY: the caller vouches for the count.
        let runs = unsafe { std::slice::from_raw_parts(access.runs, access.run_count) };
        let mut runs = runs.iter().copied().flat_map(each_run).peekable();
        let Some(first) = runs.peek().map(|run| run.start) else {
            return Ok(());
        };
        let mut region = self.region_of(operand, access, first)?;
        let mut buffer = access.buffer;
        for mut run in runs {
            while !run.is_empty() {
                if !region.addresses().contains(&run.start) {
                    let mapping = self.mapping_beside(&region, run.start);
                    region = mapping.ok_or_else(|| overrun(operand, run.start, &region))?;
                }
                if operand.is_written() && !region.is_writable() {
                    let problem = "is read-only";
                    return Err(fault(ReportKind::OutOfBounds, operand, run.start, problem));
                }
                let part = run.start..run.end.min(region.addresses().end);
                run.start = part.end;
                if !buffer.is_null() {
                    // SAFETY: the caller vouches for a buffer that is as long as all the runs.
                    buffer = unsafe { copy(operand, &region, part.clone(), buffer) };
                    self.note(operand, &region, part);
                }
            }
        }
        Ok(())
    }

    /// The region that an access starts in or, failing that, the one that its pointer is in.
    fn region_of(&self, operand: Operand, access: &Access, first: u64) -> Checked<Arc<Region>> {
        let Access {
            base, alignment, ..
        } = *access;
        let is_freed =
            || self.memory.was_freed(base).is_some() || matches!(vacancy(base), Vacancy::Freed(_));
        let region = self.memory.find(first).or_else(|| self.memory.find(base));
        let (kind, problem) = match region {
            Some(region) if base.is_multiple_of(alignment as u64) => return Ok(region),
            Some(_) => (
                ReportKind::Misaligned,
                &*format!("is not a multiple of {alignment}"),
            ),
            None if is_freed() => (ReportKind::UseAfterFree, "has been freed"),
            None => (
                ReportKind::OutOfBounds,
                "is in no allocation that the device can reach",
            ),
        };
        Err(fault(kind, operand, base, problem))
    }

    /// The region of `address`, if only adjacent mappings lie between it and `last`.
    fn mapping_beside(&self, last: &Region, address: u64) -> Option<Arc<Region>> {
        let region = self.memory.find(address)?;
        let between = last.address().min(address)..last.address().max(address) + 1;
        let count = Driver::lock().ok()?.allocations.covering(between)?.len();
        (count > 1).then_some(region)
    }

    fn note(&mut self, operand: Operand, region: &Arc<Region>, addresses: Range<u64>) {
        if self.check == CheckLevel::Off {
            return;
        }
        if self.check == CheckLevel::All
            && !self.has_read_uninitialised
            && !region.is_initialised(addresses.clone())
        {
            self.has_read_uninitialised = true;
            let bytes = describe(&addresses, region);
            let message = format!("{operand} from {bytes}, not all of which have been written");
            self.report(Report::new(ReportKind::Uninitialised, message));
        }
        let entry = self.touched.entry(region.address());
        let (_, uses) = entry.or_insert_with(|| (Arc::clone(region), Uses::new()));
        uses.push((operand, addresses));
    }

    /// Gives what the routine touched, and the findings that end the context.
    pub(crate) fn finish(mut self) -> (Vec<RegionAccess>, Vec<Report>) {
        let mut accesses = Vec::new();
        for (region, uses) in std::mem::take(&mut self.touched).into_values() {
            let usage = RegionUsage::new(region, uses);
            if let Some(([first, second], shared)) = usage.overlap() {
                let bytes = describe(&shared, &usage.region);
                let message = format!("{first} and also {second} in {bytes}");
                let mut report = Report::new(ReportKind::Race, message);
                let help = "help: an output must overlap neither an input nor another output";
                report.notes.push(help.into());
                self.report(report);
            }
            accesses.extend(usage.access(AccessMode::Read));
            accesses.extend(usage.access(AccessMode::Write));
        }
        (accesses, self.findings)
    }

    /// Makes a finding whose message lacks only its subject, which is the routine.
    fn report(&mut self, mut report: Report) {
        report.message = format!("{} {}", self.routine, report.message);
        report.kernel = Some(self.routine.clone());
        if !(self.filter)(&report) {
            self.findings.push(report);
        }
    }
}

/// Copies to or from the start of a buffer, and returns the rest of it.
///
/// # Safety
///
/// The addresses must be the region's, which must be writable if the operand is written. `buffer`
/// must be valid for as many bytes.
unsafe fn copy(
    operand: Operand,
    region: &Region,
    addresses: Range<u64>,
    buffer: *mut u8,
) -> *mut u8 {
    let len = (addresses.end - addresses.start) as usize;
    let offset = (addresses.start - region.address()) as usize;
    let stored = region.as_ptr().wrapping_add(offset);
    if operand.is_written() {
        region.prepare_to_overwrite(addresses.clone());
        // SAFETY: the caller vouches for both, and the region is prepared.
        unsafe { stored.copy_from_nonoverlapping(buffer, len) };
        region.mark_initialised(addresses);
    } else {
        region.prepare(addresses);
        // SAFETY: the caller vouches for both, and the region is prepared.
        unsafe { buffer.copy_from_nonoverlapping(stored, len) };
    }
    buffer.wrapping_add(len)
}

fn each_run(runs: Runs) -> impl Iterator<Item = Range<u64>> {
    let count = if runs.bytes == 0 { 0 } else { runs.count };
    (0..count as i64).map(move |index| {
        let offset = runs.pitch.wrapping_mul(index);
        // No run may end up empty, which would leave it unchecked.
        let start = runs.address.wrapping_add_signed(offset).min(u64::MAX - 1);
        start..start.saturating_add(runs.bytes as u64)
    })
}

fn fault(kind: ReportKind, operand: Operand, address: u64, problem: &str) -> Box<Report> {
    let message = format!("{operand} at {address:#x}, which {problem}");
    Box::new(Report::new(kind, message))
}

fn overrun(operand: Operand, address: u64, region: &Region) -> Box<Report> {
    let offset = address.wrapping_sub(region.address()) as i64;
    let message = format!("{operand} at offset {offset} of {region}");
    let mut report = Report::new(ReportKind::OutOfBounds, message);
    let help = "help: compare the call's sizes, leading dimensions and strides with the buffer";
    report.notes.push(help.into());
    Box::new(report)
}

fn describe(addresses: &Range<u64>, region: &Region) -> String {
    let [start, end] = [addresses.start, addresses.end].map(|it| it - region.address());
    format!("bytes {start}..{end} of {region}")
}
