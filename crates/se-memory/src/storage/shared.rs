//! Memory with several owners: the parts of a split buffer, a graph's scratch, or adopted memory.

use std::sync::Arc;

use se_base::sync::Mutex;
use se_base::unwind::quietly;
use se_platform::{DeviceAddress, Result};

use super::ALIGNMENT;
use crate::allocator::Block;
use crate::device::{Device, Pool};
use crate::order::{Fence, Fences, add_fence};

pub(super) enum Source {
    Pool(Pool, Block),
    Foreign(Arc<Release>),
}

impl Source {
    pub(super) fn foreign(release: Box<dyn FnOnce() + Send>) -> Self {
        Self::Foreign(Arc::new(Release(Mutex::new(Some(release)))))
    }
}

/// Runs the owner's callback when the last stream lets go.
pub(super) struct Release(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Drop for Release {
    fn drop(&mut self) {
        if let Some(release) = self.0.get_mut().take() {
            quietly(release);
        }
    }
}

pub(crate) struct SharedMemory {
    pub(super) device: Device,
    pub(crate) address: DeviceAddress,
    pub(crate) bytes: usize,
    /// Set on scratch, whose history is only imagined until its graph is replayed.
    pub(super) capture: Option<u64>,
    source: Source,
    /// What the owners that are gone left unfinished.
    unfinished: Mutex<Fences>,
}

impl SharedMemory {
    pub(super) fn new(
        device: &Device,
        source: Source,
        address: DeviceAddress,
        bytes: usize,
        capture: Option<u64>,
    ) -> Arc<Self> {
        Arc::new(Self {
            device: device.clone(),
            address,
            bytes,
            capture,
            source,
            unfinished: Mutex::default(),
        })
    }

    /// Idle device memory for one capture.
    pub(crate) fn scratch(
        device: &Device,
        bytes: usize,
        alignment: usize,
        capture: u64,
    ) -> Result<Arc<Self>> {
        let (block, _) =
            device.pool(Pool::Device).allocate_block(bytes, alignment.max(ALIGNMENT), None)?;
        Ok(Self::new(
            device,
            Source::Pool(Pool::Device, block),
            block.address(),
            bytes,
            Some(capture),
        ))
    }

    pub(super) fn block(&self) -> Option<&Block> {
        match &self.source {
            Source::Pool(_, block) => Some(block),
            Source::Foreign(_) => None,
        }
    }

    /// Keeps the memory out of reuse until these fences have passed.
    pub(crate) fn outlive(&self, fences: impl IntoIterator<Item = Fence>) {
        let mut unfinished = self.unfinished.lock();
        unfinished.retain(|fence| !fence.is_settled());
        fences.into_iter().for_each(|fence| add_fence(&mut unfinished, fence));
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        let fences = std::mem::take(self.unfinished.get_mut());
        match &self.source {
            Source::Pool(pool, block) => self.device.free(*pool, *block, fences),
            Source::Foreign(release) => {
                fences
                    .iter()
                    .for_each(|fence| fence.timeline.keep_until(fence.number, release.clone()));
            }
        }
    }
}
