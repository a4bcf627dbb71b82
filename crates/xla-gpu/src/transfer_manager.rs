//! The transfer manager that has queues.

use std::fmt;
use std::sync::{Arc, Weak};

use se_base::sync::Mutex;
use se_memory::{Device, Platform};
use xla_literal::Literal;
use xla_service::{Extensions, Signature, TransferManager};

use crate::queue::{Channel, Consumer, Producer};
use crate::{
    Code, InfeedManager, InfeedProducer, OutfeedManager, OutfeedProducer, QueueOptions, Result,
};

/// A [`TransferManager`] with a default infeed and outfeed for each device, of any platform.
///
/// A device's pair is opened when first used, and lasts across executions and transfers. A feed ends
/// when it is closed, when it fails, or when the producers that were handed out have all finished.
/// [`Self::open`] then starts anew.
#[derive(Default)]
pub struct GpuTransferManager {
    pairs: Mutex<Vec<Arc<Pair>>>,
}

struct Pair {
    infeed: InfeedManager,
    outfeed: OutfeedManager,
}

impl Pair {
    fn open(device: &Device, infeed: QueueOptions, outfeed: QueueOptions) -> Arc<Self> {
        Arc::new(Self {
            infeed: InfeedManager(Consumer::new(&Channel::open(device, infeed))),
            outfeed: OutfeedManager(Consumer::new(&Channel::open(device, outfeed))),
        })
    }

    fn infeed_producer(&self, ends_feed: bool) -> InfeedProducer {
        InfeedProducer(Producer::new(&self.infeed.0.channel, ends_feed))
    }

    fn outfeed_producer(&self, ends_feed: bool) -> OutfeedProducer {
        OutfeedProducer(Producer::new(&self.outfeed.0.channel, ends_feed))
    }

    fn is_of(&self, device: &Device) -> bool {
        self.infeed.device() == device
    }
}

impl Drop for Pair {
    fn drop(&mut self) {
        self.infeed.0.channel.orphan();
        // The outfeed ends once the executions that still write to it have.
        self.outfeed_producer(true).finish();
    }
}

impl GpuTransferManager {
    /// A manager with queues of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// The one manager that all callers share for this platform, for as long as any of them holds it.
    pub fn for_platform(platform: &Platform) -> Arc<Self> {
        static MANAGERS: Mutex<Vec<(Platform, Weak<GpuTransferManager>)>> = Mutex::new(Vec::new());
        let mut managers = MANAGERS.lock();
        managers.retain(|(_, manager)| manager.strong_count() > 0);
        let known = managers
            .iter()
            .filter(|(known, _)| known == platform)
            .find_map(|(_, manager)| manager.upgrade());
        known.unwrap_or_else(|| {
            let manager = Arc::new(Self::new());
            managers.push((platform.clone(), Arc::downgrade(&manager)));
            manager
        })
    }

    /// Gives a device a new, empty pair with these limits, and closes the one it had.
    ///
    /// Executions and handles that hold the old queues keep them, and can still take what is in them.
    pub fn open(&self, device: &Device, infeed: QueueOptions, outfeed: QueueOptions) {
        let mut pairs = self.pairs.lock();
        let old =
            pairs.iter().position(|pair| pair.is_of(device)).map(|place| pairs.swap_remove(place));
        pairs.push(Pair::open(device, infeed, outfeed));
        drop(pairs);
        old.inspect(|old| old.infeed.0.channel.close());
    }

    /// A producer for the device's infeed, which must [finish](InfeedProducer::finish) like any other.
    ///
    /// The feed ends with the last of them, so take or clone all before the first one finishes.
    pub fn infeed_producer(&self, device: &Device) -> InfeedProducer {
        self.pair(device).infeed_producer(true)
    }

    /// The consuming side of the device's infeed, for reading it from a plain stream.
    pub fn infeed_manager(&self, device: &Device) -> InfeedManager {
        self.pair(device).infeed.clone()
    }

    /// A reader of the device's outfeed.
    pub fn outfeed_manager(&self, device: &Device) -> OutfeedManager {
        self.pair(device).outfeed.clone()
    }

    /// A producer for the device's outfeed, for writing it from a plain stream or ending it.
    pub fn outfeed_producer(&self, device: &Device) -> OutfeedProducer {
        self.pair(device).outfeed_producer(true)
    }

    /// Sends one item. The feed goes on, also if that is refused.
    fn send_one(
        &self,
        device: &Device,
        send: impl FnOnce(&InfeedProducer) -> Result<()>,
    ) -> Result<()> {
        let producer = self.pair(device).infeed_producer(false);
        let sent = send(&producer);
        producer.finish();
        sent
    }

    fn pair(&self, device: &Device) -> Arc<Pair> {
        let mut pairs = self.pairs.lock();
        pairs.iter().find(|pair| pair.is_of(device)).cloned().unwrap_or_else(|| {
            let pair = Pair::open(device, QueueOptions::new(), QueueOptions::new());
            pairs.push(pair.clone());
            pair
        })
    }
}

impl TransferManager for GpuTransferManager {
    fn transfer_literal_to_infeed(&self, device: &Device, literal: &Literal) -> Result<()> {
        self.send_one(device, |producer| producer.send(literal))
    }

    fn transfer_buffer_to_infeed(&self, device: &Device, bytes: &[u8]) -> Result<()> {
        self.send_one(device, |producer| producer.send_bytes(bytes))
    }

    fn transfer_literal_from_outfeed(&self, device: &Device) -> Result<Option<Literal>> {
        self.outfeed_manager(device).recv()?.map(|download| download.to_literal()).transpose()
    }

    /// Fails this manager's pair for the device with `Cancelled`.
    fn reset_device(&self, device: &Device) -> Result<()> {
        let (pair, why) = (self.pair(device), "was closed by a device reset");
        pair.infeed.0.channel.abort(Code::Cancelled, why);
        pair.outfeed.0.channel.abort(Code::Cancelled, why);
        Ok(())
    }

    fn prepare_execution(
        &self,
        device: &Device,
        signature: &Signature,
        extensions: &mut Extensions,
    ) {
        if signature.reads_infeed() && extensions.get::<InfeedManager>().is_none() {
            extensions.insert(self.infeed_manager(device));
        }
        if signature.writes_outfeed() && extensions.get::<OutfeedProducer>().is_none() {
            extensions.insert(self.pair(device).outfeed_producer(false));
        }
    }
}

impl fmt::Debug for GpuTransferManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GpuTransferManager({} devices in use)", self.pairs.lock().len())
    }
}
