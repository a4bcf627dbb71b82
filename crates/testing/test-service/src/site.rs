//! A service, with short ways to use it.

use std::sync::Arc;

use se_memory::Device;
use test_support::{Gate, Rig};
use xla_service::*;

use crate::executables::Script;
use crate::values::{behind_gate, number};

/// A service on a rig's first devices.
pub struct Site<M = GenericTransferManager> {
    pub service: Service,
    pub manager: Arc<M>,
    pub device: Device,
}

impl<M: TransferManager + Default + 'static> Site<M> {
    pub fn new(rig: &Rig) -> Self {
        Self::with_devices(rig, 1)
    }

    pub fn with_devices(rig: &Rig, count: usize) -> Self {
        let manager = Arc::new(M::default());
        let devices = (0..count).map(|index| Device::new(rig.executor(index).clone()));
        let backend = Backend::new(devices).unwrap().with_transfer_manager(manager.clone());
        Self { device: backend.devices()[0].clone(), service: Service::new(backend), manager }
    }

    pub fn put(&self, value: u32) -> GlobalDataHandle {
        self.transfer_to_device(&number(value), 0).unwrap()
    }

    pub fn get(&self, handle: GlobalDataHandle) -> Result<u32> {
        self.transfer_from_device(handle, 0)?.to_scalar()
    }

    /// A value that is not written until the gate opens, which holds back whatever reads it.
    pub fn put_behind_gate(&self, rig: &Rig, value: u32) -> (GlobalDataHandle, Gate) {
        let (value, gate) = behind_gate(rig, &self.device, value);
        (self.allocation_tracker().register(&[value]).unwrap(), gate)
    }

    pub fn start(&self, script: &Arc<Script>, arguments: &[GlobalDataHandle]) -> ExecutionHandle {
        self.start_with(script, arguments, ExecuteOptions::new())
    }

    pub fn start_with(
        &self,
        script: &Arc<Script>,
        arguments: &[GlobalDataHandle],
        options: ExecuteOptions,
    ) -> ExecutionHandle {
        self.execute_async(script.clone(), arguments, options).unwrap()
    }

    pub fn answer(&self, execution: ExecutionHandle) -> Result<u32> {
        self.get(self.wait(execution)?.result)
    }

    /// With nothing running, how many streams the service has needed at once.
    pub fn spare_streams(&self) -> usize {
        self.backend().stream_pool(0).unwrap().spare_count()
    }

    pub fn live_bytes(&self) -> usize {
        self.device.allocator().stats().live_bytes
    }
}

impl<M> std::ops::Deref for Site<M> {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}
