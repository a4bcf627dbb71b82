//! Untyped memory with its history: what every buffer is made of.

mod shared;
mod usage;
mod written;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use se_platform::{Code, DeviceAddress, Error, Result};

use self::shared::Origin;
pub(crate) use self::shared::SharedMemory;
pub(crate) use self::usage::{Target, Use};
pub(crate) use self::written::Written;
use crate::allocator::Block;
use crate::device::{Device, Pool};
use crate::order::{Fences, History, StreamTimeline};

/// What CUDA gives, and so what kernels assume of a whole buffer.
const ALIGNMENT: usize = 256;

enum Owner {
    /// There are no bytes.
    Nobody,
    Alone(Block),
    Shared(Arc<SharedMemory>),
}

pub(crate) struct Storage {
    pub(crate) device: Device,
    pub(crate) address: DeviceAddress,
    pub(crate) bytes: usize,
    pub(crate) history: History,
    pub(crate) written: Written,
    pool: Pool,
    owner: Owner,
    /// What a graph recognises this buffer by, or 0 until one has asked.
    identity: AtomicU64,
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
            identity: AtomicU64::new(0),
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
        let allocate = || device.pool(pool).allocate_block(bytes, alignment.max(ALIGNMENT), stream);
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
        let block = match bytes {
            0 => None,
            _ => Some(allocator.allocate_block_async(bytes, alignment, stream).await),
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
        let memory = SharedMemory::new(device, Origin::foreign(release), address, 0, None);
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

    /// The start of a graph's scratch memory, which only that capture may use.
    pub(crate) fn within_scratch(scratch: &Arc<SharedMemory>, bytes: usize) -> Self {
        let (device, owner) = (scratch.device.clone(), Owner::Shared(scratch.clone()));
        Self::new(device, Pool::Device, scratch.address, bytes, owner, History::default())
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.pool != Pool::Device
    }

    /// The capture that this memory is scratch of, if any.
    pub(crate) fn capture(&self) -> Option<u64> {
        match &self.owner {
            Owner::Shared(memory) => memory.capture,
            _ => None,
        }
    }

    pub(crate) fn identity(&self) -> u64 {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let assign = |known| (known == 0).then(|| NEXT.fetch_add(1, Ordering::Relaxed));
        let _ = self.identity.try_update(Ordering::Relaxed, Ordering::Relaxed, assign);
        self.identity.load(Ordering::Relaxed)
    }

    pub(crate) fn has_identity(&self, identity: u64) -> bool {
        self.identity.load(Ordering::Relaxed) == identity
    }

    pub(crate) fn set_label(&self, label: &'static str) {
        let block = match &self.owner {
            Owner::Nobody => None,
            Owner::Alone(block) => Some(block),
            Owner::Shared(memory) => memory.block(),
        };
        if let Some(block) = block {
            self.device.pool(self.pool).set_label(block, label);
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
            self.owner = Owner::Shared(SharedMemory::new(
                &self.device,
                origin,
                self.address,
                self.bytes,
                None,
            ));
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
        (self.bytes, self.identity) = (at, AtomicU64::new(0));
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
        (self.bytes, self.identity) = (self.bytes + next.bytes, AtomicU64::new(0));
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        match &self.owner {
            Owner::Nobody => {}
            Owner::Alone(block) => self.device.free(self.pool, *block, self.history.take_fences()),
            Owner::Shared(memory) => memory.outlive(self.history.take_fences()),
        }
    }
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
