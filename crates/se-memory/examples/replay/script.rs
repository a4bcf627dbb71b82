//! A trace made ready to replay at full speed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use se_memory::allocator::{Trace, TraceEvent};

/// Ids have become slots in a table that is as long as the most allocations ever live.
#[derive(Clone, Copy)]
pub enum Step {
    Allocate { slot: usize, bytes: usize },
    Free { slot: usize },
}

pub struct Script {
    pub steps: Vec<Step>,
    slots: usize,
}

impl Script {
    /// Reads a trace, compressed with gzip or not.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || -> Result<Trace> {
            let mut file = BufReader::new(File::open(path)?);
            if file.fill_buf()?.starts_with(&[0x1f, 0x8b]) {
                return Ok(Trace::read(BufReader::new(MultiGzDecoder::new(file)))?);
            }
            Ok(Trace::read(file)?)
        };
        Ok(Self::new(&read().with_context(|| path.display().to_string())?))
    }

    pub fn new(trace: &Trace) -> Self {
        let (mut slot_of, mut spare) = (HashMap::new(), Vec::new());
        let steps = trace.events().iter().filter_map(|event| match *event {
            TraceEvent::Allocate { id, bytes, .. } => {
                let slot = spare.pop().unwrap_or(slot_of.len());
                slot_of.insert(id, slot);
                Some(Step::Allocate { slot, bytes })
            }
            TraceEvent::Free { id, .. } => {
                let slot = slot_of.remove(&id)?;
                spare.push(slot);
                Some(Step::Free { slot })
            }
            _ => None,
        });
        Self { steps: steps.collect(), slots: slot_of.len() + spare.len() }
    }

    /// An empty table for [`play`].
    pub fn table<T>(&self) -> Vec<Option<T>> {
        std::iter::repeat_with(|| None).take(self.slots).collect()
    }

    /// The most requested bytes that are live at once in the first `steps` steps.
    pub fn peak_live(&self, steps: usize) -> usize {
        let (mut sizes, mut live, mut peak) = (vec![0; self.slots], 0u128, 0);
        for step in &self.steps[..steps] {
            match *step {
                Step::Allocate { slot, bytes } => {
                    sizes[slot] = bytes as u128;
                    live += sizes[slot];
                    peak = live.max(peak);
                }
                Step::Free { slot } => live -= sizes[slot],
            }
        }
        peak.try_into().unwrap_or(usize::MAX)
    }
}

/// Plays steps until one fails, and then gives its index with the error.
#[inline]
pub fn play<T, E>(
    steps: &[Step],
    table: &mut [Option<T>],
    mut allocate: impl FnMut(usize) -> Result<T, E>,
    mut free: impl FnMut(&mut Option<T>),
) -> Result<(), (usize, E)> {
    for (index, step) in steps.iter().enumerate() {
        match *step {
            Step::Allocate { slot, bytes } => {
                table[slot] = Some(allocate(bytes).map_err(|error| (index, error))?);
            }
            Step::Free { slot } => free(&mut table[slot]),
        }
    }
    Ok(())
}
