//! The memory that graphs allocate, as the calls that build, launch and free see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::call::Call;
use super::memory::ALIGNMENT;
use crate::code::{Code, Result, valid};
use crate::engine::{Step, Task};
use crate::handle::Handle;
use crate::memory::{Class, Region, Storage};

impl Call<'_> {
    /// Gives the address too.
    pub(super) fn allocation_task(
        &mut self,
        graph: Handle,
        device: usize,
        bytes: u64,
    ) -> Result<(u64, Task)> {
        valid(bytes > 0)?;
        if bytes > self.world.options.memory {
            return Err(Code::OUT_OF_MEMORY);
        }
        let (start, storage) = (self.memory.addresses(bytes, ALIGNMENT)?, Storage::device(bytes)?);
        let region =
            Region { device, ..Region::new(start, Arc::new(storage), Class::Graph, self.name) };
        Ok((start, Task::Allocate(self.add_graph_allocation(graph, region))))
    }

    pub(super) fn free_task(&mut self, graph: Handle, address: u64) -> Result<Task> {
        let what = match self.graph_allocations.get(&address) {
            Some(allocation) if allocation.free_in(graph) => {
                return Ok(Task::Free(Arc::clone(allocation)));
            }
            Some(_) => "is freed by another node",
            None => "was not allocated by a graph",
        };
        Err(self.violation(Code::INVALID_VALUE, format_args!("{address:#x} {what}")))
    }

    /// For a free outside any graph: gives up the allocation at `address` if a graph made it.
    pub(super) fn release_graph_memory(&mut self, address: u64) -> Result<Option<Arc<Region>>> {
        let Some(allocation) = self.graph_allocations.get(&address).cloned() else {
            return Ok(None);
        };
        if !allocation.is_held() {
            let what =
                format_args!("{address:#x} was already freed, or its graph has not been launched");
            return Err(self.violation(Code::INVALID_VALUE, what));
        }
        self.hold(&allocation, false);
        Ok(Some(Arc::clone(&allocation.region)))
    }

    /// Refuses a launch that would allocate or free something twice, or exhaust a device.
    pub(super) fn check_graph_allocations(&mut self, steps: &[Step], frees_first: bool) -> Result {
        let (mut held, mut taken) = (BTreeMap::new(), vec![0_i64; self.devices.len()]);
        let mut peaks = taken.clone();
        for step in steps {
            let (Task::Allocate(allocation) | Task::Free(allocation)) = &step.action.task else {
                continue;
            };
            let (Region { start, len, device, .. }, allocates) =
                (&*allocation.region, matches!(step.action.task, Task::Allocate(_)));
            let was_held = held.insert(start, allocates).unwrap_or(allocation.is_held());
            match (was_held, allocates) {
                (false, true) => taken[*device] += *len as i64,
                (true, false) => taken[*device] -= *len as i64,
                (true, true) if frees_first => {}
                _ => {
                    let state = if was_held { "is still allocated" } else { "is not allocated" };
                    return Err(
                        self.violation(Code::INVALID_VALUE, format_args!("{start:#x} {state}"))
                    );
                }
            }
            peaks[*device] = peaks[*device].max(taken[*device]);
        }
        for (device, peak) in peaks.into_iter().enumerate().filter(|&(_, peak)| peak > 0) {
            self.charge(device, peak as u64)?;
            self.devices[device].free_bytes += peak as u64;
        }
        Ok(())
    }
}
