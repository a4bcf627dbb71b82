//! A tensor that is still in its file, or a slice of one.

use std::{fmt, ops::Range, path::PathBuf, sync::Arc};

use smallvec::{SmallVec, smallvec};

use crate::{
    ArrayShape, Code, Error, Literal, Result,
    file::{ByteOrder, Input, in_file, in_member},
};

/// A gap of up to this many bytes costs less to read than another system call does.
const SHORT_GAP_BYTES: usize = 4 << 10;

/// Runs with short gaps between them are picked out of reads of this size.
const WINDOW_BYTES: usize = 128 << 10;

pub(super) struct Shard {
    pub path: PathBuf,
    pub input: Input,
}

/// A tensor of a [`Checkpoint`](super::Checkpoint), or a slice of one. It holds no data, keeps its
/// file open, and can be read by several threads at once.
#[derive(Clone)]
pub struct Tensor {
    shard: Arc<Shard>,
    name: Arc<str>,
    /// The whole tensor, and where it starts in the file.
    stored: ArrayShape,
    offset: u64,
    /// The slice, and its first index in each dimension of the whole.
    shape: ArrayShape,
    origin: SmallVec<[usize; 4]>,
}

impl Tensor {
    pub(super) fn whole(shard: &Arc<Shard>, name: &str, shape: ArrayShape, offset: u64) -> Self {
        let (shard, origin) = (shard.clone(), smallvec![0; shape.rank()]);
        Self { shard, name: name.into(), stored: shape.clone(), offset, shape, origin }
    }

    /// Its name in the checkpoint.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its type and dimensions. It is row-major.
    pub fn shape(&self) -> &ArrayShape {
        &self.shape
    }

    /// The part whose index in `dimension` lies in `range`. It can be sliced again.
    ///
    /// # Errors
    /// `OutOfRange` if there is no such dimension, or the range is not within it.
    pub fn slice(&self, dimension: usize, range: Range<usize>) -> Result<Self> {
        let mut dims = self.shape.dims().to_vec();
        if range.start > range.end || dims.get(dimension).is_none_or(|&size| range.end > size) {
            let cause = format!("{} has no indices {range:?} in dimension {dimension}", self.shape);
            return Err(in_member(&self.name, Error::new(Code::OutOfRange, cause)));
        }
        dims[dimension] = range.len();
        let shape = ArrayShape::new(self.shape.element_type(), &dims)?;
        let mut slice = Self { shape, ..self.clone() };
        slice.origin[dimension] += range.start;
        Ok(slice)
    }

    /// Reads it into host memory.
    ///
    /// # Errors
    /// As [`read_at`](Self::read_at), or if memory runs out.
    pub fn read(&self) -> Result<Literal> {
        let mut array = Literal::zeros(&self.shape.clone().into())?;
        self.read_at(0, array.as_bytes_mut()?)?;
        Ok(array)
    }

    /// Fills `bytes` with its elements in row-major order, starting `offset` bytes into them.
    ///
    /// # Errors
    /// `OutOfRange` unless these are whole elements of it, or if the file can no longer be read.
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let (element_type, len) = (self.shape.element_type(), bytes.len());
        let is_whole = |bytes: usize| bytes.is_multiple_of(element_type.byte_size());
        if !is_whole(offset)
            || !is_whole(len)
            || offset.saturating_add(len) > self.shape.byte_size()
        {
            let cause = format!("{len} bytes at {offset} are not whole elements of {}", self.shape);
            return Err(in_member(&self.name, Error::new(Code::OutOfRange, cause)));
        }
        if len > 0 {
            in_file(&self.shard.path, || {
                self.read_runs(offset, bytes).map_err(|error| in_member(&self.name, error))
            })?;
        }
        ByteOrder::Little.convert(element_type, bytes);
        Ok(())
    }

    /// A run is a stretch of the slice that is contiguous in the file. All have one length.
    fn read_runs(&self, mut offset: usize, mut bytes: &mut [u8]) -> Result<()> {
        let (dims, stored) = (self.shape.dims(), self.stored.dims());
        let cut = (0..dims.len()).rfind(|&at| dims[at] != stored[at]).unwrap_or(0);
        let size = self.shape.element_type().byte_size();
        let [run_bytes, pitch] =
            [dims, stored].map(|it| it[cut..].iter().product::<usize>() * size);
        let has_short_gaps = cut > 0 && pitch - run_bytes <= SHORT_GAP_BYTES;
        let end = self.position(offset + bytes.len() - size) + size as u64;

        let (mut window, mut window_start) = (Vec::new(), 0);
        while !bytes.is_empty() {
            let (run, rest) = bytes.split_at_mut(bytes.len().min(run_bytes - offset % run_bytes));
            let start = self.position(offset);
            if has_short_gaps && run_bytes <= WINDOW_BYTES {
                if start + run.len() as u64 > window_start + window.len() as u64 {
                    window.resize((end - start).min(WINDOW_BYTES as u64) as usize, 0);
                    self.shard.input.read_at(start, &mut window)?;
                    window_start = start;
                }
                run.copy_from_slice(&window[(start - window_start) as usize..][..run.len()]);
            } else {
                self.shard.input.read_at(start, run)?;
            }
            (offset, bytes) = (offset + run.len(), rest);
        }
        Ok(())
    }

    /// Where the element that is `offset` bytes into the slice lies in the file.
    fn position(&self, offset: usize) -> u64 {
        let mut stride = self.shape.element_type().byte_size();
        let (mut index, mut position) = (offset / stride, self.offset);
        for dimension in (0..self.shape.rank()).rev() {
            let size = self.shape.dims()[dimension];
            position += ((self.origin[dimension] + index % size) * stride) as u64;
            index /= size;
            stride *= self.stored.dims()[dimension];
        }
        position
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({:?}: {})", self.name, self.shape)
    }
}
