//! A program's constants on each device that it has run on.

use se_base::sync::{Mutex, OnceLock};
use se_memory::{Device, StreamExecutor};
use xla_literal::Literal;
use xla_service::{DeviceValue, GenericTransferManager, TransferManager};

use crate::Result;

/// A list that only grows, so that a run finds its device without taking a lock.
#[derive(Default)]
pub(super) struct Residences(OnceLock<Box<Residence>>);

struct Residence {
    executor: StreamExecutor,
    constants: OnceLock<Vec<DeviceValue>>,
    /// Held while loading, so that runs that start together upload once.
    loading: Mutex<()>,
    others: Residences,
}

impl Residences {
    pub(super) fn get_or_load(
        &self,
        device: &Device,
        load: impl FnOnce() -> Result<Vec<DeviceValue>>,
    ) -> Result<&[DeviceValue]> {
        let residence = self.0.get_or_init(|| {
            Box::new(Residence {
                executor: device.executor().clone(),
                constants: OnceLock::new(),
                loading: Mutex::new(()),
                others: Self::default(),
            })
        });
        if residence.executor != *device.executor() {
            return residence.others.get_or_load(device, load);
        }
        if let Some(constants) = residence.constants.get() {
            return Ok(constants);
        }
        let _alone = residence.loading.lock();
        match residence.constants.get() {
            Some(constants) => Ok(constants),
            None => load().map(|constants| &residence.constants.get_or_init(|| constants)[..]),
        }
    }
}

/// On a stream of their own, and waited for, so that no run's failure can spoil them for later runs.
pub(super) fn upload<'a>(
    literals: impl ExactSizeIterator<Item = &'a Literal>,
    device: &Device,
) -> Result<Vec<DeviceValue>> {
    if literals.len() == 0 {
        return Ok(Vec::new());
    }
    let stream = device.create_stream()?;
    let upload = |(index, literal): (usize, &Literal)| {
        GenericTransferManager::new()
            .transfer_literal_to_device(&stream, literal, literal.shape())
            .map_err(|error| error.context(format_args!("uploading constant {index}")))
    };
    let constants = literals.enumerate().map(upload).collect::<Result<_>>()?;
    stream.block_host_until_done()?;
    Ok(constants)
}
