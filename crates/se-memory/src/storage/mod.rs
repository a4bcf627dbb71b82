//! Untyped memory with its history: what every buffer is made of.

mod in_place;
mod shared;
mod usage;
mod written;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use se_platform::{Code, DeviceAddress, Error, Result};

pub(crate) use self::in_place::{give_back, take_back};
use self::shared::Origin;
pub(crate) use self::shared::SharedMemory;
pub(crate) use self::usage::{Ranges, Target, Use};
pub(crate) use self::written::Written;
use crate::allocator::{Block, Reservation, StreamCache};
use crate::device::{Device, Pool};
use crate::order::{Fences, History, StreamTimeline};

/// What CUDA gives, and so what kernels assume of a whole buffer.
pub(crate) const ALIGNMENT: usize = 256;

enum Owner {
    /// There are no bytes.
    Nobody,
    Alone(Block),
    Shared(Arc<SharedMemory>),
    Reserved(Reservation),
}

pub(crate) struct Storage {
    pub(crate) device: Device,
    pub(crate) address: DeviceAddress,
    pub(crate) bytes: usize,
    pub(crate) history: History,
    pub(crate) written: Written,
    pool: Pool,
    owner: Owner,
    /// The most bytes that it can be resized to, if it can be.
    reserved_bytes: Option<usize>,
    /// Whether its addresses may have no memory behind them.
    is_given_back: bool,
    has_label: AtomicBool,
}

pub(crate) fn byte_size(len: usize, element_bytes: usize) -> Result<usize> {
    len.checked_mul(element_bytes).ok_or_else(|| {
        let message =
            format!("{len} elements of {element_bytes} bytes are more than can be addressed");
        Error::new(Code::ResourceExhausted, message)
    })
}

impl Storage {
    fn new(
        device: Device,
        pool: Pool,
        address: DeviceAddress,
        bytes: usize,
        owner: Owner,
        history: History,
    ) -> Self {
        Self {
            device,
            address,
            bytes,
            history,
            written: Written::default(),
            pool,
            owner,
            reserved_bytes: None,
            is_given_back: false,
            has_label: AtomicBool::new(false),
        }
    }

