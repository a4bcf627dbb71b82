//! What a matrix product is, as plain values.

use std::fmt;

use half::{bf16, f16};

use crate::{DeviceAddress, Element, ElementType, Error, Result};

/// cuBLAS takes each dimension as an `int`.
const MAX_DIMENSION: usize = i32::MAX as usize;

/// The product `c = alpha * a * b + beta * c` of dense, row-major matrices.
///
/// `a` has `m` rows of `k` elements, `b` has `k` rows of `n`, and `c` has `m` rows of `n`. A
/// column-major matrix is a row-major one that is stored transposed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Gemm {
    pub(super) m: usize,
    pub(super) n: usize,
    pub(super) k: usize,
    pub(super) batch: usize,
    pub(super) is_a_transposed: bool,
    pub(super) is_b_transposed: bool,
    pub(super) alpha: f64,
    pub(super) beta: f64,
}

impl Gemm {
    /// `c = a * b`.
    pub const fn new(m: usize, n: usize, k: usize) -> Self {
        let (is_a_transposed, is_b_transposed) = (false, false);
        Self { m, n, k, batch: 1, is_a_transposed, is_b_transposed, alpha: 1.0, beta: 0.0 }
    }

    /// Says that `a` is stored as `k` rows of `m` elements.
    pub const fn transposed_a(mut self) -> Self {
        self.is_a_transposed = true;
        self
    }

    /// Says that `b` is stored as `n` rows of `k` elements, as the weights of a linear layer are.
    pub const fn transposed_b(mut self) -> Self {
        self.is_b_transposed = true;
        self
    }

    /// Scales the product. The default is 1.
    pub const fn alpha(mut self, alpha: f64) -> Self {
        self.alpha = alpha;
        self
    }

    /// Adds this multiple of what `c` holds. With the default of 0, `c` is not read.
    pub const fn beta(mut self, beta: f64) -> Self {
        self.beta = beta;
        self
    }

    /// Makes it this many products. Each of `a`, `b` and `c` then holds as many matrices, end to end.
    pub const fn batch(mut self, count: usize) -> Self {
        self.batch = count;
        self
    }

    /// Whether `c` must have been written before.
    pub fn reads_c(&self) -> bool {
        self.beta != 0.0
    }

    /// Checks the numbers of elements in `a`, `b` and `c`.
    ///
    /// # Errors
    /// `InvalidArgument` unless each is exactly what the product takes, or for a dimension above
    /// 2,147,483,647.
    pub fn check_lengths(&self, lengths: [usize; 3]) -> Result<()> {
        let Self { m, n, k, batch, .. } = *self;
        if [m, n, k, batch].iter().any(|&dimension| dimension > MAX_DIMENSION) {
            return Err(Error::invalid(format_args!(
                "{self} has a dimension above {MAX_DIMENSION}"
            )));
        }
        for ((name, rows, columns), given) in
            [("a", m, k), ("b", k, n), ("c", m, n)].into_iter().zip(lengths)
        {
            let wanted = batch as u128 * rows as u128 * columns as u128;
            if given as u128 != wanted {
                return Err(Error::invalid(format_args!(
                    "{self} takes {wanted} elements in `{name}`, which has {given}"
                )));
            }
        }
        Ok(())
    }
}

impl fmt::Display for Gemm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { m, n, k, batch, .. } = *self;
        write!(f, "the product of {m} x {k} by {k} x {n}")?;
        if batch == 1 { Ok(()) } else { write!(f, " in a batch of {batch}") }
    }
}

/// The elements of matrices whose product can have elements of `C`.
///
/// That is `f32`, `f64`, `f16` or `bf16` for the same type, and the last two also for `f32`. Sums are
/// in `f32`, or in `f64` for `f64`.
pub trait GemmElement<C: Element>: Element + sealed::Pair<C> {}

mod sealed {
    pub trait Pair<C> {}
}

macro_rules! pairs {
    ($($input:ty => $output:ty),*) => {$(
        impl sealed::Pair<$output> for $input {}
        impl GemmElement<$output> for $input {}
    )*};
}

pairs!(f32 => f32, f64 => f64, f16 => f16, f16 => f32, bf16 => bf16, bf16 => f32);

/// A product with its types and the addresses of `a`, `b` and `c`. It owns nothing.
#[derive(Clone, Copy)]
pub(super) struct RawGemm {
    pub(super) gemm: Gemm,
    pub(super) input: ElementType,
    pub(super) output: ElementType,
    pub(super) addresses: [DeviceAddress; 3],
}
