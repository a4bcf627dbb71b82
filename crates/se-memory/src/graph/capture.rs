//! Noting what captured work does with its buffers, so that a replay can be ordered as one operation.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{Code, Error, Module, RawCapture, RawGraph, RawStream, Result};

use super::effect::{Effect, Role};
use crate::buffer::element_size;
use crate::storage::{Pool, SharedMemory, Storage, Target, Use, byte_size};
use crate::stream::Activity;
use crate::{Buffer, Device, DeviceBuffer};

/// What a finished capture hands to its graph.
pub(super) struct Captured {
    pub(super) raw: RawGraph,
    /// One for each buffer of the set, in order.
    pub(super) effects: Vec<Effect>,
    pub(super) scratch: Vec<Arc<SharedMemory>>,
    pub(super) modules: HashSet<Module>,
}

struct Notes {
    raw: Arc<RawCapture>,
    effects: Vec<Effect>,
    by_identity: HashMap<u64, usize>,
    scratch: Vec<Arc<SharedMemory>>,
    modules: HashSet<Module>,
}

pub(crate) struct Capture {
    id: u64,
    /// Gone once the capture has ended, which a clone of its stream may outlive.
    notes: Mutex<Option<Notes>>,
}

fn refusal(message: &str) -> Error {
    Error::new(Code::FailedPrecondition, message)
}

impl Capture {
    pub(super) fn begin(device: &Device, effects: Vec<Effect>) -> Result<Arc<Self>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let notes = Notes {
            raw: Arc::new(device.executor().begin_capture()?),
            by_identity: effects
                .iter()
                .enumerate()
                .map(|(index, effect)| (effect.identity, index))
                .collect(),
            effects,
            scratch: Vec::new(),
            modules: HashSet::new(),
        };
        Ok(Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            notes: Mutex::new(Some(notes)),
        }))
    }

    fn with_notes<R>(&self, read: impl FnOnce(&mut Notes) -> Result<R>) -> Result<R> {
        read(self.notes.lock().as_mut().ok_or_else(|| refusal("the capture has ended"))?)
    }

    /// Memory that the graph keeps. Its work is one line, so what was dropped can be used again.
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
        let spare = self.with_notes(|notes| {
            Ok(notes.scratch.iter().filter(suits).min_by_key(|memory| memory.bytes).cloned())
        })?;
        let memory = match spare {
            Some(memory) => memory,
            None => {
                let memory = SharedMemory::scratch(device, bytes, align_of::<T>(), self.id)?;
                self.with_notes(|notes| {
                    notes.scratch.push(memory.clone());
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
        self.with_notes(|notes| {
            if let Activity::Launch(kernel) = activity {
                notes.modules.extend(kernel.module().cloned());
            }
            uses.iter().for_each(|usage| notes.note_role(usage));
            uses.iter_mut().for_each(|usage| notes.note_contents(usage));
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
        self.with_notes(|notes| {
            uses.iter().for_each(|usage| notes.note_role(usage));
            Ok(())
        })?;
        let output = work(raw.stream())?;
        self.with_notes(|notes| {
            uses.iter_mut().for_each(|usage| notes.note_contents(usage));
            Ok(())
        })?;
        Ok(output)
    }

    fn admit(&self, activity: Activity<'_>, uses: &[Use<'_>]) -> Result<Arc<RawCapture>> {
        let admitted = self.with_notes(|notes| {
            uses.iter().try_for_each(|usage| self.check(notes, usage))?;
            Ok(notes.raw.clone())
        });
        admitted.map_err(|error| error.context(activity))
    }

    fn check(&self, notes: &mut Notes, usage: &Use<'_>) -> Result<()> {
        usage.check_reach(notes.raw.stream().executor())?;
        let storage = usage.storage();
        match (storage.capture(), notes.effect_of(storage)) {
            (Some(capture), _) if capture == self.id => usage.storage().check_written(usage.needs),
            (Some(_), _) => Err(refusal("the buffer was allocated during another capture")),
            (None, None) if storage.bytes == 0 => Ok(()),
            (None, None) => Err(refusal(
                "the buffer is not among those given to the capture, so the graph could not keep it alive",
            )),
            (None, Some(effect))
                if !effect.writable && matches!(usage.target, Target::Write(_)) =>
            {
                Err(refusal("the buffer was given to the capture as read-only"))
            }
            (None, Some(_)) => Ok(()),
        }
    }

    pub(super) fn finish(&self) -> Result<Captured> {
        let notes = self.notes.lock().take().ok_or_else(|| refusal("the capture has ended"))?;
        let raw = Arc::into_inner(notes.raw)
            .ok_or_else(|| refusal("another thread is still adding to the capture"))?;
        Ok(Captured {
            raw: raw.finish()?,
            effects: notes.effects,
            scratch: notes.scratch,
            modules: notes.modules,
        })
    }

    pub(super) fn abandon(&self) {
        let notes = self.notes.lock().take();
        drop(notes);
    }
}

impl Notes {
    fn effect_of(&mut self, storage: &Storage) -> Option<&mut Effect> {
        self.by_identity.get(&storage.identity()).map(|&index| &mut self.effects[index])
    }

    fn note_role(&mut self, usage: &Use<'_>) {
        if let Some(effect) = self.effect_of(usage.storage()) {
            effect.role = effect.role.max(match usage.target {
                Target::Unordered(_) => Role::Unordered,
                Target::Read(_) | Target::ReadAnywhere(_) => Role::Read,
                Target::Write(_) => Role::Write,
            });
            if usage.needs > effect.leaves {
                (effect.needs, effect.leaves) = (usage.needs, usage.needs);
            }
        }
    }

    /// Nothing has run, so only scratch, which exists nowhere but here, is marked as written itself.
    fn note_contents(&mut self, usage: &mut Use<'_>) {
        if usage.storage().capture().is_some() {
            let written = usage.written_after(usage.storage().history.written);
            if let Target::Write(storage) = &mut usage.target {
                storage.history.written = written;
            }
        } else if let Some(effect) = self.effect_of(usage.storage()) {
            effect.leaves = usage.written_after(effect.leaves);
        }
    }
}
