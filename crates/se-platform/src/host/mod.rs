//! The host backend: devices made of this process's threads and memory.

mod batch;
mod device;
mod event;
mod pages;
mod progress;
#[cfg(feature = "ptx")]
mod ptx;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;

use se_base::sync::Mutex;

use self::device::HostDevice;
use crate::Result;
use crate::backend::{DeviceBackend, PlatformBackend};

/// Settings for [`Platform::host_with`](crate::Platform::host_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct HostOptions {
    devices: usize,
    memory_limit: Option<usize>,
}

impl HostOptions {
    /// One device, as large as the machine's memory.
    pub fn new() -> Self {
        Self { devices: 1, memory_limit: None }
    }

    /// How many devices there are.
    pub fn devices(mut self, count: usize) -> Self {
        self.devices = count;
        self
    }

    /// Bytes of memory on each device. Pinned memory does not count.
    pub fn memory_limit(mut self, bytes: usize) -> Self {
        self.memory_limit = Some(bytes);
        self
    }
}

impl Default for HostOptions {
    fn default() -> Self {
        Self::new()
    }
}

pub(crate) struct HostPlatform {
    options: HostOptions,
    opened: Mutex<HashMap<usize, Arc<HostDevice>>>,
}

impl HostPlatform {
    pub(crate) fn new(options: HostOptions) -> Self {
        Self { options, opened: Mutex::default() }
    }
}

impl PlatformBackend for HostPlatform {
    fn device_count(&self) -> usize {
        self.options.devices
    }

    fn open(&self, ordinal: usize) -> Result<Arc<dyn DeviceBackend>> {
        let limit = self.options.memory_limit.unwrap_or_else(pages::machine_memory);
        let mut opened = self.opened.lock();
        Ok(opened.entry(ordinal).or_insert_with(|| Arc::new(HostDevice::new(limit))).clone())
    }
}
