//! What every copy does, whatever its shape: finding the memory at both ends, and staging what is
//! pageable.

use std::sync::Arc;

use super::call::Call;
use super::header::*;
use crate::checker::Access;
use crate::code::{Code, Result, valid};
use crate::engine::{Task, Work};
use crate::handle::Handle;
use crate::log::describe;
use crate::memory::{Class, Refusal, Region, Rows, Span, Storage, window_of};
use crate::params::CUDA_MEMCPY3D;
use crate::{Mode, Operation};

/// Where a copy or a fill will run.
#[derive(Clone, Copy)]
pub struct Site {
    pub device: usize,
    /// As findings name it. A graph's node has none yet.
    pub stream: Option<u64>,
}

/// The half of a `CUDA_MEMCPY3D` that describes one end.
struct Side {
    sort: u32,
    host: u64,
    device: u64,
    array: u64,
    corner: [u64; 3],
    pitch: u64,
    height: u64,
}

impl CUDA_MEMCPY3D {
    pub(super) fn extent(&self) -> [u64; 3] {
        [self.WidthInBytes, self.Height, self.Depth]
    }

    fn source(&self) -> Side {
        Side {
            sort: self.srcMemoryType,
            host: self.srcHost,
            device: self.srcDevice,
            array: self.srcArray,
            corner: [self.srcXInBytes, self.srcY, self.srcZ],
            pitch: self.srcPitch,
            height: self.srcHeight,
        }
    }

    fn target(&self) -> Side {
        Side {
            sort: self.dstMemoryType,
            host: self.dstHost,
            device: self.dstDevice,
            array: self.dstArray,
            corner: [self.dstXInBytes, self.dstY, self.dstZ],
            pitch: self.dstPitch,
            height: self.dstHeight,
        }
    }
}

