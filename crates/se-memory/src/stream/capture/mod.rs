//! Noting what captured work does with its buffers, so that a replay can be ordered as one operation.

mod branches;
mod effect;
mod layout;
mod scratch;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{
    Code, DeviceAddress, Error, Module, RawCapture, RawGraph, RawStream, Result, StreamExecutor,
};

use self::branches::Branches;
use self::effect::EffectDraft;
pub(crate) use self::effect::{Effect, Place};
use self::layout::Piece;
pub(crate) use self::scratch::Scratch;
use self::scratch::{Claim, ScratchAllocator};
use super::{Activity, CapturedCollectives, Stream};
use crate::buffer::element_size;
use crate::device::Pool;
use crate::storage::{ALIGNMENT, Storage, Target, Use, byte_size};
use crate::{Buffer, Device, DeviceBuffer};

/// How many of its kernels the description of a graph names.
const KERNELS_NAMED: usize = 16;

/// A library whose kernels a graph has, and which it therefore keeps.
type Library = Arc<dyn Send + Sync>;

/// What a finished capture hands to its graph.
pub(crate) struct Captured {
    pub(crate) raw: RawGraph,
    /// One for each buffer that it uses and did not allocate.
    pub(crate) effects: Vec<Effect>,
    pub(crate) scratch: Claim,
    pub(crate) modules: HashSet<Module>,
    pub(crate) libraries: Vec<Library>,
    pub(crate) collectives: CapturedCollectives,
    /// Names its GPU kernels, if it has any.
    pub(crate) description: Option<String>,
}

struct Draft {
    branches: Branches,
    /// The buffers that it may use, and whether it may write each. `None` allows any.
    given: Option<HashMap<Place, bool>>,
    effects: HashMap<Place, EffectDraft>,
    scratch: ScratchAllocator,
    /// For each branch, its dropped allocations, each with how many operations it had recorded by then.
    dropped: Vec<VecDeque<(Piece, u64)>>,
    modules: HashSet<Module>,
    libraries: Vec<Library>,
    collectives: CapturedCollectives,
    kernel_names: BTreeSet<String>,
}

struct Capture {
    id: u64,
    /// Gone once the capture has ended, which a clone of its stream may outlive.
    draft: Mutex<Option<Draft>>,
    /// Allocations that were dropped, with their branches. Apart from `draft`, so that a drop never waits.
    just_dropped: Mutex<Vec<(Piece, usize)>>,
}

/// One stream's part in a capture.
pub(super) struct Branch {
    capture: Arc<Capture>,
    index: usize,
    _held: Arc<()>,
}

/// Keeps a branch's raw stream recording: while one exists, the capture cannot finish.
struct Recorder(Option<Arc<RawStream>>, Arc<RawCapture>);

impl Recorder {
    fn stream(&self) -> &RawStream {
        self.0.as_deref().unwrap_or(self.1.stream())
    }
}

fn refusal(message: &str) -> Error {
    Error::new(Code::FailedPrecondition, message)
}

impl Stream {
    /// Captures what `record` queues on the stream that it is given. See [`Draft::given`].
    pub(crate) fn record_graph(
        &self,
        begin: fn(&StreamExecutor) -> Result<RawCapture>,
        given: Option<HashMap<Place, bool>>,
        record: impl FnOnce(&Stream) -> Result<()>,
    ) -> Result<Captured> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        self.raw_unless_capturing("another capture")?;
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let draft = Draft {
            branches: Branches::new(begin(self.device().executor())?),
            given,
            effects: HashMap::new(),
            scratch: ScratchAllocator::new(self.scratch(), id),
            dropped: Vec::new(),
            modules: HashSet::new(),
            libraries: Vec::new(),
            collectives: CapturedCollectives::default(),
            kernel_names: BTreeSet::new(),
        };
        let capture =
            Capture { id, draft: Mutex::new(Some(draft)), just_dropped: Mutex::default() };
        // Ends the capture even if `record` panics while a clone of its stream lives on.
        let capture = scopeguard::guard(Arc::new(capture), |capture| drop(capture.end()));
        let first = Branch { capture: capture.clone(), index: 0, _held: Arc::default() };
        record(&Self::capturing(self.device(), first))?;
        capture.end().ok_or_else(has_ended)?.finish()
    }
}