    /// With a stream the memory may still be in use, which its history then says.
    pub(crate) fn allocate(
        device: &Device,
        pool: Pool,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<Self> {
        device.executor().check_process()?;
        let (cache, alignment) = (cache_of(device, pool, stream), alignment.max(ALIGNMENT));
        let allocate = || device.pool(pool).allocate_through(cache, bytes, alignment, stream);
        Self::in_block(device, pool, bytes, (bytes > 0).then(allocate).transpose())
    }

    pub(crate) async fn allocate_async(
        device: &Device,
        pool: Pool,
        bytes: usize,
        alignment: usize,
        stream: Option<&Arc<StreamTimeline>>,
    ) -> Result<Self> {
        device.executor().check_process()?;
        let (allocator, alignment) = (device.pool(pool), alignment.max(ALIGNMENT));
        let cache = cache_of(device, pool, stream);
        let block = match bytes {
            0 => None,
            _ => Some(allocator.allocate_block_async(cache, bytes, alignment, stream).await),
        };
        Self::in_block(device, pool, bytes, block.transpose())
    }

    fn in_block(
        device: &Device,
        pool: Pool,
        bytes: usize,
        block: Result<Option<(Block, Fences)>>,
    ) -> Result<Self> {
        let block = block.map_err(|error| device.timelines().explain(error))?;
        let (address, owner, earlier_users) = match block {
            Some((block, earlier_users)) => (block.address(), Owner::Alone(block), earlier_users),
            None => (DeviceAddress::NULL, Owner::Nobody, Fences::new()),
        };
        Ok(Self::new(device.clone(), pool, address, bytes, owner, History::after(earlier_users)))
    }

    pub(crate) fn adopt(
        device: &Device,
        address: DeviceAddress,
        len: usize,
        element_bytes: usize,
        release: Box<dyn FnOnce() + Send>,
    ) -> Result<Self> {
        let memory = SharedMemory::new(device, Origin::foreign(release), address, 0);
        let bytes = byte_size(len, element_bytes)
            .map_err(|error| Error::new(Code::InvalidArgument, error))?;
        let (owner, history) = (Owner::Shared(memory), History::default());
        let mut storage = Self::new(device.clone(), Pool::Device, address, bytes, owner, history);
        storage.written.insert(0..bytes);
        Ok(storage)
    }

    /// For adopted memory that is the host's.
    #[cfg(feature = "dlpack")]
    pub(crate) fn into_pinned(mut self) -> Self {
        self.pool = Pool::Pinned;
        self
    }

    /// A part of a graph's scratch, which only that capture may use. `lease` is dropped with its last part.
    pub(crate) fn within_scratch(
        device: &Device,
        capture: u64,
        address: DeviceAddress,
        bytes: usize,
        lease: impl Send + Sync + 'static,
    ) -> Self {
        let origin = Origin::Scratch { capture, _lease: Box::new(lease) };
        let owner = Owner::Shared(SharedMemory::new(device, origin, address, bytes));
        Self::new(device.clone(), Pool::Device, address, bytes, owner, History::default())
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pool != Pool::Device
    }

    /// The capture that this memory is scratch of, if any.
    pub(crate) fn capture(&self) -> Option<u64> {
        match &self.owner {
            Owner::Shared(memory) => memory.capture(),
            _ => None,
        }
    }

    /// The most bytes that it can come to have.
    pub(crate) fn capacity(&self) -> usize {
        self.reserved_bytes.unwrap_or(self.bytes)
    }

    pub(crate) fn is_resizable(&self) -> bool {
        self.reserved_bytes.is_some()
    }

    fn block(&self) -> Option<&Block> {
        match &self.owner {
            Owner::Nobody | Owner::Reserved(_) => None,
            Owner::Alone(block) => Some(block),
            Owner::Shared(memory) => memory.block(),
        }
    }

    pub(crate) fn set_label(&self, label: &'static str) {
        let allocator = self.device.pool(self.pool);
        self.has_label.store(true, Ordering::Relaxed);
        if let Some(block) = self.block() {
            allocator.set_label(block, label);
        } else if let Owner::Reserved(reservation) = &self.owner {
            allocator.label_reservation(reservation, label);
        }
    }

    /// Gives up the contents, and with them the failure of whatever wrote them.
    pub(crate) fn discard_contents(&mut self) {
        self.written = Written::default();
        self.history.disown_writes();
    }

    pub(crate) fn check_written(&self, range: &Range<usize>) -> Result<()> {
        let [gap, ..] = &self.written.gaps(range)[..] else { return Ok(()) };
        let message = format_args!(
            "reading bytes {range:?} of a buffer of {}, of which {gap:?} have not been written: fill \
             it, copy to it or pass it as an output first",
            self.bytes
        );
        Err(Error::new(Code::FailedPrecondition, message))
    }

    /// Keeps the first `at` bytes and returns the rest, with a history of its own.
    pub(crate) fn split_off(&mut self, at: usize) -> Self {
        if let Owner::Alone(block) = self.owner {
            let origin = Origin::Pool(self.pool, block);
            self.owner =
                Owner::Shared(SharedMemory::new(&self.device, origin, self.address, self.bytes));
        }
        let owner = match &self.owner {
            Owner::Shared(memory) => Owner::Shared(memory.clone()),
            _ => Owner::Nobody,
        };
        let history = self.history.fork();
        let mut rest = Self::new(
            self.device.clone(),
            self.pool,
            self.address.offset(at),
            self.bytes - at,
            owner,
            history,
        );
        rest.written = self.written.split_off(at);
        (self.bytes, rest.is_given_back) = (at, self.is_given_back);
        rest
    }

    pub(crate) fn is_followed_by(&self, next: &Self) -> bool {
        let same_memory = match (&self.owner, &next.owner) {
            (Owner::Shared(ours), Owner::Shared(theirs)) => Arc::ptr_eq(ours, theirs),
            (Owner::Nobody, Owner::Nobody) => true,
            _ => false,
        };
        same_memory && self.address.offset(self.bytes) == next.address
    }

    /// Takes in the part that [follows](Self::is_followed_by) this one.
    pub(crate) fn append(&mut self, mut next: Self) {
        // A part that adds nothing readable must not add its writer's failure either.
        for part in [&mut *self, &mut next].into_iter().filter(|part| part.written.is_empty()) {
            part.history.disown_writes();
        }
        self.history.merge(std::mem::take(&mut next.history));
        for range in next.written.ranges() {
            self.written.insert(self.bytes + range.start..self.bytes + range.end);
        }
        self.bytes += next.bytes;
        self.is_given_back |= next.is_given_back;
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &self.owner {
            Owner::Nobody => {}
            &Owner::Alone(block) => {
                let is_plain =
                    !(*self.has_label.get_mut() || self.is_resizable() || self.is_given_back);
                let (device, fences) = (&self.device, self.history.take_fences());
                match device.stream_cache(self.pool).filter(|_| is_plain) {
                    Some(cache) if device.prepare_to_free(&fences) => {
                        device.allocator().free_to(cache, block, self.bytes, fences);
                    }
                    _ => device.free(self.pool, block, fences),
                }
            }
            Owner::Shared(memory) => memory.outlive(self.history.take_fences()),
            Owner::Reserved(reservation) => {
                let fences = self.history.take_fences();
                if self.device.prepare_to_free(&fences) {
                    self.device.allocator().close(*reservation, fences);
                }
            }
        }
    }
}

/// A stream's handle of the device may be passed on, and used for another stream or for none.
fn cache_of<'a>(
    device: &'a Device,
    pool: Pool,
    stream: Option<&Arc<StreamTimeline>>,
) -> Option<&'a Arc<StreamCache>> {
    device.stream_cache(pool).filter(|cache| stream.is_some_and(|it| cache.serves(it)))
}

/// Checks that these bytes can be seen as elements of type `T`.
pub(crate) fn check_elements<T>(address: DeviceAddress, bytes: usize) -> Result<()> {
    let (size, alignment) = (size_of::<T>(), align_of::<T>());
    if bytes == 0 || (bytes.is_multiple_of(size) && address.get().is_multiple_of(alignment as u64))
    {
        return Ok(());
    }
    let message = format!(
        "{bytes} bytes at {address:?} are no run of {size}-byte elements aligned to {alignment}"
    );
    Err(Error::new(Code::InvalidArgument, message))
}
