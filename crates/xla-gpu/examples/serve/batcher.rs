//! Gathers single rows into batches for an execution, and hands each caller its own result.
//!
//! A batch is whatever has arrived by the time the one before it is in the infeed. So a lone request
//! waits for nobody, and batches grow with the load. Both queues keep order, which is all that matching
//! results to callers needs.

use std::sync::Arc;

use se_memory::Device;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use xla_gpu::{
    Error, InfeedManager, InfeedProducer, OutfeedManager, QueueOptions, QueueStats, Result,
};
use xla_literal::{Literal, Shape};
use xla_service::{Backend, Executable, ExecuteOptions, Service};

/// One batch waits while another is uploaded. More would only make batches smaller.
const BATCHES_IN_INFEED: usize = 2;

#[derive(Clone, Copy)]
pub struct Limits {
    /// The most rows in a batch.
    pub batch: usize,
    /// The most requests that may be unanswered. Further ones are refused.
    pub queue: usize,
}

pub enum Refusal {
    Overloaded,
    /// The execution has ended. Its error goes to whoever started it.
    Stopped,
}

/// The way in. The execution drains and ends when the last clone is dropped.
#[derive(Clone)]
pub struct Batcher {
    requests: UnboundedSender<Request>,
    /// What bounds the channels.
    places: Arc<Semaphore>,
}

struct Request {
    row: Vec<f32>,
    reply: oneshot::Sender<Vec<f32>>,
    /// Kept here and not by the caller, whose going away does not shorten the queue.
    place: OwnedSemaphorePermit,
}

impl Batcher {
    /// Launches an executable that answers each `f32[rows, _]` of its infeed on its outfeed.
    ///
    /// Poll the future beside the callers. It ends with the execution, and gives the infeed's figures.
    pub fn start(
        device: Device,
        executable: Arc<dyn Executable>,
        weights: &Literal,
        limits: Limits,
    ) -> Result<(Self, impl Future<Output = Result<QueueStats>> + use<>)> {
        let shallow = QueueOptions::new().max_items(BATCHES_IN_INFEED);
        let (producer, infeed) = InfeedManager::open(&device, shallow);
        let (results, outfeed) = OutfeedManager::open(&device, QueueOptions::new());
        let service = Service::new(Backend::new([device])?);
        let weights = service.transfer_to_device(weights, 0)?;
        let queues = ExecuteOptions::new().extension(0, infeed.clone()).extension(0, results);
        let execution = service.execute_async(executable, &[weights], queues)?;

        let (requests, waiting) = mpsc::unbounded_channel();
        let (sent, in_flight) = mpsc::unbounded_channel();
        let running = async move {
            tokio::try_join!(
                feed(waiting, producer, sent, limits.batch),
                answer(outfeed, in_flight),
                service.wait_async(execution),
            )?;
            Ok(infeed.stats())
        };
        Ok((Self { requests, places: Arc::new(Semaphore::new(limits.queue)) }, running))
    }

    /// Runs one row, which must be as wide as the executable's. The future may be dropped at any time.
    pub async fn run(&self, row: Vec<f32>) -> Result<Vec<f32>, Refusal> {
        let place = self.places.clone().try_acquire_owned().map_err(|_| Refusal::Overloaded)?;
        let (reply, result) = oneshot::channel();
        self.requests.send(Request { row, reply, place }).map_err(|_| Refusal::Stopped)?;
        result.await.map_err(|_| Refusal::Stopped)
    }

    /// Completes if the execution fails.
    pub async fn stopped(&self) {
        self.requests.closed().await;
    }
}

async fn feed(
    mut waiting: UnboundedReceiver<Request>,
    producer: InfeedProducer,
    sent: UnboundedSender<Vec<Request>>,
    most_rows: usize,
) -> Result<()> {
    let mut batch = Vec::new();
    while waiting.recv_many(&mut batch, most_rows).await > 0 {
        batch.retain(|request| !request.reply.is_closed());
        let Some(width) = batch.first().map(|request| request.row.len()) else { continue };

        // The rows go straight into pinned memory.
        let mut slot = producer.reserve_async(&Shape::array::<f32>(&[batch.len(), width])?).await?;
        let mut rows = slot.leaf_writer(0)?;
        batch.iter().try_for_each(|request| rows.extend_from_slice(&request.row))?;
        slot.commit()?;
        sent.send(std::mem::take(&mut batch)).map_err(|_| Error::other("the outfeed has ended"))?;
    }
    // This ends the feed, and the execution once it has taken every batch.
    producer.finish();
    Ok(())
}

async fn answer(
    outfeed: OutfeedManager,
    mut in_flight: UnboundedReceiver<Vec<Request>>,
) -> Result<()> {
    while let Some(results) = outfeed.recv_async().await?
        && let Some(batch) = in_flight.recv().await
    {
        let results = results.leaf::<f32>(0)?;
        for (result, request) in results.chunks_exact(results.len() / batch.len()).zip(batch) {
            // First, so that a caller who asks again at once finds room.
            drop(request.place);
            // This fails only if the caller has gone.
            let _ = request.reply.send(result.to_vec());
        }
    }
    Ok(())
}
