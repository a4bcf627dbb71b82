//! Virtual memory: reserved addresses, physical allocations, and mappings of one onto the other.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::call::{Call, Via, enter};
use super::header::*;
use super::pointer::{In, Out};
use crate::code::{Code, Result, valid};
use crate::handle::Handle;
use crate::log::describe;
use crate::memory::{Class, Physical, Region, Storage};
use crate::{MappingQuirk, Mode};

const GRANULARITY: u64 = 2 << 20;

impl CUmemLocation {
    pub(super) fn via(self) -> Via {
        if self.type_ == CU_MEM_LOCATION_TYPE_DEVICE { Via::Device(self.id) } else { Via::Anything }
    }

    pub(super) fn device(self, call: &mut Call<'_>) -> Result<usize> {
        match self.type_ {
            CU_MEM_LOCATION_TYPE_INVALID => Err(Code::INVALID_VALUE),
            CU_MEM_LOCATION_TYPE_DEVICE => call.device(self.id),
            _ => Err(call.lacks("locations other than a device")),
        }
    }
}

impl CUmemAllocationProp {
    fn via(properties: In<Self>) -> Via {
        properties.get().map_or(Via::Anything, |properties| properties.location.via())
    }

    fn device(self, call: &mut Call<'_>) -> Result<usize> {
        valid(self.type_ == CU_MEM_ALLOCATION_TYPE_PINNED)?;
        if self.requestedHandleTypes & !CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR != 0 {
            return Err(call.lacks("shareable handles other than file descriptors"));
        }
        self.location.device(call)
    }
}

fn enter_mapping(name: &'static str, via: Via, body: impl FnOnce(&mut Call<'_>) -> Result) -> Code {
    enter(name, via, |call| {
        if call.world.options.virtual_memory { body(call) } else { Err(Code::NOT_SUPPORTED) }
    })
}

impl Call<'_> {
    fn granules(&mut self, address: u64, bytes: u64) -> Result<Range<u64>> {
        let range = address..address.checked_add(bytes).ok_or(Code::INVALID_VALUE)?;
        if bytes == 0 || !(address | bytes).is_multiple_of(GRANULARITY) {
            let what = format_args!(
                "address {address:#x} and size {bytes} must be multiples of {GRANULARITY}"
            );
            return Err(self.violation(Code::INVALID_VALUE, what));
        }
        Ok(range)
    }

    fn has_mappings(&self, range: &Range<u64>) -> bool {
        self.memory.overlapping(range.clone()).any(|region| region.is_live())
    }

    /// The mappings that make up a range exactly.
    fn whole_mappings(&mut self, address: u64, bytes: u64) -> Result<Vec<Arc<Region>>> {
        let range = self.granules(address, bytes)?;
        let is_whole = |region: &&Arc<Region>| {
            let is_mapping = matches!(region.class, Class::Mapped(_)) && region.is_live();
            is_mapping && range.start <= region.start && region.end() <= range.end
        };
        let mappings: Vec<_> =
            self.memory.overlapping(range.clone()).filter(is_whole).cloned().collect();
        if mappings.iter().map(|region| region.len).sum::<u64>() != bytes {
            let what = format_args!("the {} are not whole mappings", describe(&range));
            return Err(self.violation(Code::INVALID_VALUE, what));
        }
        Ok(mappings)
    }

    fn physical(&mut self, handle: Handle) -> Result<&mut Physical> {
        if self.memory.physical.get(&handle).is_none_or(|physical| physical.references == 0) {
            return Err(self.violation(
                Code::INVALID_VALUE,
                format_args!("{handle} is not a live allocation"),
            ));
        }
        self.memory.physical.get_mut(&handle).ok_or(Code::INVALID_VALUE)
    }
}

pub extern "C" fn cuMemGetAllocationGranularity(
    granularity: Out<u64>,
    properties: In<CUmemAllocationProp>,
    option: u32,
) -> Code {
    enter_mapping("cuMemGetAllocationGranularity", CUmemAllocationProp::via(properties), |call| {
        properties.get()?.device(call)?;
        valid(option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED)?;
        granularity.put(GRANULARITY)
    })
}

