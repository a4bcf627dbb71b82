//! The devices that a service runs on.

use std::sync::Arc;

use se_memory::{Device, Platform, PooledStream, StreamPool};

use crate::{Code, Error, GenericTransferManager, Result, TransferManager};

/// Devices of one platform, each with a pool of streams, and their transfer manager.
///
/// Devices are numbered by their place in the list given, whatever their ordinals.
#[derive(Clone, Debug)]
pub struct Backend {
    devices: Vec<Device>,
    pools: Vec<StreamPool>,
    transfer_manager: Arc<dyn TransferManager>,
}

impl Backend {
    /// A backend with the [`GenericTransferManager`], which has no queues.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no device, one is listed twice, or they are of several platforms.
    pub fn new(devices: impl IntoIterator<Item = Device>) -> Result<Self> {
        let devices: Vec<_> = devices.into_iter().collect();
        let first = devices.first().ok_or_else(|| Error::invalid("a backend needs a device"))?;
        for (number, device) in devices.iter().enumerate() {
            if device.executor().platform() != first.executor().platform() {
                return Err(Error::invalid(format_args!(
                    "device {number} ({device}) is of another platform than device 0 ({first})"
                )));
            }
            if devices[..number].contains(device) {
                return Err(Error::invalid(format_args!("{device} is listed twice")));
            }
        }
        let pools = devices.iter().cloned().map(StreamPool::new).collect();
        Ok(Self { devices, pools, transfer_manager: Arc::new(GenericTransferManager::new()) })
    }

    /// The same with another transfer manager.
    #[must_use]
    pub fn with_transfer_manager(mut self, transfer_manager: Arc<dyn TransferManager>) -> Self {
        self.transfer_manager = transfer_manager;
        self
    }

    /// The devices' platform.
    pub fn platform(&self) -> &Platform {
        self.devices[0].executor().platform()
    }

    /// Every device, in order of number.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// One device.
    ///
    /// # Errors
    /// `InvalidArgument` if there is no such number.
    pub fn device(&self, number: usize) -> Result<&Device> {
        self.devices.get(number).ok_or_else(|| {
            Error::invalid(format_args!(
                "there is no device {number}: the backend has {}",
                self.devices.len()
            ))
        })
    }

    /// One device's pool of streams.
    ///
    /// # Errors
    /// As [`Self::device`].
    pub fn stream_pool(&self, number: usize) -> Result<&StreamPool> {
        self.device(number).map(|_| &self.pools[number])
    }

    /// Comes before any lock, which a thread that a forked child lacks may have held.
    pub(crate) fn check_process(&self) -> Result<()> {
        self.devices[0].executor().check_process()
    }

    pub(crate) fn stream_pools(&self) -> &[StreamPool] {
        &self.pools
    }

    /// Borrows an idle, healthy stream of one device.
    ///
    /// # Errors
    /// As [`Self::device`], or the driver's.
    pub fn borrow_stream(&self, number: usize) -> Result<PooledStream> {
        self.check_process()?;
        self.stream_pool(number)?.borrow()
    }

    pub(crate) fn borrow_stream_of(&self, device: Option<&Device>) -> Result<PooledStream> {
        // A value with no array is on every device.
        let device = device.unwrap_or(&self.devices[0]);
        let number = self.devices.iter().position(|known| known == device);
        let stranger =
            || Error::invalid(format_args!("{device} is not one of the backend's devices"));
        self.borrow_stream(number.ok_or_else(stranger)?)
    }

    /// What moves values to and from the devices.
    pub fn transfer_manager(&self) -> &Arc<dyn TransferManager> {
        &self.transfer_manager
    }

    /// Deals out device numbers: one list of `replicas` for each of `computations`, with none shared.
    ///
    /// # Errors
    /// `InvalidArgument` for 0 replicas, and `ResourceExhausted` if there are too few devices.
    pub fn assign_devices(&self, computations: usize, replicas: usize) -> Result<Vec<Vec<usize>>> {
        if replicas == 0 {
            return Err(Error::invalid("a computation needs at least 1 replica"));
        }
        let count = self.devices.len();
        if computations.checked_mul(replicas).is_none_or(|needed| needed > count) {
            let message = format!(
                "{computations} computations of {replicas} replicas need more than the {count} devices there are"
            );
            return Err(Error::new(Code::ResourceExhausted, message));
        }
        Ok((0..computations)
            .map(|index| (index * replicas..(index + 1) * replicas).collect())
            .collect())
    }
}
