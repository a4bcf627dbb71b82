//! A trace made ready to replay at full speed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::bufread::MultiGzDecoder;
use se_memory::allocator::{Trace, TraceEvent};

/// Ids have become indices into a table that is as long as the most allocations ever live.
#[derive(Clone, Copy)]
pub enum Step {
    Allocate { index: usize, bytes: usize },
    Free { index: usize },
}

#[derive(Clone)]
pub struct Script {
    pub steps: Vec<Step>,
    table_len: usize,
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
        let (mut index_of, mut spare) = (HashMap::new(), Vec::new());
        let steps = trace.events().iter().filter_map(|event| match *event {
            TraceEvent::Allocate { id, bytes, .. } => {
                let index = spare.pop().unwrap_or(index_of.len());
                index_of.insert(id, index);
                Some(Step::Allocate { index, bytes })
            }
            TraceEvent::Free { id, .. } => {
                let index = index_of.remove(&id)?;
                spare.push(index);
                Some(Step::Free { index })
            }
            _ => None,
        });
        Self { steps: steps.collect(), table_len: index_of.len() + spare.len() }
    }

    /// An empty table for [`play`].
    pub fn table<T>(&self) -> Vec<Option<T>> {
        std::iter::repeat_with(|| None).take(self.table_len).collect()
    }

    /// The most requested bytes that are live at once in the first `steps` steps.
    pub fn peak_live(&self, steps: usize) -> usize {
        let (mut sizes, mut live, mut peak) = (vec![0; self.table_len], 0u128, 0);
        for step in &self.steps[..steps] {
            match *step {
                Step::Allocate { index, bytes } => {
                    sizes[index] = bytes as u128;
                    live += sizes[index];
                    peak = live.max(peak);
                }
                Step::Free { index } => live -= sizes[index],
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
    for (number, step) in steps.iter().enumerate() {
        match *step {
            Step::Allocate { index, bytes } => {
                table[index] = Some(allocate(bytes).map_err(|error| (number, error))?);
            }
            Step::Free { index } => free(&mut table[index]),
        }
    }
    Ok(())
}
