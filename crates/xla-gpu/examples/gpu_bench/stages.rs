//! Items that are uploaded, worked on and downloaded, all three at once or the kernels alone.

use anyhow::{Result, ensure};
use se_memory::{Device, Kernel, LaunchDims, Stream, ViewMut};
use xla_gpu::{OutfeedManager, OutfeedProducer, QueueOptions};
use xla_literal::Shape;

use crate::feed::{Feed, Source};

/// One thread takes dependent `steps` from the buffer's first word, and stores the last.
const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry dawdle(.param .u64 data, .param .u32 steps) {
    .reg .u64 %address;
    .reg .u32 %left, %value;
    .reg .pred %more;
    ld.param.u64 %address, [data];
    ld.param.u32 %left, [steps];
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
    feed: Feed,
    outfeed: (OutfeedProducer, OutfeedManager),
    /// What the kernel's time is proportional to. At least 1.
    pub steps: u32,
}

impl Stages {
    /// For items of `shape`, an array of at least one `u32`.
    pub fn new(device: &Device, feed: Feed, shape: Shape, steps: u32) -> Result<Self> {
        Ok(Self {
            stream: device.create_stream()?,
            kernel: device.executor().load_ptx(PTX)?.kernel("dawdle")?,
            shape,
            feed,
            outfeed: OutfeedManager::open(device, QueueOptions::new()),
            steps,
        })
    }

    fn launch(&self, data: ViewMut<'_, u32>) -> se_memory::Result<()> {
        // SAFETY: the kernel touches the first word, which every item has.
        unsafe { self.stream.launch(&self.kernel, LaunchDims::single(), (data, self.steps)) }
    }

    pub fn kernels(&self, items: usize) -> Result<()> {
        let mut data = self.stream.zeros(1)?;
        (0..items).try_for_each(|_| self.launch(data.as_view_mut()))?;
        Ok(self.stream.block_host_until_done()?)
    }

    pub fn all(&self, items: usize) -> Result<()> {
        let (results, outfeed) = &self.outfeed;
        let compute = |_| {
            let Some(mut item) = self.feed.infeed.recv()? else { return Ok(()) };
            self.launch(item.leaf_mut(0)?)?;
            results.send(&item)
        };
        let feed_and_compute = || {
            let source = Source::InPlace(&self.shape);
            self.feed.run(items, source, || (0..items).try_for_each(compute))
        };
        std::thread::scope(|scope| {
            scope.spawn(|| feed_and_compute().map_err(|error| results.fail(error)));
            for _ in 0..items {
                ensure!(outfeed.recv()?.is_some(), "the outfeed ended early");
            }
            Ok(())
        })
    }
}
