//! Items that are uploaded, worked on and downloaded, all three at once or the kernels alone.

use anyhow::{Result, ensure};
use se_memory::{Device, Kernel, LaunchDims, Stream, ViewMut};
use xla_gpu::{InfeedManager, InfeedProducer, OutfeedManager, OutfeedProducer, QueueOptions};
use xla_literal::Shape;

/// One thread takes `rounds` dependent steps from the buffer's first word, and stores the last.
const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry dawdle(.param .u64 data, .param .u32 rounds) {
    .reg .u64 %address;
    .reg .u32 %left, %value;
    .reg .pred %more;
    ld.param.u64 %address, [data];
    ld.param.u32 %left, [rounds];
    ld.u32 %value, [%address];
again:
    mad.lo.u32 %value, %value, %value, %left;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra again;
    st.u32 [%address], %value;
    ret;
}";

pub struct Stages {
    stream: Stream,
    kernel: Kernel,
    shape: Shape,
    infeed: (InfeedProducer, InfeedManager),
    outfeed: (OutfeedProducer, OutfeedManager),
    /// What the kernel's time is proportional to. At least 1.
    pub rounds: u32,
}

impl Stages {
    /// For items of `bytes`, which is at least 4.
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(Self {
            stream: device.create_stream()?,
            kernel: device.executor().load_ptx(PTX)?.kernel("dawdle")?,
            shape: Shape::array::<u32>(&[bytes / 4])?,
            infeed: InfeedManager::open(device, QueueOptions::new()),
            outfeed: OutfeedManager::open(device, QueueOptions::new()),
            rounds: 1,
        })
    }

    fn launch(&self, data: ViewMut<'_, u32>) -> se_memory::Result<()> {
        // SAFETY: the kernel touches the first word, which every item has.
        unsafe { self.stream.launch(&self.kernel, LaunchDims::single(), (data, self.rounds)) }
    }

    pub fn kernels(&self, items: usize) -> Result<()> {
        let mut data = self.stream.zeros(1)?;
        (0..items).try_for_each(|_| self.launch(data.as_view_mut()))?;
        Ok(self.stream.block_host_until_done()?)
    }

    /// The items keep whatever their staging held, so that filling them is no fourth stage.
    pub fn all(&self, items: usize) -> Result<()> {
        let ((producer, infeed), (results, outfeed)) = (&self.infeed, &self.outfeed);
        let feed =
            |_| producer.reserve(&self.shape)?.commit_with(|slot| slot.leaf_bytes_mut(0).map(drop));
        let compute = |_| {
            let Some(mut item) = infeed.recv()? else { return Ok(()) };
            self.launch(item.leaf_mut(0)?)?;
            results.send(&item)
        };
        let stop = |error: xla_gpu::Error| {
            producer.fail(error.clone());
            results.fail(error);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| (0..items).try_for_each(feed).map_err(stop));
            scope.spawn(|| (0..items).try_for_each(compute).map_err(stop));
            for _ in 0..items {
                ensure!(outfeed.recv()?.is_some(), "the outfeed ended early");
            }
            Ok(())
        })
    }
}
