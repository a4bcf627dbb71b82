//! Scratch memory that belongs to a stream.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::Pod;
use se_base::sync::Mutex;
use se_platform::{DeviceAddress, Result};

use crate::order::StreamTimeline;
use crate::{ArgumentList, Arguments, DeviceBuffer, Stream, View, ViewMut};

/// Names one temporary of one stream. An address alone cannot, since it is used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TemporaryKey {
    address: DeviceAddress,
    generation: u64,
}

impl TemporaryKey {
    /// The key of the temporary with this address and generation.
    pub fn new(address: DeviceAddress, generation: u64) -> Self {
        Self { address, generation }
    }

    /// Where the temporary starts.
    pub fn address(self) -> DeviceAddress {
        self.address
    }

    /// Which of its stream's temporaries it was, counting from 1.
    pub fn generation(self) -> u64 {
        self.generation
    }
}

/// The manager holds records and never memory. A finalized temporary goes straight to the allocator
/// with its fences, so none is stranded on a stream that nobody waits for.
pub(crate) struct Records {
    state: Mutex<State>,
    timeline: Arc<StreamTimeline>,
}

#[derive(Default)]
struct State {
    generation: u64,
    /// In order of generation.
    live: VecDeque<TemporaryKey>,
    /// Each with the last operation issued before it was finalized.
    finalized: Vec<(TemporaryKey, u64)>,
}

impl State {
    fn find_live(&self, key: TemporaryKey) -> Option<usize> {
        let index = self.live.binary_search_by_key(&key.generation, |live| live.generation).ok()?;
        (self.live[index] == key).then_some(index)
    }

    fn remove_live(&mut self, key: TemporaryKey) -> bool {
        self.find_live(key).and_then(|index| self.live.remove(index)).is_some()
    }
}

impl Records {
    pub(crate) fn new(timeline: &Arc<StreamTimeline>) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), timeline: timeline.clone() })
    }

    pub(crate) fn reclaim_through(&self, settled: u64) {
        self.state.lock().finalized.retain(|&(_, last_use)| last_use > settled);
    }

    fn is_finalized(&self, key: TemporaryKey) -> bool {
        self.state.lock().find_live(key).is_none()
    }

    fn has_allocated(&self, key: TemporaryKey) -> bool {
        let state = self.state.lock();
        state.find_live(key).is_some() || state.finalized.iter().any(|(known, _)| *known == key)
    }
}

/// A stream's temporaries, from [`Stream::temporaries`].
///
/// | State | [`has_allocated`](Self::has_allocated) | [`is_finalized`](Self::is_finalized) |
/// |---|---|---|
/// | new | yes | no |
/// | finalized: no more work will be queued on it | yes | yes |
/// | reclaimed, or never known | no | yes |
///
/// Finalized temporaries are reclaimed after the host has waited for the stream, or by the next
/// temporary, in stream order. No call here waits, and none takes memory from queued work.
#[derive(Clone, Copy)]
pub struct TemporaryMemoryManager<'a> {
    stream: &'a Stream,
    records: &'a Arc<Records>,
}

impl<'a> TemporaryMemoryManager<'a> {
    pub(crate) fn new(stream: &'a Stream, records: &'a Arc<Records>) -> Self {
        Self { stream, records }
    }

    /// Allocates `len` elements under the stream's next generation.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`]. Nothing is recorded then.
    pub fn allocate_array<T: Pod>(self, len: usize) -> Result<TemporaryDeviceMemory<T>> {
        let buffer = self.stream.allocate(len)?;
        let mut state = self.records.state.lock();
        state.generation += 1;
        let key = TemporaryKey::new(buffer.address(), state.generation);
        state.finalized.clear();
        state.live.push_back(key);
        drop(state);
        Ok(TemporaryDeviceMemory { buffer, key, records: self.records.clone() })
    }

