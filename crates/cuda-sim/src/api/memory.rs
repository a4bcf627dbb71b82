//! Device, pinned and registered memory.

use std::sync::Arc;

use super::call::{Bound, CURRENT, Call, Via, enter};
use super::header::*;
use super::pointer::Out;
use crate::Mode;
use crate::code::{Code, Result, valid};
use crate::memory::{Class, Region, Storage, window_of};

pub(super) const ALIGNMENT: u64 = 256;
const PITCH_ALIGNMENT: u64 = 512;

impl Call<'_> {
    fn adopt(
        &mut self,
        owner: Bound,
        start: u64,
        storage: Storage,
        class: Class,
        host_flags: u32,
    ) -> Arc<Region> {
        let region = Region::new(start, Arc::new(storage), class, self.name);
        self.memory.insert(Region {
            context: owner.context,
            device: owner.device,
            host_flags,
            ..region
        })
    }

    pub(super) fn allocate(
        &mut self,
        owner: Bound,
        bytes: u64,
        align: u64,
        class: Class,
    ) -> Result<Arc<Region>> {
        valid(bytes > 0)?;
        self.charge(owner.device, bytes)?;
        let made = self
            .memory
            .addresses(bytes, align)
            .and_then(|start| Ok((start, Storage::device(bytes)?)));
        let (start, storage) =
            made.inspect_err(|_| self.devices[owner.device].free_bytes += bytes)?;
        Ok(self.adopt(owner, start, storage, class, 0))
    }

    pub(super) fn allocate_on_host(
        &mut self,
        owner: Bound,
        bytes: u64,
        class: Class,
        flags: u32,
    ) -> Result<Arc<Region>> {
        valid(bytes > 0)?;
        // The pages must fit in RAM, however lazily they are simulated.
        // SAFETY: `sysconf` has no preconditions.
        let ram = unsafe {
            libc::sysconf(libc::_SC_PHYS_PAGES).saturating_mul(libc::sysconf(libc::_SC_PAGESIZE))
        };
        if bytes > ram.unsigned_abs() {
            return Err(Code::OUT_OF_MEMORY);
        }
        let storage = Storage::host(bytes)?;
        let start = storage.pointer(0).expose_provenance() as u64;
        Ok(self.adopt(owner, start, storage, class, flags))
    }

    /// The live allocation that starts at `address`, if it is one that this call frees.
    pub(super) fn allocation(
        &mut self,
        address: u64,
        frees: impl Fn(Class) -> bool,
    ) -> Result<Arc<Region>> {
        let what = match self.memory.at(address) {
            None => "is not an allocation".to_owned(),
            Some(region) if !region.is_live() => "was already freed".to_owned(),
            Some(region) if !frees(region.class) => format!("came from {}", region.made_by),
            Some(region) if region.start != address => {
                format!("is inside the allocation at {:#x}", region.start)
            }
            Some(region) => return Ok(Arc::clone(region)),
        };
        Err(self.violation(Code::INVALID_VALUE, format_args!("{address:#x} {what}")))
    }

    /// Waits for all work on the device of the allocation at `address`, if freeing it does that.
    pub(super) fn synchronize_before_free(&mut self, address: u64) {
        let region = self.memory.live_at(address).filter(|_| self.world.options.free_synchronizes);
        let region = region.filter(|it| !matches!(it.class, Class::Pooled(_) | Class::Graph));
        if let Some(device) = region.map(|region| region.device) {
            let tails = self.tails(|stream| stream.device == device);
            // The call reports a fault once it has freed.
            let _ = self.synchronize(device, &tails);
        }
    }

    /// Frees from the host, which must have waited for every use.
    pub(super) fn free(&mut self, region: &Arc<Region>) {
        let (name, state) = (self.name, &mut *self.state);
        // A faulted device touches nothing any more, and offers no wait that succeeds.
        let needed_wait = state.devices.iter().all(|device| device.fault.is_none());
        if needed_wait {
            state.checker.check_free(&mut state.log, name, &region.whole());
        }
        if region.class == Class::Graph {
            state.set_present(region, false);
            return state.drop_unused_graph_allocations();
        }
        state.refund(region);
        state.bury(region, name, needed_wait);
    }
}

pub extern "C" fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) -> Code {
    enter("cuMemGetInfo", Via::Context, |call| {
        free.put_if_wanted(call.devices[call.current()?.device].free_bytes);
        total.put_if_wanted(call.world.options.memory);
        Ok(())
    })
}

pub extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: u64) -> Code {
    enter("cuMemAlloc", Via::Context, |call| {
        let owner = call.current_outside_capture()?;
        address.check()?;
        address.put(call.allocate(owner, bytes, ALIGNMENT, Class::Device)?.start)
    })
}

pub extern "C" fn cuMemAllocPitch_v2(
    address: Out<u64>,
    pitch: Out<u64>,
    width: u64,
    height: u64,
    element_bytes: u32,
) -> Code {
    enter("cuMemAllocPitch", Via::Context, |call| {
        let owner = call.current_outside_capture()?;
        address.check().and(valid([4, 8, 16].contains(&element_bytes)))?;
        let padded = width.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Code::OUT_OF_MEMORY)?;
        pitch.put(padded)?;
        let bytes = padded.saturating_mul(height);
        address.put(call.allocate(owner, bytes, PITCH_ALIGNMENT, Class::Device)?.start)
    })
}

