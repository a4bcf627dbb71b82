//! Handles to the sizes that vary from run to run, and values that follow them.

use std::fmt;
use std::sync::Arc;

use se_base::unwind::catch;
use se_memory::LaunchDims;
use smallvec::SmallVec;

use super::var::VarId;
use crate::Result;

/// Names the size of a dynamic dimension in one [`ProgramBuilder`](super::ProgramBuilder).
///
/// Use it as a dimension, as in `temporary::<f32>((rows, 64))`. [`Self::map`] makes a grid or a
/// kernel's argument of it.
#[derive(Clone, Copy)]
pub struct Size {
    pub(super) id: VarId,
    pub(super) bound: usize,
}

impl Size {
    /// The most that it can be.
    pub fn bound(self) -> usize {
        self.bound
    }

    /// A value that `compute` works out from this size whenever a step needs it.
    pub fn map<T>(self, compute: impl Fn(usize) -> T + Send + Sync + 'static) -> Dynamic<T> {
        Dynamic::new([self], move |[size]| compute(size))
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "size {} (<={})", self.id.index, self.bound)
    }
}

type Compute<T> = dyn Fn(&[usize]) -> Result<T> + Send + Sync;

/// A grid, a number or a struct that follows a program's [`Size`]s.
///
/// Its function must give the same value for the same sizes. Building the program calls it with the
/// bounds, and so checks each step at its largest.
#[must_use = "it does nothing until it is passed to a step"]
pub struct Dynamic<T> {
    pub(super) inputs: Arc<[Size]>,
    compute: Arc<Compute<T>>,
}

impl<T> Dynamic<T> {
    /// A value that `compute` works out from several sizes.
    pub fn new<const N: usize>(
        sizes: [Size; N],
        compute: impl Fn([usize; N]) -> T + Send + Sync + 'static,
    ) -> Self {
        let compute = move |sizes: &[usize]| {
            catch("a function of sizes", || compute(std::array::from_fn(|index| sizes[index])))
        };
        Self { inputs: sizes.into(), compute: Arc::new(compute) }
    }

    pub(super) fn and_then<U>(
        self,
        next: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Dynamic<U>
    where
        T: 'static,
    {
        let Self { inputs, compute } = self;
        Dynamic { inputs, compute: Arc::new(move |sizes| next(compute(sizes)?)) }
    }

    pub(super) fn evaluate(&self, size_of: impl Fn(Size) -> usize) -> Result<T> {
        let sizes: SmallVec<[_; 4]> = self.inputs.iter().copied().map(size_of).collect();
        (self.compute)(&sizes)
    }
}

impl From<LaunchDims> for Dynamic<LaunchDims> {
    fn from(dims: LaunchDims) -> Self {
        Self::new([], move |[]| dims)
    }
}

#[cfg(feature = "blas")]
impl From<se_memory::Gemm> for Dynamic<se_memory::Gemm> {
    fn from(gemm: se_memory::Gemm) -> Self {
        Self::new([], move |[]| gemm)
    }
}

impl<T> Clone for Dynamic<T> {
    fn clone(&self) -> Self {
        Self { inputs: self.inputs.clone(), compute: self.compute.clone() }
    }
}

impl<T> fmt::Debug for Dynamic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dynamic<{}>({:?})", std::any::type_name::<T>(), self.inputs)
    }
}