    /// Finalizes a temporary, as [`TemporaryDeviceMemory::finalize`] does.
    pub fn mark_finalized<T: Pod>(self, temporary: TemporaryDeviceMemory<T>) -> TemporaryKey {
        temporary.finalize()
    }

    /// Reclaims every finalized temporary. Its memory is reused only after the work queued on it.
    pub fn deallocate_finalized_temporaries(self) {
        self.records.reclaim_through(u64::MAX);
    }

    /// Reclaims every temporary. A handle that is still alive keeps its memory, but its key is void.
    pub fn force_deallocate_all(self) {
        let mut state = self.records.state.lock();
        state.live.clear();
        state.finalized.clear();
    }

    /// Whether no live temporary has this key.
    pub fn is_finalized(self, key: TemporaryKey) -> bool {
        self.records.is_finalized(key)
    }

    /// Whether a temporary with this key has yet to be reclaimed.
    pub fn has_allocated(self, key: TemporaryKey) -> bool {
        self.records.has_allocated(key)
    }
}

impl fmt::Debug for TemporaryMemoryManager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = self.records.state.lock();
        let (live, finalized) = (state.live.len(), state.finalized.len());
        drop(state);
        write!(f, "TemporaryMemoryManager({live} live, {finalized} finalized)")
    }
}

/// A stream's temporary, used like the [`DeviceBuffer`] that it dereferences to.
///
/// Dropping it finalizes it. While it lives it keeps its memory, even past its stream.
pub struct TemporaryDeviceMemory<T> {
    buffer: DeviceBuffer<T>,
    key: TemporaryKey,
    records: Arc<Records>,
}

impl<T: Pod> TemporaryDeviceMemory<T> {
    /// Its address and generation, by which the manager answers for it later.
    pub fn key(&self) -> TemporaryKey {
        self.key
    }

    /// Promises that no more work will be queued on it. Queued work may go on using it.
    pub fn finalize(self) -> TemporaryKey {
        self.key
    }

    /// Whether its key is void, which a forced deallocation brings about.
    pub fn is_finalized(&self) -> bool {
        self.records.is_finalized(self.key)
    }

    /// Whether the manager still has its record.
    pub fn is_allocated(&self) -> bool {
        self.records.has_allocated(self.key)
    }
}

impl<T> Drop for TemporaryDeviceMemory<T> {
    fn drop(&mut self) {
        let mut state = self.records.state.lock();
        if state.remove_live(self.key) {
            state.finalized.push((self.key, self.records.timeline.issued()));
        }
    }
}

impl<T> Deref for TemporaryDeviceMemory<T> {
    type Target = DeviceBuffer<T>;

    fn deref(&self) -> &DeviceBuffer<T> {
        &self.buffer
    }
}

impl<T> DerefMut for TemporaryDeviceMemory<T> {
    fn deref_mut(&mut self) -> &mut DeviceBuffer<T> {
        &mut self.buffer
    }
}

impl<'a, T: Pod> From<&'a TemporaryDeviceMemory<T>> for View<'a, T> {
    fn from(temporary: &'a TemporaryDeviceMemory<T>) -> Self {
        temporary.as_view()
    }
}

impl<'a, T: Pod> From<&'a mut TemporaryDeviceMemory<T>> for ViewMut<'a, T> {
    fn from(temporary: &'a mut TemporaryDeviceMemory<T>) -> Self {
        temporary.as_view_mut()
    }
}

impl<'a, T: Pod> Arguments<'a> for &'a TemporaryDeviceMemory<T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        list.push(self.as_view());
    }
}

impl<'a, T: Pod> Arguments<'a> for &'a mut TemporaryDeviceMemory<T> {
    fn append_to(self, list: &mut ArgumentList<'a>) {
        list.push(self.as_view_mut());
    }
}

impl<T> fmt::Debug for TemporaryDeviceMemory<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Temporary(generation {}, {:?})", self.key.generation, self.buffer)
    }
}
