//! Memory as one running operation sees it, and the record of what that operation did.

use std::ops::Range;
use std::sync::Arc;

use super::stream::Op;
use super::world::{State, World};
use crate::checker::{Access, Actor, Line, Mark};
use crate::code::Code;
use crate::handle::Handle;
use crate::log::{by_host, describe};
use crate::memory::{Class, Piece, Refusal, Region, Span};
use crate::{Error, Kind, Operation, Source};

pub struct View {
    pub(super) world: Arc<World>,
    pub(super) context: Handle,
    pub(super) device: usize,
    pub(super) tick: u64,
    mark: Mark,
    exiting: bool,
    pub(super) touches: Vec<(Piece, Access)>,
    /// The first bytes that it read before anything wrote them.
    unwritten: Option<Range<u64>>,
    failure: Option<Failure>,
    /// The source lines behind `touches`, as far as they are known.
    pub(super) lines: Vec<Line>,
    /// Bugs within a kernel that did not stop it.
    pub(super) hazards: Vec<Hazard>,
    /// The thread that faulted, if a kernel did.
    pub(super) fault_site: Option<Site>,
}

pub struct Hazard {
    pub kind: Kind,
    /// Follows the operation's name.
    pub message: String,
    pub range: Option<Range<u64>>,
    pub sites: Vec<Site>,
}

/// One thread's part in a finding.
pub struct Site {
    /// Such as "reads", "writes" or "waits".
    pub access: &'static str,
    pub source: Option<Source>,
    pub block: [u32; 3],
    pub thread: Option<[u32; 3]>,
}

impl Site {
    fn of(self, actor: &Actor) -> Operation {
        let Self { access, source, block, thread } = self;
        Operation { source, block: Some(block), thread, ..actor.operation().which(access) }
    }
}

struct Failure {
    code: Code,
    kind: Option<Kind>,
    /// Follows the operation's name.
    message: String,
    range: Option<Range<u64>>,
}

impl View {
    pub(super) fn new(world: &Arc<World>, state: &State, op: &Op) -> Self {
        let stream = &state.streams[&op.mark.point.stream];
        Self {
            world: Arc::clone(world),
            context: stream.context,
            device: stream.device,
            tick: op.tick,
            mark: op.mark.clone(),
            exiting: state.scheduler.exiting,
            touches: Vec::new(),
            unwritten: None,
            failure: None,
            lines: Vec::new(),
            hazards: Vec::new(),
            fault_site: None,
        }
    }

    /// Finds memory that a kernel wants to touch.
    pub(super) fn resolve(&self, address: u64, len: u64, access: Access) -> Result<Span, Refusal> {
        let mut state = self.world.lock();
        let peers = state.contexts.get(&self.context).map_or(&[][..], |context| &context.peers);
        let denies = |region: &Region| match region.class {
            Class::Mapped(_) if !region.grants(self.device, access.writes()) => {
                Some("to which cuMemSetAccess has not given the device that access")
            }
            Class::Device | Class::Variable | Class::Heap | Class::Pooled(_) | Class::Graph
                if region.device != self.device && !peers.contains(&region.context) =>
            {
                Some("on another device, without peer access")
            }
            _ => None,
        };
        let span = state.memory.resolve(address, len, self.tick, denies)?;
        for piece in span.0.iter().filter(|piece| piece.region.is_host()) {
            state.open_for_signal(piece.region.start..piece.region.end(), &self.mark);
        }
        Ok(span)
    }

    /// Finds memory for a stand-in and notes the access. A refusal faults the device.
    pub fn touch(&mut self, address: u64, bytes: u64, access: Access) -> Result<Span, Error> {
        let span = self.resolve(address, bytes, access).map_err(|refusal| {
            self.refuse(refusal, access, "");
            Error::Access { address, bytes }
        })?;
        self.note(&span, access);
        Ok(span)
    }

    pub(super) fn note(&mut self, span: &Span, access: Access) {
        for piece in &span.0 {
            if access.writes() {
                piece.set_written(true);
            } else if let Some(gap) = piece.unwritten().next() {
                self.read_unwritten(gap);
            }
            self.touches.push((piece.clone(), access));
        }
    }

    /// Whether the bytes still exist. Only memory that the program owns can be gone.
    pub(super) fn can_reach(&self, piece: &Piece) -> bool {
        !matches!(piece.region.class, Class::Registered | Class::Pageable)
            || piece.region.is_live() && !self.exiting
    }

    pub(super) fn read_unwritten(&mut self, range: Range<u64>) {
        match &mut self.unwritten {
            Some(first) if first.end == range.start => first.end = range.end,
            Some(_) => {}
            None => self.unwritten = Some(range),
        }
    }

    pub(super) fn refuse(&mut self, refusal: Refusal, access: Access, detail: &str) {
        let Refusal { kind, range, reason } = refusal;
        let message = format!("{} {}, {reason}{detail}", access.verb(), describe(&range));
        let code = Code::ILLEGAL_ADDRESS;
        self.failure.get_or_insert(Failure { code, kind: Some(kind), message, range: Some(range) });
    }

    pub fn fail(&mut self, code: Code, kind: Option<Kind>, reason: String) {
        let message = format!("failed: {reason}");
        self.failure.get_or_insert(Failure { code, kind, message, range: None });
    }

    /// Hands what the finished operation did to the checker.
    pub(super) fn conclude(mut self, state: &mut State, op: &Op) {
        let lines = (!self.lines.is_empty()).then(|| std::mem::take(&mut self.lines).into());
        let actor = Actor { lines, ..op.actor.clone() };
        let operation = || actor.operation();
        state.check_bounds(&actor, &op.work, &op.bounds, &self.touches);
        let mut reported = false;
        self.touches.retain(|(piece, access)| {
            let Some(freed) = piece.region.freed.get() else { return true };
            if (freed.needed_wait || freed.tick < op.tick) && !reported {
                reported = true;
                let (verb, bytes) = (access.verb(), describe(&piece.range));
                let message =
                    format!("{} {verb} {bytes}, which {} had freed", operation(), freed.by);
                let operations = vec![
                    by_host(freed.by).which(Access::Free.verb()),
                    actor.accessing(*access, piece.range.start),
                ];
                state.log.report(
                    Kind::UseAfterFree,
                    message,
                    operations,
                    Some(piece.range.clone()),
                );
            }
            false
        });
        state.checker.check(&mut state.log, &actor, &op.mark, &self.touches);

        if let Some(range) = self.unwritten {
            let message =
                format!("{} reads {}, which nothing has written", operation(), describe(&range));
            let reader = actor.accessing(Access::Read, range.start);
            state.log.report(Kind::Uninitialized, message, vec![reader], Some(range));
        }
        for Hazard { kind, message, range, sites } in self.hazards {
            let operations = sites.into_iter().map(|site| site.of(&actor)).collect();
            state.log.report(kind, format!("{} {message}", operation()), operations, range);
        }
        if let Some(Failure { code, kind, message, range }) = self.failure {
            let message = format!("{} {message}", operation());
            let culprit = self.fault_site.map_or_else(operation, |site| site.of(&actor));
            match kind {
                Some(kind) => state.log.report(kind, message, vec![culprit], range),
                None => state.log.warn(message),
            }
            state.fault(self.device, code);
        }
    }
}
