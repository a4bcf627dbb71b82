//! Numbered items from several producers, through an execution that keeps being cancelled, and back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use se_memory::Device;
use xla_gpu::{
    Code, InfeedManager, InfeedProducer, OutfeedManager, OutfeedProducer, QueueOptions, Queues,
};
use xla_literal::{Literal, Shape};
use xla_service::{
    DeviceValue, Executable, ExecuteOptions, ExecutionHandle, RunContext, Service, Signature,
};

use crate::Tally;

const PRODUCERS: usize = 4;
const ITEMS_BETWEEN_CANCELLATIONS: u64 = 1000;
/// A feed that is silent for this long has hung.
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// Its outfeed is its own, not the execution's, so that a cancellation neither fails it nor comes
/// between taking an item and passing it on.
struct Forward(Signature, OutfeedProducer);

impl Executable for Forward {
    fn signature(&self) -> &Signature {
        &self.0
    }

    fn run(&self, context: &RunContext<'_>, _: &mut [DeviceValue]) -> xla_gpu::Result<DeviceValue> {
        while let Some(item) = context.recv_infeed()? {
            self.1.send(&item)?;
        }
        Ok(DeviceValue::unit())
    }
}

pub struct Feed {
    producer: InfeedProducer,
    infeed: InfeedManager,
    forward: Arc<Forward>,
    outfeed: OutfeedManager,
    /// The number that each producer's next item must have.
    expected: [u64; PRODUCERS],
}

impl Feed {
    pub fn open(device: &Device) -> Self {
        let (producer, infeed) = InfeedManager::open(device, QueueOptions::new().max_items(64));
        let (results, outfeed) = OutfeedManager::open(device, QueueOptions::new().max_items(64));
        let forward = Arc::new(Forward(Signature::new().with_infeed(), results));
        Self { producer, infeed, forward, outfeed, expected: [0; PRODUCERS] }
    }

    pub fn run(&mut self, service: &Service, items: u64) -> Result<Tally> {
        let (each, first, producer) =
            (items.div_ceil(PRODUCERS as u64), self.expected, self.producer.clone());
        let tally = std::thread::scope(|scope| {
            let start = |who: usize| {
                let producer = &producer;
                scope.spawn(move || {
                    (first[who]..first[who] + each)
                        .try_for_each(|number| send(producer, [who as u64, number]))
                })
            };
            let producers: Vec<_> = (0..PRODUCERS).map(start).collect();
            let tally = self.read(service, each * PRODUCERS as u64);
            tally.as_ref().err().inspect(|_| producer.close());
            let sent = producers.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|_| Err(anyhow!("a producer panicked")))
            });
            tally.and_then(|tally| sent.map(|()| tally))
        });
        producer.finish();
        tally
    }

    fn read(&mut self, service: &Service, items: u64) -> Result<Tally> {
        let mut tally = Tally::default();
        while tally.done < items {
            let options = ExecuteOptions::new().extension(0, self.infeed.clone());
            let execution = service.execute_async(self.forward.clone(), &[], options)?;
            let cancel_at = items.min(tally.done + ITEMS_BETWEEN_CANCELLATIONS);
            while tally.done < cancel_at {
                self.check_next()?;
                tally.done += 1;
            }
            service.cancel(execution)?;
            tally.done += self.read_until_stopped(service, execution)?;
            tally.cancelled += 1;
        }
        Ok(tally)
    }

    /// The execution may be waiting for room to pass on its last item.
    fn read_until_stopped(&mut self, service: &Service, execution: ExecutionHandle) -> Result<u64> {
        let mut read = 0;
        loop {
            match service.wait_timeout(execution, Duration::from_micros(200)) {
                Err(error) if error.code() == Code::Cancelled => return Ok(read),
                Err(error) if error.code() == Code::DeadlineExceeded => {}
                other => return Err(anyhow!("a cancelled execution gave {other:?}")),
            }
            if self.outfeed.stats().items > 1 {
                self.check_next()?;
                read += 1;
            }
        }
    }

    fn check_next(&mut self) -> Result<()> {
        let item = self.outfeed.recv_timeout(TIME_LIMIT)?.context("the outfeed ended")?;
        let &[who, number] = item.leaf::<u64>(0)? else { return Err(anyhow!("got {item:?}")) };
        let expected = self.expected.get_mut(who as usize).context("an item from nobody")?;
        ensure!(number == *expected, "producer {who} sent item {expected}, but {number} came");
        *expected += 1;
        Ok(())
    }
}

/// Takes every way in by turns, those that give up included.
fn send(producer: &InfeedProducer, item: [u64; 2]) -> Result<()> {
    let literal = || Literal::from(item.to_vec());
    let gave_up = |error: &xla_gpu::Error| {
        [Code::Unavailable, Code::DeadlineExceeded].contains(&error.code())
    };
    let attempt = match item[1] % 16 {
        0 => producer.try_send(&literal()),
        1 => producer.send_timeout(&literal(), Duration::from_micros(5)),
        2..8 => producer.send(&literal()),
        way => {
            let shape = Shape::array::<u64>(&[2])?;
            if way == 8 {
                producer.reserve(&shape)?.cancel();
            }
            producer
                .reserve(&shape)?
                .commit_with(|slot| slot.leaf_mut(0).map(|leaf| leaf.copy_from_slice(&item)))
        }
    };
    Ok(attempt
        .or_else(|error| if gave_up(&error) { producer.send(&literal()) } else { Err(error) })?)
}
