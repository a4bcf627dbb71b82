//! Many tasks on one queue, and many queues on one device. An operation is an item, or a queue.

use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};

use anyhow::Result;
use se_memory::Device;
use xla_gpu::{InfeedManager, InfeedProducer, QueueOptions};

use crate::Round;
use crate::programs::item;

type Task<'a> = Pin<Box<dyn Future<Output = Result<()>> + 'a>>;
pub type Queue = (InfeedProducer, InfeedManager);

struct TaskWaker(usize, mpsc::Sender<usize>);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

/// An executor of one thread, which starts `last` once all of `many` have been polled.
fn run_all<'a, F: Future<Output = Result<()>> + 'a>(
    many: impl Iterator<Item = F>,
    last: impl Future<Output = Result<()>> + 'a,
) -> Result<()> {
    let (wakes, woken) = mpsc::channel();
    let tasks = many.map(|task| Box::pin(task) as Task).chain([Box::pin(last) as Task]);
    let mut tasks = Vec::from_iter(tasks.enumerate().map(|(index, task)| {
        let waker = Waker::from(Arc::new(TaskWaker(index, wakes.clone())));
        waker.wake_by_ref();
        Some((task, waker))
    }));
    let mut left = tasks.len();
    while left > 0 {
        let slot = &mut tasks[woken.recv()?];
        if let Some((task, waker)) = slot
            && task.as_mut().poll(&mut Context::from_waker(waker))?.is_ready()
        {
            (*slot, left) = (None, left - 1);
        }
    }
    Ok(())
}

async fn receive(infeed: &InfeedManager, count: usize) -> Result<()> {
    for _ in 0..count {
        infeed.recv_async().await?;
    }
    Ok(())
}

pub fn senders(device: &Device, count: usize) -> Result<Round> {
    let ((producer, infeed), item) = (used_queue(device)?, item());
    Ok(Box::new(move || {
        let send = |_| async { Ok(producer.send_async(&item).await?) };
        run_all((0..count).map(send), receive(&infeed, count)).map(|()| count)
    }))
}

/// Senders that deliver in a fixed order.
pub fn turns(device: &Device, count: usize) -> Result<Round> {
    let ((producer, infeed), item) = (used_queue(device)?, item());
    Ok(Box::new(move || {
        let send = |_| {
            let (mut turn, shape) = (producer.take_turn(), item.shape());
            async move {
                let mut slot = turn.reserve_async(shape).await?;
                slot.leaf_mut::<u32>(0)?.fill(0);
                Ok(slot.commit()?)
            }
        };
        run_all((0..count).map(send), receive(&infeed, count)).map(|()| count)
    }))
}

pub fn receivers(device: &Device, count: usize) -> Result<Round> {
    let ((producer, infeed), item) = (used_queue(device)?, item());
    Ok(Box::new(move || {
        let send = async {
            for _ in 0..count {
                producer.send_async(&item).await?;
            }
            Ok(())
        };
        run_all((0..count).map(|_| receive(&infeed, 1)), send).map(|()| count)
    }))
}

fn pass_item((producer, infeed): &Queue) -> Result<()> {
    producer.send(&item())?;
    infeed.recv()?;
    Ok(())
}

/// One that an item has gone through.
pub fn used_queue(device: &Device) -> Result<Queue> {
    let queue = InfeedManager::open(device, QueueOptions::new());
    pass_item(&queue).map(|()| queue)
}

pub fn send(device: &Device, count: usize) -> Result<Round> {
    let queues = (0..count).map(|_| used_queue(device)).collect::<Result<Vec<_>>>()?;
    let round = move || queues.iter().try_for_each(pass_item).map(|()| count);
    // Until each queue waits for its earlier copies, as it then does for ever.
    (0..10).try_for_each(|_| round().map(drop))?;
    Ok(Box::new(round))
}

/// Replaces each queue in turn.
pub fn open(device: &Device, count: usize) -> Result<Round> {
    let mut queues = (0..count).map(|_| used_queue(device)).collect::<Result<Vec<_>>>()?;
    let device = device.clone();
    Ok(Box::new(move || {
        for queue in &mut queues {
            std::mem::replace(queue, used_queue(&device)?).0.finish();
        }
        Ok(count)
    }))
}
