//! Copies and fills.

use std::ptr;

use super::call::{Call, Via, enter};
use crate::checker::Access;
use crate::code::{Code, Result, valid};
use crate::engine::Work;
use crate::handle::Handle;
use crate::log::describe;
use crate::memory::{Class, Refusal, Region, Span, window_of};
use crate::{Mode, Operation};

/// One end of a copy, by the type that the function gives it.
#[derive(Clone, Copy)]
enum End {
    Host(u64),
    Device(u64),
    Either(u64),
}

impl End {
    fn address(self) -> u64 {
        let (Self::Host(address) | Self::Device(address) | Self::Either(address)) = self;
        address
    }
}

impl Call<'_> {
    /// Finds memory that a copy or fill on `stream` names, and reports it if it is not there.
    pub(super) fn span(
        &mut self,
        stream: Handle,
        address: u64,
        bytes: u64,
        access: Access,
    ) -> Result<Span> {
        let device = self.streams[&stream].device;
        // Between devices, only a copy that names both contexts can do without access to a mapping.
        let needs_access = self.name.starts_with("cuMemcpyDtoD");
        let denies = |region: &Region| {
            let grants = |device| region.grants(device, access.writes());
            let is_open = grants(device) || !needs_access && grants(region.device);
            (matches!(region.class, Class::Mapped(_)) && !is_open)
                .then_some("to which cuMemSetAccess has not given that access")
        };
        self.memory.resolve(address, bytes, u64::MAX, denies).map_err(
            |Refusal { kind, range, reason }| {
                let stream = Some(self.streams[&stream].label().0);
                let operation = Operation::new(self.name, stream).which(access.verb());
                let message =
                    format!("{operation} {} {}, {reason}", access.verb(), describe(&range));
                self.log.report(kind, message, vec![operation], Some(range));
                Code::INVALID_VALUE
            },
        )
    }

    /// The memory at one end of a copy, or its address if it is pageable.
    fn end_of_copy(
        &mut self,
        stream: Handle,
        end: End,
        bytes: u64,
        access: Access,
    ) -> Result<std::result::Result<Span, u64>> {
        match end {
            End::Host(address) if window_of(address).is_some() => Err(self.violation(
                Code::INVALID_VALUE,
                format_args!("{address:#x} is a device address, but a host pointer is needed"),
            )),
            End::Host(address) | End::Either(address)
                if window_of(address).is_none() && self.memory.at(address).is_none() =>
            {
                valid(address != 0)?;
                self.outside_capture(stream)?;
                Ok(Err(address))
            }
            End::Host(address) | End::Device(address) | End::Either(address) => {
                self.span(stream, address, bytes, access).map(Ok)
            }
        }
    }

    /// `stream` is `None` for the functions without `Async` in their names.
    fn copy(&mut self, to: End, from: End, bytes: u64, stream: Option<Handle>) -> Result {
        self.current()?;
        let handle = stream.unwrap_or(Handle::NULL);
        let queue = self.stream(handle)?;
        if bytes == 0 {
            return Ok(());
        }
        let source = self.end_of_copy(queue, from, bytes, Access::Read)?;
        let target = self.end_of_copy(queue, to, bytes, Access::Write)?;
        if (1..bytes).contains(&to.address().abs_diff(from.address())) {
            // A driver takes such a copy, and leaves any mixture of old and new bytes.
            let (to, from) = (to.address(), from.address());
            let what = format_args!("the {bytes} bytes at {from:#x} overlap those at {to:#x}");
            let _ = self.violation(Code::SUCCESS, what);
        }
        let pageable = |address: u64| ptr::with_exposed_provenance_mut::<u8>(address as usize);

        let is_staged = source.is_err();
        let source = source.or_else(|address| {
            let staging = Span::staging(bytes)?;
            // SAFETY: the caller of the C API gave this many bytes to read.
            staging.write(unsafe { std::slice::from_raw_parts(pageable(address), bytes as usize) });
            Ok(staging)
        })?;
        let (target, pageable_target) = match target {
            Ok(span) => (span, None),
            Err(address) => (Span::staging(bytes)?, Some(address)),
        };
        // An upload from pageable memory and a copy between devices may return before they ran.
        let completes = pageable_target.is_some()
            || stream.is_none() && (target.is_host() || source.is_host() && !is_staged);

        let (name, earlier) = (self.name, self.streams[&queue].tail().point);
        self.submit(queue, name, Work::copy(source, target.clone()))?;
        if completes {
            let (device, tail) = (self.streams[&queue].device, self.streams[&queue].tail());
            self.synchronize(device, &[tail])?;
        } else if is_staged && self.world.options.has(Mode::BlockingPageableCopy) {
            self.block_on(earlier);
        }
        if let Some(address) = pageable_target {
            self.current()?;
            // SAFETY: the caller of the C API gave room for the bytes, and the copy has filled them.
            unsafe {
                pageable(address).copy_from_nonoverlapping(target.0[0].pointer(), bytes as usize)
            };
        }
        self.throttle(queue);
        Ok(())
    }
}