fn has_ended() -> Error {
    refusal("the capture has ended")
}

impl Capture {
    fn end(&self) -> Option<Draft> {
        self.draft.lock().take()
    }
}

impl Branch {
    fn with_draft<R>(&self, read: impl FnOnce(&mut Draft) -> Result<R>) -> Result<R> {
        read(self.capture.draft.lock().as_mut().ok_or_else(has_ended)?)
    }

    pub(super) fn fork(&self) -> Result<Self> {
        let held = Arc::default();
        let index = self.with_draft(|draft| draft.branches.fork(self.index, &held))?;
        Ok(Self { capture: self.capture.clone(), index, _held: held })
    }

    pub(super) fn wait_for(&self, other: &Self) -> Result<()> {
        if !Arc::ptr_eq(&self.capture, &other.capture) {
            return Err(refusal("waiting for a stream of another capture cannot be captured"));
        }
        self.with_draft(|draft| draft.branches.wait(self.index, other.index))
    }

    /// Scratch memory, which later allocations use again once this one is dropped.
    pub(super) fn allocate<T: Pod>(&self, device: &Device, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = byte_size(len, element_size::<T>())?;
        if bytes == 0 {
            return Buffer::allocate(device, Pool::Device, 0, None);
        }
        let alignment = align_of::<T>().max(ALIGNMENT);
        let size = bytes.min(1 << 62).next_multiple_of(ALIGNMENT) + (alignment - ALIGNMENT);
        let piece = self.with_draft(|draft| {
            draft.free_dropped(self.index, std::mem::take(&mut self.capture.just_dropped.lock()));
            draft.scratch.allocate(size as u64)
        })?;
        let address = DeviceAddress::new(piece.addresses.start.next_multiple_of(alignment as u64));
        let (capture, index) = (self.capture.clone(), self.index);
        let lease =
            scopeguard::guard(piece, move |it| capture.just_dropped.lock().push((it, index)));
        let storage = Storage::within_scratch(device, self.capture.id, address, bytes, lease);
        Ok(Buffer::from_storage(storage))
    }

    /// Records one raw operation instead of queueing it. One that is refused leaves no trace.
    pub(super) fn record(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<()> {
        let recorder = self.admit(activity, uses)?;
        work(recorder.stream())?;
        self.with_draft(|draft| {
            draft.note_access(self.index, activity, uses);
            draft.note_contents(uses);
            Ok(())
        })
    }

    /// Records work that may break off with a part recorded. It runs under no lock, as it may be the
    /// user's.
    pub(super) fn record_many<R>(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<R>,
    ) -> Result<R> {
        let recorder = self.admit(activity, uses)?;
        let mut is_whole = scopeguard::guard(false, |is_whole| {
            // If the capture has ended meanwhile, it has failed for that reason.
            let _ = self.with_draft(|draft| {
                draft.note_access(self.index, activity, uses);
                if is_whole {
                    draft.note_contents(uses);
                }
                Ok(())
            });
        });
        let outcome = work(recorder.stream());
        *is_whole = outcome.is_ok();
        outcome
    }

    #[cfg(feature = "blas")]
    pub(super) fn keep(&self, library: Library) -> Result<()> {
        self.with_draft(|draft| {
            draft.libraries.retain(|known| !Arc::ptr_eq(known, &library));
            draft.libraries.push(library);
            Ok(())
        })
    }

    pub(super) fn with_collectives(
        &self,
        add: impl FnOnce(&mut CapturedCollectives),
    ) -> Result<()> {
        self.with_draft(|draft| {
            add(&mut draft.collectives);
            Ok(())
        })
    }

    fn admit(&self, activity: Activity<'_>, uses: &[Use<'_>]) -> Result<Recorder> {
        let admitted = self.with_draft(|draft| {
            uses.iter().try_for_each(|usage| draft.check(self.capture.id, usage))?;
            draft.branches.prepare(self.index, uses)?;
            Ok(Recorder(draft.branches.forked_stream(self.index), draft.branches.raw.clone()))
        });
        admitted.map_err(|error| error.context(activity))
    }
}