pub extern "C" fn cuMemAddressReserve(
    address: Out<u64>,
    bytes: u64,
    align: u64,
    _hint: u64,
    flags: u64,
) -> Code {
    enter_mapping("cuMemAddressReserve", Via::Anything, |call| {
        address.check()?;
        valid(flags == 0 && (align == 0 || align.is_power_of_two()))?;
        call.granules(0, bytes)?;
        let start = call.memory.addresses(bytes, align.max(GRANULARITY))?;
        call.memory.reservations.insert(start, bytes);
        address.put(start)
    })
}

pub extern "C" fn cuMemAddressFree(address: u64, bytes: u64) -> Code {
    enter_mapping("cuMemAddressFree", Via::Address(address), |call| {
        let range = call.granules(address, bytes)?;
        let what = if call.memory.reservations.get(&address) != Some(&bytes) {
            "are not a reservation"
        } else if call.has_mappings(&range) {
            "are still mapped"
        } else {
            call.memory.reservations.remove(&address);
            return Ok(());
        };
        Err(call.violation(Code::INVALID_VALUE, format_args!("the {} {what}", describe(&range))))
    })
}

pub extern "C" fn cuMemCreate(
    handle: Out<Handle>,
    bytes: u64,
    properties: In<CUmemAllocationProp>,
    flags: u64,
) -> Code {
    enter_mapping("cuMemCreate", CUmemAllocationProp::via(properties), |call| {
        let device = properties.get()?.device(call)?;
        call.health(device)?;
        handle.check()?;
        valid(flags == 0)?;
        call.granules(0, bytes)?;
        let CUmemAllocationProp { requestedHandleTypes: handle_types, allocFlags, .. } =
            properties.get()?;
        let quirk = call.world.options.mapping_quirk;
        match quirk {
            Some(MappingQuirk::RefusesAll) => return Err(Code::NOT_SUPPORTED),
            Some(MappingQuirk::RefusesSharing) if handle_types != 0 => {
                return Err(Code::NOT_PERMITTED);
            }
            _ => {}
        }
        let storage = Arc::new(Storage::device(bytes)?);
        let is_resident = match call.charge(device, bytes) {
            Err(_) if quirk == Some(MappingQuirk::NotReadyWhenFull) => false,
            charged => charged.map(|()| true)?,
        };
        let (new, is_rdma_capable) = (call.new_handle(), allocFlags.gpuDirectRDMACapable != 0);
        let physical = Physical {
            storage,
            device,
            references: 1,
            handle_types,
            is_rdma_capable,
            is_resident,
            mappings: 0,
        };
        call.memory.physical.insert(new, physical);
        handle.put(new)
    })
}

pub extern "C" fn cuMemRetainAllocationHandle(handle: Out<Handle>, address: u64) -> Code {
    enter_mapping("cuMemRetainAllocationHandle", Via::Address(address), |call| {
        let region =
            call.memory.overlapping(address..address.saturating_add(1)).find(|it| it.is_live());
        let Some(Class::Mapped(mapped)) = region.map(|region| region.class) else {
            return Err(Code::INVALID_VALUE);
        };
        handle.put(mapped)?;
        call.memory.physical.entry(mapped).and_modify(|physical| physical.references += 1);
        Ok(())
    })
}

pub extern "C" fn cuMemGetAllocationPropertiesFromHandle(
    properties: Out<CUmemAllocationProp>,
    handle: Handle,
) -> Code {
    enter_mapping("cuMemGetAllocationPropertiesFromHandle", Via::Handle(handle), |call| {
        let &mut Physical { device, handle_types, is_rdma_capable, .. } = call.physical(handle)?;
        // SAFETY: the fields are numbers and a pointer, for all of which zero is valid.
        let mut answer: CUmemAllocationProp = unsafe { std::mem::zeroed() };
        answer.type_ = CU_MEM_ALLOCATION_TYPE_PINNED;
        answer.requestedHandleTypes = handle_types;
        answer.location = CUmemLocation {
            type_: CU_MEM_LOCATION_TYPE_DEVICE,
            id: call.world.ordinals[device] as i32,
        };
        answer.allocFlags.gpuDirectRDMACapable = is_rdma_capable.into();
        properties.put(answer)
    })
}

