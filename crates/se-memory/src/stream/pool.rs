//! Streams to borrow and give back.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use se_base::sync::Mutex;
use se_platform::Result;

use crate::{Device, Stream};

/// How many busy streams one borrowing asks about, which keeps its cost flat however many there are.
const POLLS_PER_BORROW: usize = 2;

/// One device's spare streams. Clones share them.
///
/// A borrower gets a stream that is healthy and has no work left from the one before.
#[derive(Clone)]
pub struct StreamPool {
    device: Device,
    spare: Arc<Mutex<Spare>>,
}

#[derive(Default)]
struct Spare {
    /// The most recently returned is last.
    idle: Vec<Stream>,
    /// Returned with work that was not known to be over.
    busy: VecDeque<Stream>,
}

impl StreamPool {
    /// An empty pool, which has no upper limit.
    pub fn new(device: Device) -> Self {
        Self { device, spare: Arc::default() }
    }

    /// Gives the idle stream that was returned last, or else a new one.
    ///
    /// # Errors
    /// Those of [`Device::create_stream`].
    pub fn borrow(&self) -> Result<PooledStream> {
        let stream = match self.take_idle().or_else(|| self.take_drained()) {
            Some(stream) => stream,
            None => self.device.create_stream()?,
        };
        Ok(PooledStream { stream: Some(stream), pool: Arc::downgrade(&self.spare) })
    }

    fn take_idle(&self) -> Option<Stream> {
        std::iter::from_fn(|| self.spare.lock().idle.pop()).find(|stream| stream.health().is_ok())
    }

    fn take_drained(&self) -> Option<Stream> {
        for _ in 0..POLLS_PER_BORROW {
            let stream = self.spare.lock().busy.pop_front()?;
            match stream.is_idle() {
                Ok(true) => return Some(stream),
                Ok(false) => self.spare.lock().busy.push_back(stream),
                Err(_) => {}
            }
        }
        None
    }

    /// How many streams are in the pool, idle or not.
    pub fn spare_count(&self) -> usize {
        let spare = self.spare.lock();
        spare.idle.len() + spare.busy.len()
    }

    /// Drops the streams that are in the pool.
    pub fn clear(&self) {
        let spare = std::mem::take(&mut *self.spare.lock());
        drop(spare);
    }
}

impl fmt::Debug for StreamPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamPool({}, {} spare)", self.device, self.spare_count())
    }
}

/// A borrowed [`Stream`]. Dropping it returns the stream without waiting, unless it has failed or a
/// clone of it lives on.
#[derive(Debug)]
pub struct PooledStream {
    /// Taken only by `drop`.
    stream: Option<Stream>,
    pool: Weak<Mutex<Spare>>,
}

impl PooledStream {
    pub(super) fn without_pool(stream: Stream) -> Self {
        Self { stream: Some(stream), pool: Weak::new() }
    }
}

impl Deref for PooledStream {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        self.stream.as_ref().expect("the stream is there until the guard is dropped")
    }
}

impl Drop for PooledStream {
    fn drop(&mut self) {
        let (Some(stream), Some(pool)) = (self.stream.take(), self.pool.upgrade()) else { return };
        if !stream.is_last_handle() || stream.health().is_err() {
            return;
        }
        let timeline = stream.timeline();
        let idle = timeline.settled() >= timeline.issued() && !timeline.has_callbacks();
        let mut spare = pool.lock();
        if idle { spare.idle.push(stream) } else { spare.busy.push_back(stream) }
    }
}
