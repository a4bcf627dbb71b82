//! Memory with several owners: the parts of a split buffer, a graph's scratch, or adopted memory.

use std::sync::Arc;

use se_base::sync::Mutex;
use se_base::unwind::quietly;
use se_platform::{DeviceAddress, Result};

use super::ALIGNMENT;
use crate::allocator::Block;
use crate::device::{Device, Pool};
use crate::order::{Fence, Fences, add_fence};

pub(super) enum Origin {
    Pool(Pool, Block),
    Foreign(Arc<OnRelease>),
    /// Allocated during a capture. Nothing has run on it, so it can be used nowhere else.
    Scratch {
        capture: u64,
        _lease: Box<dyn Send + Sync>,
    },
}

impl Origin {
    pub(super) fn foreign(release: Box<dyn FnOnce() + Send>) -> Self {
        Self::Foreign(Arc::new(OnRelease(Mutex::new(Some(release)))))
    }
}

/// Runs the owner's callback when the last stream lets go.
pub(super) struct OnRelease(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Drop for OnRelease {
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
    origin: Origin,
    /// What the owners that are gone left unfinished.
    unfinished: Mutex<Fences>,
}

impl SharedMemory {
    pub(super) fn new(
        device: &Device,
        origin: Origin,
        address: DeviceAddress,
        bytes: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            device: device.clone(),
            address,
            bytes,
            origin,
            unfinished: Mutex::default(),
        })
    }

    /// Idle device memory.
    pub(crate) fn allocate(
        device: &Device,
        bytes: usize,
        label: &'static str,
    ) -> Result<Arc<Self>> {
        let (block, _) = device.allocator().allocate_block(bytes, ALIGNMENT, None)?;
        device.allocator().set_label(&block, label);
        Ok(Self::new(device, Origin::Pool(Pool::Device, block), block.address(), bytes))
    }

    pub(super) fn block(&self) -> Option<&Block> {
        if let Origin::Pool(_, block) = &self.origin { Some(block) } else { None }
    }

    pub(super) fn capture(&self) -> Option<u64> {
        if let Origin::Scratch { capture, .. } = self.origin { Some(capture) } else { None }
    }

    /// Waits for what the owners that are gone left unfinished.
    pub(super) fn wait(&self) -> Result<()> {
        let unfinished = self.unfinished.lock().clone();
        unfinished.iter().try_for_each(|fence| fence.timeline.wait(fence.number))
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
        match &self.origin {
            Origin::Pool(pool, block) => self.device.free(*pool, *block, fences),
            Origin::Scratch { .. } => {}
            Origin::Foreign(release) => {
                fences
                    .iter()
                    .for_each(|fence| fence.timeline.keep_until(fence.number, release.clone()));
            }
        }
    }
}
