//! Noting what captured work does with its buffers, so that a replay can be ordered as one operation.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{Code, Error, Module, RawCapture, RawGraph, RawStream, Result};

use super::{Activity, CapturedCollectives, Effect};
use crate::buffer::element_size;
use crate::device::Pool;
use crate::storage::{SharedMemory, Storage, Target, Use, byte_size};
use crate::{Buffer, Device, DeviceBuffer};

/// How many of its kernels the description of a graph names.
const KERNELS_NAMED: usize = 16;

/// What a finished capture hands to its graph.
pub(crate) struct Captured {
    pub(crate) raw: RawGraph,
    /// One for each buffer of the set, in order.
    pub(crate) effects: Vec<Effect>,
    pub(crate) scratch: Vec<Arc<SharedMemory>>,
    pub(crate) modules: HashSet<Module>,
    pub(crate) collectives: CapturedCollectives,
    /// Names its GPU kernels, if it has any.
    pub(crate) description: Option<String>,
}

struct Draft {
    raw: Arc<RawCapture>,
    effects: Vec<Effect>,
    by_identity: HashMap<u64, usize>,
    scratch: Vec<Arc<SharedMemory>>,
    modules: HashSet<Module>,
    collectives: CapturedCollectives,
    kernel_names: BTreeSet<String>,
}

pub(crate) struct Capture {
    id: u64,
    /// Gone once the capture has ended, which a clone of its stream may outlive.
    draft: Mutex<Option<Draft>>,
}

fn refusal(message: &str) -> Error {
    Error::new(Code::FailedPrecondition, message)
}