impl Call<'_> {
    pub(super) fn site(&self, stream: Handle) -> Site {
        let stream = &self.streams[&stream];
        Site { device: stream.device, stream: Some(stream.label().0) }
    }

    /// Finds memory that work on `stream` names, and reports it if it is not there.
    pub(super) fn span(
        &mut self,
        stream: Handle,
        address: u64,
        bytes: u64,
        access: Access,
    ) -> Result<Span> {
        self.span_at(self.site(stream), address, bytes, access)
    }

    fn span_at(&mut self, site: Site, address: u64, bytes: u64, access: Access) -> Result<Span> {
        // Between devices, only a copy that names both contexts can do without access to a mapping.
        let needs_access = self.name.starts_with("cuMemcpyDtoD");
        let denies = |region: &Region| {
            let grants = |device| region.grants(device, access.writes());
            let is_open = grants(site.device) || !needs_access && grants(region.device);
            (matches!(region.class, Class::Mapped(_)) && !is_open)
                .then_some("to which cuMemSetAccess has not given that access")
        };
        self.memory.resolve(address, bytes, u64::MAX, denies).map_err(
            |Refusal { kind, range, reason }| {
                let operation = Operation::new(self.name, site.stream).which(access.verb());
                let message =
                    format!("{operation} {} {}, {reason}", access.verb(), describe(&range));
                self.log.report(kind, message, vec![operation], Some(range));
                Code::INVALID_VALUE
            },
        )
    }

    pub(super) fn span_of_rows(&mut self, site: Site, rows: Rows, access: Access) -> Result<Span> {
        let mut span = Span::default();
        for run in rows.runs() {
            let bytes = if rows.is_dense() { rows.bytes() } else { run.end - run.start };
            span.0.extend(self.span_at(site, run.start, bytes, access)?.0);
        }
        Ok(span)
    }

    fn rows(&mut self, side: &Side, extent: [u64; 3]) -> Result<Rows> {
        let far = [0, 1, 2].map(|axis| side.corner[axis].saturating_add(extent[axis]));
        let (base, pitch, height) = match side.sort {
            CU_MEMORYTYPE_HOST => (side.host, side.pitch, side.height),
            CU_MEMORYTYPE_DEVICE | CU_MEMORYTYPE_UNIFIED => (side.device, side.pitch, side.height),
            CU_MEMORYTYPE_ARRAY => {
                let array = self.array(Handle(side.array))?;
                valid((0..3).all(|axis| far[axis] <= array.extent[axis]))?;
                (array.region.start, array.extent[0], array.extent[1])
            }
            _ => return Err(Code::INVALID_VALUE),
        };
        valid((far[1..] == [1, 1] || far[0] <= pitch) && (far[2] == 1 || far[1] <= height))?;
        let [x, y, z] = side.corner;
        let rows_before = z.saturating_mul(height).saturating_add(y);
        let start = rows_before.saturating_mul(pitch).saturating_add(x).saturating_add(base);
        Rows::new(start, extent, [pitch, pitch.saturating_mul(height)])
    }

    /// The memory at one end of a copy.
    fn end_of_copy(&mut self, site: Site, side: &Side, rows: Rows, access: Access) -> Result<Span> {
        let (address, is_on_device) = (rows.start, window_of(rows.start).is_some());
        match side.sort {
            CU_MEMORYTYPE_HOST if is_on_device => Err(self.violation(
                Code::INVALID_VALUE,
                format_args!("{address:#x} is a device address, but a host pointer is needed"),
            )),
            CU_MEMORYTYPE_HOST | CU_MEMORYTYPE_UNIFIED
                if !is_on_device && self.memory.at(address).is_none() =>
            {
                let base = if side.sort == CU_MEMORYTYPE_HOST { side.host } else { side.device };
                valid(base != 0 && window_of(rows.end).is_none())?;
                // SAFETY: the caller of the C API keeps these rows until the copy has used them.
                let storage = unsafe { Storage::of_program(address, rows.end - address) };
                let region = Region::new(address, Arc::new(storage), Class::Pageable, self.name);
                let whole = Arc::new(region).whole();
                let part = |run: std::ops::Range<u64>| {
                    whole.part((run.start - address) as usize, (run.end - run.start) as usize)
                };
                Ok(Span(rows.runs().map(part).collect()))
            }
            _ => self.span_of_rows(site, rows, access),
        }
    }

    /// The source and the target of a copy that is not empty.
    fn ends(&mut self, site: Site, copy: &CUDA_MEMCPY3D) -> Result<(Span, Span)> {
        valid(copy.srcLOD == 0 && copy.dstLOD == 0)?;
        let (source, target) = (copy.source(), copy.target());
        let (from, to) = (self.rows(&source, copy.extent())?, self.rows(&target, copy.extent())?);
        // The end on a device goes first. Its bounds are known, and so limit the number of rows.
        let is_upload = window_of(from.start).is_none();
        let early =
            is_upload.then(|| self.end_of_copy(site, &target, to, Access::Write)).transpose()?;
        let source = self.end_of_copy(site, &source, from, Access::Read)?;
        let target =
            early.map_or_else(|| self.end_of_copy(site, &target, to, Access::Write), Ok)?;
        if from.start != to.start && from.overlaps(to) {
            // A driver takes such a copy, and leaves any mixture of old and new bytes.
            let (bytes, to, from) = (from.bytes(), to.start, from.start);
            let what = format_args!("the {bytes} bytes at {from:#x} overlap those at {to:#x}");
            let _ = self.violation(Code::SUCCESS, what);
        }
        Ok((source, target))
    }

    /// A graph's copy, which uses pageable memory only when it runs.
    pub(super) fn copy_task(&mut self, site: Site, copy: &CUDA_MEMCPY3D) -> Result<Task> {
        valid(!copy.extent().contains(&0))?;
        let (source, target) = self.ends(site, copy)?;
        Ok(Task::Copy(Work::copy(source, target), Arc::new(*copy)))
    }

    /// `stream` is `None` for the functions without `Async` in their names.
    pub(super) fn copy(&mut self, copy: &CUDA_MEMCPY3D, stream: Option<Handle>) -> Result {
        self.current()?;
        let queue = self.stream(stream.unwrap_or(Handle::NULL))?;
        let (name, site) = (self.name, self.site(queue));
        if copy.extent().contains(&0) {
            return Ok(());
        }
        if stream.is_some() && self.streams[&queue].capture.is_some() {
            let task = self.copy_task(site, copy)?;
            return self.capture(queue, name, task);
        }
        self.outside_capture(queue)?;
        let (source, target) = self.ends(site, copy)?;
        let is_pageable = |span: &Span| span.0[0].region.class == Class::Pageable;
        let (stages_source, stages_target) = (is_pageable(&source), is_pageable(&target));
        // A copy between two devices that is not `Async` follows all work on both, and precedes
        // whatever is queued after it.
        let devices = [&source, &target].map(|span| span.0[0].region.device);
        let joins_devices =
            stream.is_none() && devices[0] != devices[1] && !source.is_host() && !target.is_host();
        let after =
            if joins_devices { self.tails(|it| devices.contains(&it.device)) } else { Vec::new() };
        // An upload from pageable memory and a copy within a device may return before they ran.
        let is_plain_host = |span: &Span| span.is_host() && !span.0[0].region.is_managed();
        let completes = stages_target
            || is_plain_host(&source) && is_plain_host(&target)
            || joins_devices
            || stream.is_none() && (target.is_host() || source.is_host() && !stages_source);

        // Unless it is `Async`, such an upload first waits for its stream.
        if stream.is_none() && stages_source {
            let mut earlier = self.implicit_order(queue);
            earlier.push(self.streams[&queue].tail());
            self.synchronize(site.device, &earlier)?;
            if self.stream(Handle::NULL)? != queue {
                return Err(Code::CONTEXT_IS_DESTROYED);
            }
        }

        let bytes = copy.extent().iter().product();
        let from = if stages_source { source.staged(bytes)? } else { source };
        let to = if stages_target { Span::staging(bytes)? } else { target.clone() };
        let earlier = self.streams[&queue].tail().point;
        let mark = self.enqueue(queue, name.into(), Work::copy(from, to.clone()), after);
        if completes {
            self.synchronize(site.device, &[mark])?;
        } else if stages_source && self.world.options.has(Mode::BlockingPageableCopy) {
            self.block_on(earlier);
        }
        if stages_target {
            self.current()?;
            // SAFETY: the staging memory is one piece, which the copy has filled and nothing else uses.
            target.write(unsafe { std::slice::from_raw_parts(to.0[0].pointer(), bytes as usize) });
        }
        self.throttle(queue);
        Ok(())
    }
}
