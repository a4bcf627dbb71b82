//! The caching allocator.
use std::sync::Arc;
use parking_lot::Mutex;
use se_platform::{Code, DeviceAddress, Error, Result};
use super::*;
use crate::timeline::{Fences, Timeline};

/// A caching allocator.
pub struct BfcAllocator { source: Box<dyn SubAllocator>, options: AllocatorOptions, regions: Mutex<Vec<(Region, Option<Fences>)>> }
#[derive(Clone, Copy, Debug)]
pub(crate) struct Block(DeviceAddress);
impl Block { pub(crate) fn address(&self) -> DeviceAddress { self.0 } }
impl std::fmt::Debug for BfcAllocator { fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { f.write_str("BfcAllocator") } }
impl BfcAllocator {
    /// Makes one.
    pub fn new(source: impl SubAllocator + 'static, options: AllocatorOptions) -> Self { Self { source: Box::new(source), options, regions: Mutex::default() } }
    /// Its figures.
    pub fn stats(&self) -> AllocatorStats {
        let mut stats = AllocatorStats { limit: self.limit(), ..Default::default() };
        for (region, free) in self.regions.lock().iter() { stats.reserved_bytes += region.size(); if free.is_none() { stats.live_bytes += region.size(); stats.live_allocations += 1 } }
        stats
    }
    /// Its limit.
    pub fn limit(&self) -> usize { self.options.limit.unwrap_or_else(|| self.source.default_limit()) }
    /// Releases idle memory.
    pub fn trim(&self) -> usize {
        self.regions.lock().extract_if(.., |(_, f)| f.as_ref().is_some_and(|f| f.iter().all(|f| f.is_settled()))).map(|(r, _)| r.size()).sum()
    }
    pub(crate) fn allocate_block(&self, bytes: usize, alignment: usize, stream: Option<&Arc<Timeline>>) -> Result<(Block, Fences)> {
        if bytes > self.limit() { return Err(Error::new(Code::ResourceExhausted, "over the limit")) }
        let mut regions = self.regions.lock();
        let usable = |f: &Fences| f.iter().all(|f| f.is_settled() || stream.is_some_and(|s| f.is_on(s)));
        if let Some((r, f)) = regions.iter_mut().find(|(r, f)| r.size() == bytes && r.address().get() % alignment as u64 == 0 && f.as_ref().is_some_and(usable)) {
            return Ok((Block(r.address()), f.take().unwrap()));
        }
        let region = self.source.allocate(bytes, alignment)?;
        let block = Block(region.address());
        regions.push((region, None));
        Ok((block, Fences::new()))
    }
    pub(crate) fn free_block(&self, block: Block, fences: Fences) {
        self.regions.lock().iter_mut().find(|(r, _)| r.address() == block.0).unwrap().1 = Some(fences);
    }
    pub(crate) fn set_label(&self, _block: &Block, _label: &'static str) {}
}
impl Drop for BfcAllocator { fn drop(&mut self) { for (_, f) in self.regions.get_mut().iter() { for f in f.iter().flatten() { let _ = f.wait(); } } } }
