//! The kinds of queued work, and what each does to memory.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::{Exchange, Flag, View};
use crate::checker::Access;
use crate::code::Code;
use crate::handle::Handle;
use crate::memory::{Class, Piece, Region, Span};
use crate::{Builder, Error, Kernel, Kind};

pub type StandIn = Arc<dyn Fn(&mut Kernel<'_>) -> Result<(), Error> + Send + Sync>;

#[derive(Clone)]
pub enum Work {
    /// Only orders things.
    Nothing,
    Gate(u64),
    Flag(Flag),
    Exchange(Arc<dyn Exchange>),
    Timestamp(Arc<OnceLock<Instant>>),
    Copy(Arc<Transfer>),
    /// The pattern repeats from the span's first address on.
    Fill(Span, [u8; 4]),
    Kernel(Arc<Launch>),
    Host(HostCall),
    Allocate(Arc<Region>),
    Free(Arc<Region>),
}

pub struct Transfer {
    pub from: Span,
    pub to: Span,
}

/// A function of the program with the address of its data.
#[derive(Clone, Copy)]
pub enum HostCall {
    Function(unsafe extern "C" fn(*mut c_void), usize),
    /// This one is told its stream's handle and status, and runs even after a fault.
    Callback(unsafe extern "C" fn(Handle, Code, *mut c_void), Handle, usize),
}

#[derive(Clone)]
pub struct Launch {
    pub body: Body,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    /// Whether all blocks are resident at once, and so can wait for each other.
    pub cooperative: bool,
    pub arguments: Vec<u8>,
    /// Where each argument lies in `arguments`.
    pub layout: Arc<[Range<usize>]>,
}

#[derive(Clone)]
pub enum Body {
    Ptx { kernel: ptx_vm::Kernel, variable_addresses: Arc<[u64]> },
    StandIn(StandIn),
}

impl Work {
    pub fn copy(from: Span, to: Span) -> Self {
        Self::Copy(Arc::new(Transfer { from, to }))
    }

    pub fn foreign(body: StandIn) -> Self {
        Self::Kernel(Arc::new(Launch {
            body: Body::StandIn(body),
            grid: [1; 3],
            block: [1; 3],
            shared_bytes: 0,
            cooperative: false,
            arguments: Vec::new(),
            layout: Arc::new([]),
        }))
    }

    pub fn stays_on_device(&self) -> bool {
        match self {
            Self::Copy(copy) => !copy.from.is_host() && !copy.to.is_host(),
            Self::Fill(span, _) => !span.is_host(),
            Self::Kernel(_) | Self::Exchange(_) => true,
            _ => false,
        }
    }

    pub fn delay(&self, options: &Builder) -> Duration {
        match self {
            Self::Copy(copy) => match (copy.from.is_host(), copy.to.is_host()) {
                (true, false) => options.upload_delay,
                (false, true) => options.download_delay,
                _ => Duration::ZERO,
            },
            Self::Kernel(_) => options.kernel_delay,
            _ => Duration::ZERO,
        }
    }

    /// Does the work on the device thread, which does not hold the lock.
    pub(super) fn execute(&self, view: &mut View) {
        match self {
            Self::Copy(copy) => copy.execute(view),
            Self::Fill(span, pattern) => {
                view.note(span, Access::Write);
                span.0
                    .iter()
                    .filter(|piece| view.can_reach(piece))
                    .for_each(|piece| fill(piece, *pattern));
            }
            Self::Kernel(launch) => launch.execute(view),
            Self::Exchange(exchange) => exchange.execute(view),
            Self::Flag(flag) => view.touches.push((flag.word.clone(), Access::AtomicRead)),
            Self::Allocate(region) => view.touches.push((region.whole(), Access::Allocate)),
            Self::Free(region) => view.touches.push((region.whole(), Access::Free)),
            Self::Nothing | Self::Gate(_) | Self::Timestamp(_) | Self::Host(_) => {}
        }
    }
}

fn fill(piece: &Piece, pattern: [u8; 4]) {
    let (start, len) = (piece.pointer(), piece.len());
    let mut filled = len.min(pattern.len());
    // SAFETY: every range lies within the piece, and each copy's source ends before its target.
    unsafe {
        start.copy_from_nonoverlapping(pattern.as_ptr(), filled);
        while filled < len {
            let more = filled.min(len - filled);
            start.add(filled).copy_from_nonoverlapping(start, more);
            filled += more;
        }
    }
}

impl Transfer {
    fn execute(&self, view: &mut View) {
        let (mut sources, mut targets) = (self.from.0.iter(), self.to.0.iter());
        let (mut source, mut target) = (sources.next(), targets.next());
        let (mut read, mut written) = (0, 0);
        while let (Some(from), Some(to)) = (source, target) {
            let len = (from.len() - read).min(to.len() - written);
            copy(view, from.part(read, len), to.part(written, len));
            (read, written) = (read + len, written + len);
            if read == from.len() {
                (source, read) = (sources.next(), 0);
            }
            if written == to.len() {
                (target, written) = (targets.next(), 0);
            }
        }
    }
}

/// Between device memories, unwritten bytes stay unwritten. Only their reaching the host is a bug.
fn copy(view: &mut View, from: Piece, to: Piece) {
    let gaps: Vec<_> = from.unwritten().collect();
    to.set_written(true);
    for gap in gaps {
        if to.region.is_host() {
            view.read_unwritten(gap);
        } else {
            let (skip, len) = (gap.start - from.range.start, gap.end - gap.start);
            to.part(skip as usize, len as usize).set_written(false);
        }
    }
    if view.can_reach(&from) && view.can_reach(&to) {
        // SAFETY: both pieces lie within their storage and are equally long.
        unsafe { to.pointer().copy_from(from.pointer(), from.len()) };
    }
    let is_visible = |(piece, _): &(Piece, Access)| piece.region.class != Class::Staging;
    view.touches.extend([(from, Access::Read), (to, Access::Write)].into_iter().filter(is_visible));
}

impl Launch {
    pub fn argument(&self, index: usize) -> Option<&[u8]> {
        self.arguments.get(self.layout.get(index)?.clone())
    }

    /// Every value among the arguments that may be a pointer, also within a struct.
    pub fn possible_pointers(&self) -> impl Iterator<Item = u64> {
        self.arguments.windows(8).step_by(4).map(bytemuck::pod_read_unaligned)
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self.body, Body::StandIn(_))
    }

    fn execute(&self, view: &mut View) {
        match &self.body {
            Body::StandIn(body) => match body(&mut Kernel { launch: self, view }) {
                // A refused access has faulted the device, whether or not the stand-in passed it on.
                Ok(()) | Err(Error::Access { .. }) => {}
                Err(error) => {
                    view.fail(Code::LAUNCH_FAILED, Some(Kind::Contract), error.to_string())
                }
            },
            Body::Ptx { kernel, variable_addresses } => {
                super::ptx::run(view, self, kernel, variable_addresses);
            }
        }
    }
}