fn copy(name: &'static str, to: End, from: End, bytes: u64, stream: Option<Handle>) -> Code {
    enter(name, Via::Handle(stream.unwrap_or(Handle::NULL)), |call| {
        call.copy(to, from, bytes, stream)
    })
}

pub extern "C" fn cuMemcpy(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpy", End::Either(to), End::Either(from), bytes, None)
}

pub extern "C" fn cuMemcpyAsync(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyAsync", End::Either(to), End::Either(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyHtoD_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyHtoD", End::Device(to), End::Host(from), bytes, None)
}

pub extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyHtoDAsync", End::Device(to), End::Host(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyDtoH_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyDtoH", End::Host(to), End::Device(from), bytes, None)
}

pub extern "C" fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyDtoHAsync", End::Host(to), End::Device(from), bytes, Some(stream))
}

pub extern "C" fn cuMemcpyDtoD_v2(to: u64, from: u64, bytes: u64) -> Code {
    copy("cuMemcpyDtoD", End::Device(to), End::Device(from), bytes, None)
}

pub extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: u64, stream: Handle) -> Code {
    copy("cuMemcpyDtoDAsync", End::Device(to), End::Device(from), bytes, Some(stream))
}

fn peer_copy(
    name: &'static str,
    ends: [(u64, Handle); 2],
    bytes: u64,
    stream: Option<Handle>,
) -> Code {
    enter(name, Via::Handle(stream.unwrap_or(Handle::NULL)), |call| {
        for (address, context) in ends {
            let device = call.bound(context)?.device;
            if call
                .memory
                .live_at(address)
                .is_some_and(|region| !region.is_host() && region.device != device)
            {
                let what = format_args!("{address:#x} is not on the device of context {context}");
                return Err(call.violation(Code::INVALID_VALUE, what));
            }
        }
        let [to, from] = ends.map(|(address, _)| End::Device(address));
        call.copy(to, from, bytes, stream)
    })
}

pub extern "C" fn cuMemcpyPeer(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
) -> Code {
    peer_copy("cuMemcpyPeer", [(to, to_context), (from, from_context)], bytes, None)
}

pub extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    bytes: u64,
    stream: Handle,
) -> Code {
    peer_copy("cuMemcpyPeerAsync", [(to, to_context), (from, from_context)], bytes, Some(stream))
}

fn fill(
    name: &'static str,
    address: u64,
    element: &[u8],
    count: u64,
    stream: Option<Handle>,
) -> Code {
    let handle = stream.unwrap_or(Handle::NULL);
    enter(name, Via::Handle(handle), |call| {
        call.current()?;
        let (queue, width) = (call.stream(handle)?, element.len() as u64);
        if !address.is_multiple_of(width) {
            let what = format_args!("{address:#x} is not aligned to {width} bytes");
            return Err(call.violation(Code::INVALID_VALUE, what));
        }
        if count == 0 {
            return Ok(());
        }
        let span = call.span(queue, address, count.saturating_mul(width), Access::Write)?;
        let completes = stream.is_none() && span.is_host();
        call.queue(queue, Work::Fill(span, std::array::from_fn(|at| element[at % element.len()])))?;
        match call
            .streams
            .get(&queue)
            .filter(|_| completes)
            .map(|stream| (stream.device, stream.tail()))
        {
            Some((device, tail)) => call.synchronize(device, &[tail]),
            None => Ok(()),
        }
    })
}

pub extern "C" fn cuMemsetD8_v2(address: u64, value: u8, count: u64) -> Code {
    fill("cuMemsetD8", address, &value.to_le_bytes(), count, None)
}

pub extern "C" fn cuMemsetD8Async(address: u64, value: u8, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD8Async", address, &value.to_le_bytes(), count, Some(stream))
}

pub extern "C" fn cuMemsetD16_v2(address: u64, value: u16, count: u64) -> Code {
    fill("cuMemsetD16", address, &value.to_le_bytes(), count, None)
}

pub extern "C" fn cuMemsetD16Async(address: u64, value: u16, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD16Async", address, &value.to_le_bytes(), count, Some(stream))
}

pub extern "C" fn cuMemsetD32_v2(address: u64, value: u32, count: u64) -> Code {
    fill("cuMemsetD32", address, &value.to_le_bytes(), count, None)
}

pub extern "C" fn cuMemsetD32Async(address: u64, value: u32, count: u64, stream: Handle) -> Code {
    fill("cuMemsetD32Async", address, &value.to_le_bytes(), count, Some(stream))
}
