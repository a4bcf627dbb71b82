//! Managed memory. It stays on the host, where every device reaches it at any time, so the calls
//! that move it or say where it is wanted only check their arguments.

use super::call::{Call, Via, enter};
use super::header::*;
use super::pointer::Out;
use crate::code::{Code, Result, valid};
use crate::engine::Work;
use crate::handle::Handle;
use crate::memory::Class;

impl CUmemLocation {
    fn of_device_or_cpu(id: i32) -> Self {
        let is_cpu = id == CU_DEVICE_CPU;
        Self {
            type_: if is_cpu { CU_MEM_LOCATION_TYPE_HOST } else { CU_MEM_LOCATION_TYPE_DEVICE },
            id,
        }
    }
}

impl Call<'_> {
    fn check_managed(&self, address: u64, bytes: u64) -> Result {
        let region = self.memory.live_at(address).filter(|region| region.is_managed());
        valid(bytes > 0 && region.is_some_and(|region| bytes <= region.end() - address))
    }

    fn check_location(&self, location: CUmemLocation) -> Result {
        match location.type_ {
            CU_MEM_LOCATION_TYPE_DEVICE => self.device(location.id).map(drop),
            CU_MEM_LOCATION_TYPE_HOST..=CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT => Ok(()),
            _ => Err(Code::INVALID_VALUE),
        }
    }
}

pub extern "C" fn cuMemAllocManaged(address: Out<u64>, bytes: u64, flags: u32) -> Code {
    enter("cuMemAllocManaged", Via::Context, |call| {
        let owner = call.current_outside_capture()?;
        address.check()?;
        valid([CU_MEM_ATTACH_GLOBAL, CU_MEM_ATTACH_HOST].contains(&flags))?;
        address.put(call.allocate_on_host(owner, bytes, Class::Managed, 0)?.start)
    })
}

pub extern "C" fn cuMemAdvise(address: u64, bytes: u64, advice: u32, device: i32) -> Code {
    cuMemAdvise_v2(address, bytes, advice, CUmemLocation::of_device_or_cpu(device))
}

pub extern "C" fn cuMemAdvise_v2(address: u64, bytes: u64, advice: u32, to: CUmemLocation) -> Code {
    enter("cuMemAdvise", Via::Address(address), |call| {
        call.check_managed(address, bytes)?;
        match advice {
            CU_MEM_ADVISE_SET_READ_MOSTLY
            | CU_MEM_ADVISE_UNSET_READ_MOSTLY
            | CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION => Ok(()),
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION
            | CU_MEM_ADVISE_SET_ACCESSED_BY
            | CU_MEM_ADVISE_UNSET_ACCESSED_BY => call.check_location(to),
            _ => Err(Code::INVALID_VALUE),
        }
    })
}

pub extern "C" fn cuMemPrefetchAsync(
    address: u64,
    bytes: u64,
    device: i32,
    stream: Handle,
) -> Code {
    cuMemPrefetchAsync_v2(address, bytes, CUmemLocation::of_device_or_cpu(device), 0, stream)
}

pub extern "C" fn cuMemPrefetchAsync_v2(
    address: u64,
    bytes: u64,
    to: CUmemLocation,
    flags: u32,
    stream: Handle,
) -> Code {
    enter("cuMemPrefetchAsync", Via::Handle(stream), |call| {
        let stream = call.stream(stream)?;
        valid(flags == 0).and(call.check_managed(address, bytes)).and(call.check_location(to))?;
        call.outside_capture(stream)?;
        call.queue(stream, Work::Nothing)
    })
}

pub extern "C" fn cuStreamAttachMemAsync(
    handle: Handle,
    address: u64,
    bytes: u64,
    flags: u32,
) -> Code {
    enter("cuStreamAttachMemAsync", Via::Handle(handle), |call| {
        let stream = call.stream(handle)?;
        let region = call.memory.live_at(address).filter(|region| region.is_managed());
        valid(region.is_some_and(|it| it.start == address && [0, it.len].contains(&bytes)))?;
        valid(match flags {
            CU_MEM_ATTACH_SINGLE => {
                stream != call.contexts[&call.streams[&stream].context].legacy_stream
            }
            _ => [CU_MEM_ATTACH_GLOBAL, CU_MEM_ATTACH_HOST].contains(&flags),
        })?;
        call.outside_capture(stream)?;
        call.queue(stream, Work::Nothing)
    })
}