pub extern "C" fn cuMemRelease(handle: Handle) -> Code {
    enter_mapping("cuMemRelease", Via::Handle(handle), |call| {
        call.physical(handle)?.references -= 1;
        call.drop_physical_if_unused(handle);
        Ok(())
    })
}

pub extern "C" fn cuMemMap(
    address: u64,
    bytes: u64,
    offset: u64,
    handle: Handle,
    flags: u64,
) -> Code {
    enter_mapping("cuMemMap", Via::Address(address), |call| {
        let range = call.granules(address, bytes)?;
        let Physical { storage, device, .. } = call.physical(handle)?;
        let (storage, device) = (Arc::clone(storage), *device);
        call.health(device)?;
        valid(flags == 0 && offset == 0 && bytes <= storage.len)?;
        let reservation = call.memory.reservations.range(..=address).next_back();
        if reservation.is_none_or(|(start, len)| start + len < range.end)
            || call.has_mappings(&range)
        {
            let what =
                format_args!("the {} are not a free part of a reservation", describe(&range));
            return Err(call.violation(Code::INVALID_VALUE, what));
        }
        call.physical(handle)?.mappings += 1;
        let region = Region::new(address, storage, Class::Mapped(handle), call.name);
        call.memory.insert(Region { len: bytes, device, ..region });
        Ok(())
    })
}

pub extern "C" fn cuMemUnmap(address: u64, bytes: u64) -> Code {
    enter_mapping("cuMemUnmap", Via::Address(address), |call| {
        let mappings = call.whole_mappings(address, bytes)?;
        mappings.iter().for_each(|region| call.free(region));
        call.block_in_mode(Mode::BlockingMapping, mappings[0].device);
        Ok(())
    })
}

pub extern "C" fn cuMemSetAccess(
    address: u64,
    bytes: u64,
    descriptions: In<CUmemAccessDesc>,
    count: usize,
) -> Code {
    enter_mapping("cuMemSetAccess", Via::Address(address), |call| {
        let mappings = call.whole_mappings(address, bytes)?;
        call.health(mappings[0].device)?;
        valid(count > 0)?;
        for region in &mappings {
            let Class::Mapped(handle) = region.class else { continue };
            let physical = &call.memory.physical[&handle];
            if !physical.is_resident {
                return Err(Code::NOT_READY);
            }
            if physical.is_rdma_capable
                && call.world.options.mapping_quirk == Some(MappingQuirk::RefusesRdma)
            {
                return Err(Code::UNKNOWN);
            }
        }
        for index in 0..count {
            let CUmemAccessDesc { location, flags } = descriptions.at(index)?;
            let device = location.device(call)?;
            let (reads, writes) = match flags {
                CU_MEM_ACCESS_FLAGS_PROT_NONE => (false, false),
                CU_MEM_ACCESS_FLAGS_PROT_READ => (true, false),
                CU_MEM_ACCESS_FLAGS_PROT_READWRITE => (true, true),
                _ => return Err(Code::INVALID_VALUE),
            };
            if !call.world.options.peer_access
                && mappings.iter().any(|region| region.device != device)
            {
                return Err(Code::INVALID_DEVICE);
            }
            for region in &mappings {
                for (devices, allowed) in [(&region.readers, reads), (&region.writers, writes)] {
                    let others = devices.load(Ordering::Relaxed) & !(1 << device);
                    devices.store(others | u64::from(allowed) << device, Ordering::Relaxed);
                }
            }
        }
        call.block_in_mode(Mode::BlockingMapping, mappings[0].device);
        Ok(())
    })
}