/// Frees an allocation of one of the classes that `frees`, even on a faulted device.
fn free(name: &'static str, address: u64, frees: impl Fn(Class) -> bool) -> Code {
    enter(name, Via::Context, |call| {
        let device = call.device_of(CURRENT.get())?;
        if call.health(device).is_ok() {
            call.current_outside_capture()?;
        }
        call.synchronize_before_free(address);
        if frees(Class::Graph)
            && let Some(region) = call.release_graph_memory(address)?
        {
            call.free(&region);
        } else if address != 0 {
            let region = call.allocation(address, frees)?;
            call.free(&region);
            if !matches!(region.class, Class::Pooled(_)) {
                call.block_in_mode(Mode::BlockingFree, region.device);
            }
        }
        call.health(device)
    })
}

pub extern "C" fn cuMemFree_v2(address: u64) -> Code {
    free("cuMemFree", address, |class| {
        matches!(class, Class::Device | Class::Managed | Class::Pooled(_) | Class::Graph)
    })
}

pub extern "C" fn cuMemFreeHost(address: u64) -> Code {
    free("cuMemFreeHost", address, |class| class == Class::Pinned)
}

fn allocate_pinned(name: &'static str, address: Out<u64>, bytes: u64, flags: u32) -> Code {
    enter(name, Via::Context, |call| {
        let owner = call.current_outside_capture()?;
        address.check()?;
        let known =
            CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED;
        valid(flags & !known == 0)?;
        address.put(call.allocate_on_host(owner, bytes, Class::Pinned, flags)?.start)
    })
}

pub extern "C" fn cuMemHostAlloc(address: Out<u64>, bytes: u64, flags: u32) -> Code {
    allocate_pinned("cuMemHostAlloc", address, bytes, flags)
}

pub extern "C" fn cuMemAllocHost_v2(address: Out<u64>, bytes: u64) -> Code {
    allocate_pinned("cuMemAllocHost", address, bytes, 0)
}

pub extern "C" fn cuMemHostRegister_v2(address: u64, bytes: u64, flags: u32) -> Code {
    const SUPPORTED: u32 = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
    const UNSUPPORTED: u32 = CU_MEMHOSTREGISTER_IOMEMORY | CU_MEMHOSTREGISTER_READ_ONLY;
    enter("cuMemHostRegister", Via::Context, |call| {
        let owner = call.current_outside_capture()?;
        let end = address.saturating_add(bytes);
        valid(address != 0 && bytes > 0 && window_of(end).is_none())?;
        valid(flags & !(SUPPORTED | UNSUPPORTED) == 0)?;
        if flags & UNSUPPORTED != 0 {
            return Err(call.lacks("registering I/O or read-only memory"));
        }
        if call.memory.overlapping(address..end).any(|region| region.is_live()) {
            return Err(Code::HOST_MEMORY_ALREADY_REGISTERED);
        }
        // SAFETY: the caller keeps the memory until it unregisters it, which ends all access.
        let storage = unsafe { Storage::of_program(address, bytes) };
        call.adopt(owner, address, storage, Class::Registered, flags);
        Ok(())
    })
}

pub extern "C" fn cuMemHostUnregister(address: u64) -> Code {
    enter("cuMemHostUnregister", Via::Context, |call| {
        let device = call.device_of(CURRENT.get())?;
        call.synchronize_before_free(address);
        let region =
            call.memory.live_at(address).filter(|region| region.class == Class::Registered);
        let region = region.filter(|region| region.start == address).cloned();
        call.free(&region.ok_or(Code::HOST_MEMORY_NOT_REGISTERED)?);
        // The program may free the bytes next, and the running operation may have found them.
        call.block_on_executing();
        call.block_in_mode(Mode::BlockingFree, device);
        call.health(device)
    })
}

pub extern "C" fn cuMemHostGetDevicePointer_v2(
    device_address: Out<u64>,
    address: u64,
    flags: u32,
) -> Code {
    enter("cuMemHostGetDevicePointer", Via::Context, |call| {
        call.current()?;
        valid(flags == 0 && call.memory.live_at(address).is_some_and(|region| region.is_host()))?;
        device_address.put(address)
    })
}

pub extern "C" fn cuMemHostGetFlags(flags: Out<u32>, address: u64) -> Code {
    enter("cuMemHostGetFlags", Via::Context, |call| {
        call.current()?;
        let region = call.memory.live_at(address).filter(|it| it.is_host() && !it.is_managed());
        flags.put(region.ok_or(Code::INVALID_VALUE)?.host_flags)
    })
}

pub extern "C" fn cuMemGetAddressRange_v2(start: Out<u64>, bytes: Out<u64>, address: u64) -> Code {
    enter("cuMemGetAddressRange", Via::Context, |call| {
        call.current()?;
        let region = call.memory.live_at(address).ok_or(Code::NOT_FOUND)?;
        start.put_if_wanted(region.start);
        bytes.put_if_wanted(region.len);
        Ok(())
    })
}