impl Draft {
    fn check(&self, id: u64, usage: &Use<'_>) -> Result<()> {
        usage.check_reach(self.branches.raw.stream().executor())?;
        let storage = usage.storage();
        match (storage.capture(), self.given.as_ref().map(|it| it.get(&Place::of(storage)))) {
            (Some(capture), _) if capture == id => usage.check_written(),
            (Some(_), _) => Err(refusal("the buffer was allocated during another capture")),
            (None, _) if storage.capacity() == 0 => Ok(()),
            (None, Some(None)) => Err(refusal(
                "the buffer is not among those given to the capture, so the graph could not keep it alive",
            )),
            (None, Some(Some(false))) if matches!(usage.target, Target::Write(_)) => {
                Err(refusal("the buffer was given to the capture as read-only"))
            }
            (None, _) => Ok(()),
        }
    }

    /// Frees the dropped allocations that `branch` can take without a wait for the branch that made them.
    fn free_dropped(&mut self, branch: usize, just_dropped: Vec<(Piece, usize)>) {
        for (piece, owner) in just_dropped {
            self.dropped.resize_with(self.dropped.len().max(owner + 1), VecDeque::new);
            self.dropped[owner].push_back((piece, self.branches.count(owner)));
        }
        for (owner, dropped) in self.dropped.iter_mut().enumerate() {
            let known = self.branches.follows(branch, owner);
            while let Some((piece, _)) = dropped.pop_front_if(|(_, count)| *count <= known) {
                self.scratch.free(piece);
            }
        }
    }

    fn effect_on(&mut self, storage: &Storage) -> Option<&mut EffectDraft> {
        let is_lent = storage.capture().is_none() && storage.capacity() > 0;
        is_lent.then(|| self.effects.entry(Place::of(storage)).or_default())
    }

    fn note_access(&mut self, branch: usize, activity: Activity<'_>, uses: &[Use<'_>]) {
        if let Activity::Launch(kernel) = activity {
            self.modules.extend(kernel.module().cloned());
        }
        self.kernel_names.extend(activity.gpu_code().map(String::from));
        self.branches.note(branch, uses);
        for usage in uses {
            if let Some(effect) = self.effect_on(usage.storage()) {
                effect.add_access(usage);
            }
        }
    }

    /// Nothing has run, so only scratch, which exists nowhere but here, is marked as written itself.
    fn note_contents(&mut self, uses: &mut [Use<'_>]) {
        for usage in uses {
            match self.effect_on(usage.storage()) {
                Some(effect) => effect.add_contents(usage),
                None => usage.note_contents(),
            }
        }
    }

    fn finish(self) -> Result<Captured> {
        let raw = Arc::into_inner(self.branches.raw)
            .ok_or_else(|| refusal("another thread is still adding to the capture"))?;
        let count = self.kernel_names.len();
        let names = Vec::from_iter(self.kernel_names.into_iter().take(KERNELS_NAMED)).join(", ");
        let more = if count > KERNELS_NAMED { ", ..." } else { "" };
        Ok(Captured {
            description: (count > 0).then(|| format!("a graph of {names}{more}")),
            raw: raw.finish()?,
            effects: self.effects.into_iter().map(|(place, draft)| draft.finish(place)).collect(),
            scratch: self.scratch.finish(),
            modules: self.modules,
            libraries: self.libraries,
            collectives: self.collectives.numbered(),
        })
    }
}
