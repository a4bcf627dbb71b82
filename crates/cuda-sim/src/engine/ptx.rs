//! Runs a kernel on `ptx-vm`, and turns that crate's report into touches and findings.

use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use ptx_vm::{Fault, FaultKind, Footprint, GlobalMemory, HazardKind};

use super::view::{Hazard, Site};
use super::{Launch, View};
use crate::checker::{Access, Line};
use crate::code::Code;
use crate::memory::{Class, Piece, Refusal, Region};
use crate::{Kind, Source};

/// A kernel counts as endless once it has run this many instructions without finishing a block.
const STALL_BUDGET: u64 = 2_000_000_000;

/// The memory that one launch has asked for.
struct Lent<'a> {
    view: &'a View,
    /// By their end.
    regions: BTreeMap<u64, Arc<Region>>,
    refused: Option<(Refusal, Access)>,
    freed: Vec<Arc<Region>>,
}

// SAFETY: `regions` keeps the storage behind each answer alive, and only raw pointers reach it.
unsafe impl GlobalMemory for Lent<'_> {
    fn region(&mut self, address: u64, len: usize, writes: bool) -> Option<ptx_vm::Region> {
        let access = if writes { Access::Write } else { Access::Read };
        let span = self.view.resolve(address, len as u64, access);
        let piece = span.map_err(|refusal| self.refused = Some((refusal, access))).ok()?.0.pop()?;
        if piece.region.class == Class::Heap && !piece.region.is_live() {
            let (kind, reason) = (Kind::UseAfterFree, "which a kernel's free had freed".to_owned());
            self.refused = Some((Refusal { kind, range: piece.range, reason }, access));
            return None;
        }
        let whole = self.regions.entry(piece.region.end()).or_insert(piece.region).whole();
        Some(ptx_vm::Region::new(whole.range.start, whole.pointer(), whole.len()))
    }

    /// `print!` would panic on a closed pipe, and so fault the device.
    fn print(&mut self, text: &str) {
        let _ = std::io::stdout().write_all(text.as_bytes());
    }

    fn malloc(&mut self, bytes: u64) -> Option<u64> {
        Some(self.view.malloc(bytes).unwrap_or(0))
    }

    fn free(&mut self, address: u64) -> bool {
        self.view.free(address).map(|region| self.freed.push(region)).is_some()
    }
}

pub fn run(view: &mut View, launch: &Launch, kernel: &ptx_vm::Kernel, variables: &[u64]) {
    let settings = ptx_vm::Launch::new(launch.grid, launch.block)
        .dynamic_shared_bytes(launch.shared_bytes as usize)
        .cooperative(launch.cooperative)
        .params(&launch.arguments)
        .variable_addresses(variables)
        .instruction_budget(u64::MAX)
        .stall_budget(STALL_BUDGET);
    let mut lent = Lent { view, regions: BTreeMap::new(), refused: None, freed: Vec::new() };
    let report = kernel.check(&settings, &mut lent);
    let Lent { regions, refused, freed, .. } = lent;

    note_footprint(view, report.footprint, &regions);
    view.bury_freed(freed);
    view.hazards.extend(report.hazards.into_iter().map(hazard));
    if let Err(fault) = report.outcome {
        note_fault(view, &fault, refused);
    }
}

fn note_footprint(view: &mut View, footprint: Footprint, regions: &BTreeMap<u64, Arc<Region>>) {
    let pieces = |ranges: Vec<Range<u64>>| {
        ranges.into_iter().flat_map(|Range { start, end }| {
            let later = regions.range(start + 1..).map(|(_, region)| region);
            later.take_while(move |region| region.start < end).map(move |region| Piece {
                range: start.max(region.start)..end.min(region.end()),
                region: Arc::clone(region),
            })
        })
    };
    for gap in pieces(footprint.inputs).flat_map(|piece| piece.unwritten()) {
        view.read_unwritten(gap);
    }
    // Reads come first, so that a write's stamp replaces theirs.
    for (ranges, access) in [
        (footprint.read, Access::Read),
        (footprint.read_atomically, Access::AtomicRead),
        (footprint.written_atomically, Access::AtomicWrite),
        (footprint.written, Access::Write),
    ] {
        for piece in pieces(ranges) {
            if access.writes() {
                piece.set_written(true);
            }
            view.touches.push((piece, access));
        }
    }
    let line = |it: ptx_vm::LineExtent| Line {
        source: source(it.source),
        range: it.range,
        writes: it.writes,
    };
    view.lines.extend(footprint.lines.into_iter().map(line));
}

fn source((file, line): (String, u32)) -> Source {
    Source { file, line }
}

fn hazard(hazard: ptx_vm::Hazard) -> Hazard {
    let kind = match hazard.kind {
        HazardKind::DivergentBarrier => Kind::DivergentBarrier,
        HazardKind::UnwrittenShared => Kind::UninitializedShared,
        _ => Kind::KernelRace,
    };
    let site = |site: ptx_vm::Site| Site {
        access: site.action,
        source: site.source.map(source),
        block: site.block,
        thread: site.thread,
    };
    let global = hazard.address.filter(|_| hazard.kind == HazardKind::GlobalRace);
    Hazard {
        kind,
        message: format!("has {hazard}"),
        range: global.map(|address| address..address + 1),
        sites: hazard.sites.into_iter().map(site).collect(),
    }
}

fn note_fault(view: &mut View, fault: &Fault, refused: Option<(Refusal, Access)>) {
    let refused = refused
        .filter(|(refusal, _)| fault.address().is_some_and(|at| refusal.range.contains(&at)));
    view.fault_site = fault.block().map(|block| Site {
        access: refused.as_ref().map_or("faults", |(_, access)| access.verb()),
        source: fault.source_line().map(|(file, line)| source((file.to_owned(), line))),
        block,
        thread: fault.thread(),
    });
    if let Some((refusal, access)) = refused {
        return view.refuse(refusal, access, &format!(" ({fault})"));
    }
    // A kernel that stops on purpose gives no finding.
    let (code, kind) = match fault.kind() {
        FaultKind::IllegalAddress => (Code::ILLEGAL_ADDRESS, Some(Kind::OutOfBounds)),
        FaultKind::MisalignedAddress => (Code::MISALIGNED_ADDRESS, Some(Kind::Contract)),
        FaultKind::IllegalInstruction => (Code::ILLEGAL_INSTRUCTION, Some(Kind::Contract)),
        FaultKind::StackOverflow => (Code::HARDWARE_STACK_ERROR, Some(Kind::Contract)),
        FaultKind::BarrierDeadlock => (Code::LAUNCH_TIMEOUT, Some(Kind::Contract)),
        FaultKind::BudgetExhausted => (Code::LAUNCH_TIMEOUT, None),
        FaultKind::Assert => (Code::ASSERT, None),
        _ => (Code::LAUNCH_FAILED, None),
    };
    view.fail(code, kind, fault.to_string());
}
