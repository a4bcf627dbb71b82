//! What is kept for execution handles, and the bounds on it.
//!
//! A handle is a plain number, so nothing tells that its owner has forgotten it. Past the bound new
//! launches are refused, which loses nothing. A dropped future is a sign, but no proof, since the caller
//! may wait again: the newest few such executions are kept, and the others freed.

use std::collections::{BTreeSet, HashMap};

use smallvec::SmallVec;

use crate::{Code, Error, ExecutionHandle, Result};

const MAX_EXECUTIONS: usize = 1 << 16;
const MAX_ABANDONED: usize = 1 << 10;
const MIN_ABANDONED: usize = 4;

struct Entry {
    /// The size of its result on each device, or `None` once the caller has the result's own handle.
    bytes: Option<usize>,
    devices: SmallVec<[usize; 2]>,
}

#[derive(Default)]
pub(crate) struct Uncollected {
    entries: HashMap<ExecutionHandle, Entry>,
    /// By device number.
    bytes: Vec<u128>,
    /// Those whose future was dropped, and that nobody has waited for since.
    abandoned: BTreeSet<ExecutionHandle>,
    abandoned_bytes: u128,
    newest_freed: Option<ExecutionHandle>,
}

impl Uncollected {
    /// Refuses another execution on a device that has `capacity` bytes.
    pub(crate) fn check_room(&self, device: usize, capacity: usize) -> Result<()> {
        let (count, bytes) = (self.entries.len(), self.bytes.get(device).copied().unwrap_or(0));
        if count < MAX_EXECUTIONS && bytes <= capacity as u128 / 2 {
            return Ok(());
        }
        let message = format!(
            "{count} executions have been neither waited for nor detached, and their results take {bytes} \
             bytes of device {device}: the limits are {MAX_EXECUTIONS} executions and {} bytes",
            capacity / 2
        );
        Err(Error::new(Code::ResourceExhausted, message))
    }

    pub(crate) fn add(
        &mut self,
        handle: ExecutionHandle,
        bytes: usize,
        devices: SmallVec<[usize; 2]>,
    ) {
        for &device in &devices {
            self.bytes.resize(self.bytes.len().max(device + 1), 0);
            self.bytes[device] += bytes as u128;
        }
        self.entries.insert(handle, Entry { bytes: Some(bytes), devices });
    }

    /// The result is the caller's to free from now on.
    pub(crate) fn disown_result(&mut self, handle: ExecutionHandle) {
        self.set_abandoned(handle, false);
        if let Some(entry) = self.entries.get_mut(&handle) {
            let bytes = entry.bytes.take().unwrap_or(0) as u128;
            entry.devices.iter().for_each(|&device| self.bytes[device] -= bytes);
        }
    }

    pub(crate) fn remove(&mut self, handle: ExecutionHandle) {
        self.disown_result(handle);
        self.entries.remove(&handle);
    }

    pub(crate) fn set_abandoned(&mut self, handle: ExecutionHandle, is_abandoned: bool) {
        let Some(entry) = self.entries.get(&handle) else { return };
        let bytes = entry.bytes.unwrap_or(0) as u128;
        if is_abandoned && self.abandoned.insert(handle) {
            self.abandoned_bytes += bytes;
        } else if !is_abandoned && self.abandoned.remove(&handle) {
            self.abandoned_bytes -= bytes;
        }
    }

    /// The oldest abandoned execution, if they take more than a sixteenth of `capacity` or there is no
    /// such allowance. With it comes whether its result is to be freed too.
    pub(crate) fn take_abandoned(
        &mut self,
        capacity: Option<usize>,
    ) -> Option<(ExecutionHandle, bool)> {
        let count = self.abandoned.len();
        let fits =
            |capacity| count <= MAX_ABANDONED && self.abandoned_bytes <= capacity as u128 / 16;
        if capacity.is_some_and(|capacity| count <= MIN_ABANDONED || fits(capacity)) {
            return None;
        }
        let oldest = *self.abandoned.first()?;
        self.set_abandoned(oldest, false);
        self.newest_freed = self.newest_freed.max(Some(oldest));
        Some((oldest, self.entries[&oldest].bytes.is_some()))
    }

    pub(crate) fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    pub(crate) fn may_have_been_freed(&self, handle: ExecutionHandle) -> bool {
        handle.get() > 0 && Some(handle) <= self.newest_freed
    }
}
