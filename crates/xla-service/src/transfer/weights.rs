//! Tensors that go from their files to a device, a piece at a time.

use std::fmt;
use std::sync::Arc;

use se_base::sync::{Mutex, thread};
use se_memory::{Event, PinnedBuffer, Stream, ViewMut};
use xla_literal::Pod;
use xla_literal::safetensors::Tensor;

use crate::{DeviceValue, Error, Result};

/// Long enough to hide what a read and a copy cost to start, and short enough to stay in a cache.
const PIECE_BYTES: usize = 1 << 20;

/// One thread reads the page cache several times slower than a GPU's link takes it.
const MAX_READERS: usize = 16;

/// A reader fills one piece while the device takes the others.
const PIECES_PER_READER: usize = 3;

/// Loads the tensors of a [`Checkpoint`](xla_literal::safetensors::Checkpoint), or slices of them, onto
/// a stream's device.
///
/// Several threads read a large tensor into pinned memory while the stream copies what they have read.
/// A load returns once its last piece is read, so its copies overlap the next load. The loader holds at
/// most 48 MiB, however many tensors pass through it, and waits for the stream when that is full. An idle
/// stream of the host platform needs none, since the threads read straight into place.
pub struct WeightLoader {
    stream: Stream,
    piece_bytes: usize,
    readers: Vec<Reader>,
}

/// The pinned memory of one reading thread, the piece that was used longest ago first.
#[derive(Default)]
struct Reader([Option<Piece>; PIECES_PER_READER]);

struct Piece {
    memory: PinnedBuffer<u8>,
    /// An event recorded only when the memory is next needed would also wait for later copies.
    copied: Option<Event>,
}

/// What the readers of one tensor share.
struct Progress<'a> {
    to: ViewMut<'a, u8>,
    /// The first byte that no reader has taken on.
    next: usize,
    outcome: Result<()>,
}

impl WeightLoader {
    /// A loader that copies on `stream`. It takes pinned memory only as it needs it.
    pub fn new(stream: &Stream) -> Self {
        // The rest of a pool with a tight limit is left to its other users.
        let budget = stream.device().pinned_allocator().limit() / 2 / PIECES_PER_READER;
        let piece_bytes = budget.clamp(256, PIECE_BYTES) & !255;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let count = cores.min(budget / piece_bytes).clamp(1, MAX_READERS);
        let readers = (0..count).map(|_| Reader::default()).collect();
        Self { stream: stream.clone(), piece_bytes, readers }
    }

    /// Loads a tensor into new device memory, in its stored type.
    ///
    /// # Errors
    /// Those of [`Stream::allocate`] and [`Self::load_into`].
    pub fn load(&mut self, tensor: &Tensor) -> Result<DeviceValue> {
        let buffer = self.stream.allocate::<u8>(tensor.shape().byte_size());
        let mut buffer =
            buffer.map_err(|error| error.context(format_args!("loading {tensor:?}")))?;
        self.load_into(tensor, &mut buffer)?;
        DeviceValue::from_leaves(tensor.shape().clone().into(), [Arc::new(buffer)])
    }

    /// Loads a tensor's bytes into a buffer or view of the same size, after the work that still uses it.
    ///
    /// # Errors
    /// `InvalidArgument` if the sizes differ, and those of [`Tensor::read_at`] and [`Stream::copy`].
    /// A load that fails may have been made in part.
    pub fn load_into<'a, T: Pod>(
        &mut self,
        tensor: &Tensor,
        to: impl Into<ViewMut<'a, T>>,
    ) -> Result<()> {
        let (mut to, bytes) = (to.into().cast::<u8>()?, tensor.shape().byte_size());
        if to.len() != bytes {
            let message = format!("{tensor:?} has {bytes} bytes, but its place has {}", to.len());
            return Err(Error::invalid(message));
        }
        let (stream, piece_bytes) = (&self.stream, self.piece_bytes);
        // A thread is worth starting for two pieces or more.
        let count = (bytes / piece_bytes / 2).clamp(1, self.readers.len());
        if stream.try_write_in_place(to.reborrow(), count, |at, bytes| tensor.read_at(at, bytes))? {
            return Ok(());
        }
        let progress = Mutex::new(Progress { to, next: 0, outcome: Ok(()) });
        let run = |reader: &mut Reader| {
            if let Err(error) = reader.run(stream, tensor, piece_bytes, &progress) {
                let mut progress = progress.lock();
                (progress.next, progress.outcome) = (bytes, Err(error));
            }
        };
        let (own, others) = self.readers[..count].split_at_mut(1);
        thread::scope(|scope| {
            for reader in others {
                // If the system refuses a thread, the other readers take its pieces.
                let _ = thread::Builder::new().spawn_scoped(scope, || run(reader));
            }
            run(&mut own[0]);
        });
        progress.into_inner().outcome
    }
}

impl Reader {
    fn run(
        &mut self,
        stream: &Stream,
        tensor: &Tensor,
        piece_bytes: usize,
        progress: &Mutex<Progress<'_>>,
    ) -> Result<()> {
        loop {
            let range = {
                let mut progress = progress.lock();
                let start = progress.next;
                progress.next = progress.to.len().min(start + piece_bytes);
                start..progress.next
            };
            if range.is_empty() {
                return Ok(());
            }
            self.0.rotate_left(1);
            let Piece { memory, copied } = match &mut self.0[PIECES_PER_READER - 1] {
                Some(piece) => piece,
                absent => {
                    let memory = stream.device().allocate_pinned(piece_bytes)?;
                    absent.insert(Piece { memory, copied: None })
                }
            };
            tensor.read_at(range.start, memory.view_mut(..range.len())?.into_slice()?)?;
            stream
                .copy(memory.view(..range.len())?, progress.lock().to.reborrow().slice(range)?)?;
            *copied = Some(stream.record_event()?);
        }
    }
}

impl fmt::Debug for WeightLoader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeightLoader({})", self.stream.device())
    }
}
