//! Every open queue, so that a device reset can reach those that it was never told of.

use std::sync::{Arc, Mutex, PoisonError, Weak};

use se_memory::Device;

pub(super) trait Resettable: Send + Sync {
    fn device(&self) -> &Device;
    fn reset(&self);
}

static QUEUES: Mutex<Vec<Weak<dyn Resettable>>> = Mutex::new(Vec::new());

pub(super) fn enrol(queue: Weak<dyn Resettable>) {
    let mut queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    if queues.len() == queues.capacity() {
        queues.retain(|queue| queue.strong_count() > 0);
    }
    queues.push(queue);
}

pub(crate) fn reset_queues_of(device: &Device) {
    let queues = QUEUES.lock().unwrap_or_else(PoisonError::into_inner);
    let open: Vec<Arc<_>> = queues.iter().filter_map(Weak::upgrade).collect();
    drop(queues);
    open.iter().filter(|queue| queue.device() == device).for_each(|queue| queue.reset());
}