impl Capture {
    pub(crate) fn begin(device: &Device, effects: Vec<Effect>) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let draft = Draft {
            raw: Arc::new(device.executor().begin_capture()?),
            by_identity: effects
                .iter()
                .enumerate()
                .map(|(index, effect)| (effect.identity, index))
                .collect(),
            effects,
            scratch: Vec::new(),
            modules: HashSet::new(),
            collectives: CapturedCollectives::default(),
            kernel_names: BTreeSet::new(),
        };
        Ok(Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            draft: Mutex::new(Some(draft)),
        }))
    }

    fn with_draft<R>(&self, read: impl FnOnce(&mut Draft) -> Result<R>) -> Result<R> {
        read(self.draft.lock().as_mut().ok_or_else(|| refusal("the capture has ended"))?)
    }

    /// Memory that the graph keeps. Its operations run one after another, so what was dropped can be used again.
    pub(crate) fn allocate<T: Pod>(&self, device: &Device, len: usize) -> Result<DeviceBuffer<T>> {
        let bytes = byte_size(len, element_size::<T>())?;
        if bytes == 0 {
            return Buffer::allocate(device, Pool::Device, 0, None);
        }
        let suits = |memory: &&Arc<SharedMemory>| {
            Arc::strong_count(memory) == 1
                && memory.bytes >= bytes
                && memory.address.get().is_multiple_of(align_of::<T>() as u64)
        };
        let spare = self.with_draft(|draft| {
            Ok(draft.scratch.iter().filter(suits).min_by_key(|memory| memory.bytes).cloned())
        })?;
        let memory = match spare {
            Some(memory) => memory,
            None => {
                let memory = SharedMemory::scratch(device, bytes, align_of::<T>(), self.id)?;
                self.with_draft(|draft| {
                    draft.scratch.push(memory.clone());
                    Ok(memory)
                })?
            }
        };
        Ok(Buffer::from_storage(Storage::within_scratch(&memory, bytes)))
    }

    /// Records one raw operation instead of queueing it. One that is refused leaves no trace.
    pub(crate) fn record(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<()>,
    ) -> Result<()> {
        // While we hold this, the capture cannot finish.
        let raw = self.admit(activity, uses)?;
        work(raw.stream())?;
        self.with_draft(|draft| {
            if let Activity::Launch(kernel) = activity {
                draft.modules.extend(kernel.module().cloned());
            }
            uses.iter().for_each(|usage| draft.note_access(usage));
            draft.kernel_names.extend(activity.gpu_code().map(String::from));
            uses.iter_mut().for_each(|usage| draft.note_contents(usage));
            Ok(())
        })
    }

    /// Records work that may break off with a part recorded. It runs under no lock, as it may be the
    /// user's.
    pub(crate) fn record_many<R>(
        &self,
        activity: Activity<'_>,
        uses: &mut [Use<'_>],
        work: impl FnOnce(&RawStream) -> Result<R>,
    ) -> Result<R> {
        let raw = self.admit(activity, uses)?;
        self.with_draft(|draft| {
            uses.iter().for_each(|usage| draft.note_access(usage));
            draft.kernel_names.extend(activity.gpu_code().map(String::from));
            Ok(())
        })?;
        let output = work(raw.stream())?;
        self.with_draft(|draft| {
            uses.iter_mut().for_each(|usage| draft.note_contents(usage));
            Ok(())
        })?;
        Ok(output)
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

    fn admit(&self, activity: Activity<'_>, uses: &[Use<'_>]) -> Result<Arc<RawCapture>> {
        let admitted = self.with_draft(|draft| {
            uses.iter().try_for_each(|usage| self.check(draft, usage))?;
            Ok(draft.raw.clone())
        });
        admitted.map_err(|error| error.context(activity))
    }

    fn check(&self, draft: &mut Draft, usage: &Use<'_>) -> Result<()> {
        usage.check_reach(draft.raw.stream().executor())?;
        let storage = usage.storage();
        match (storage.capture(), draft.effect_of(storage)) {
            (Some(capture), _) if capture == self.id => usage.check_written(),
            (Some(_), _) => Err(refusal("the buffer was allocated during another capture")),
            (None, None) if storage.bytes == 0 => Ok(()),
            (None, None) => Err(refusal(
                "the buffer is not among those given to the capture, so the graph could not keep it alive",
            )),
            (None, Some(effect))
                if !effect.is_writable && matches!(usage.target, Target::Write(_)) =>
            {
                Err(refusal("the buffer was given to the capture as read-only"))
            }
            (None, Some(_)) => Ok(()),
        }
    }

    pub(crate) fn finish(&self) -> Result<Captured> {
        let draft = self.draft.lock().take().ok_or_else(|| refusal("the capture has ended"))?;
        let raw = Arc::into_inner(draft.raw)
            .ok_or_else(|| refusal("another thread is still adding to the capture"))?;
        let count = draft.kernel_names.len();
        let names = Vec::from_iter(draft.kernel_names.into_iter().take(KERNELS_NAMED)).join(", ");
        let more = if count > KERNELS_NAMED { ", ..." } else { "" };
        Ok(Captured {
            description: (count > 0).then(|| format!("a graph of {names}{more}")),
            raw: raw.finish()?,
            effects: draft.effects,
            scratch: draft.scratch,
            modules: draft.modules,
            collectives: draft.collectives,
        })
    }

    pub(crate) fn abandon(&self) {
        let draft = self.draft.lock().take();
        drop(draft);
    }
}

impl Draft {
    fn effect_of(&mut self, storage: &Storage) -> Option<&mut Effect> {
        self.by_identity.get(&storage.identity()).map(|&index| &mut self.effects[index])
    }

    fn note_access(&mut self, usage: &Use<'_>) {
        if let Some(effect) = self.effect_of(usage.storage()) {
            effect.add_access(usage);
        }
    }

    /// Nothing has run, so only scratch, which exists nowhere but here, is marked as written itself.
    fn note_contents(&mut self, usage: &mut Use<'_>) {
        if usage.storage().capture().is_some() {
            usage.note_contents();
        } else if let Some(effect) = self.effect_of(usage.storage()) {
            effect.add_contents(usage);
        }
    }
}
