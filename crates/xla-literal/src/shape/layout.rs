//! The order of an array's dimensions in memory.

use std::fmt;

use smallvec::SmallVec;

use super::text::Commas;
use crate::{
    Result,
    error::{check_limit, invalid_shape},
    limits::MAX_RANK,
};

/// An array's dimensions from fastest-varying to slowest, each exactly once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Layout {
    minor_to_major: SmallVec<[usize; 4]>,
}

impl Layout {
    /// The layout that lists these dimensions, the fastest-varying first.
    ///
    /// # Errors
    /// If the list is not a permutation of `0..len`, or is longer than the [limit](crate#limits).
    pub fn new(minor_to_major: &[usize]) -> Result<Self> {
        let rank = minor_to_major.len();
        check_rank(rank)?;
        let layout = Self { minor_to_major: minor_to_major.into() };
        let mut seen = [false; MAX_RANK];
        for &dim in minor_to_major {
            if dim >= rank {
                return Err(invalid_shape(format!(
                    "layout {layout} names dimension {dim}, but the rank is {rank}"
                )));
            }
            if std::mem::replace(&mut seen[dim], true) {
                return Err(invalid_shape(format!("layout {layout} repeats dimension {dim}")));
            }
        }
        Ok(layout)
    }

    /// The default layout, as in C: the last dimension varies fastest.
    ///
    /// # Errors
    /// If the rank is past the [limit](crate#limits).
    pub fn row_major(rank: usize) -> Result<Self> {
        check_rank(rank).map(|()| Self::default_for(rank))
    }

    /// For a rank that is known to be within the limit.
    pub(crate) fn default_for(rank: usize) -> Self {
        Self { minor_to_major: (0..rank).rev().collect() }
    }

    /// The layout of Fortran: the first dimension varies fastest.
    ///
    /// # Errors
    /// If the rank is past the [limit](crate#limits).
    pub fn column_major(rank: usize) -> Result<Self> {
        check_rank(rank).map(|()| Self { minor_to_major: (0..rank).collect() })
    }

    /// The dimensions from fastest-varying to slowest.
    pub fn minor_to_major(&self) -> &[usize] {
        &self.minor_to_major
    }

    /// The number of dimensions.
    pub fn rank(&self) -> usize {
        self.minor_to_major.len()
    }

    /// Whether this is [`row_major`](Self::row_major).
    pub fn is_row_major(&self) -> bool {
        self.minor_to_major.iter().rev().is_sorted()
    }

    /// Whether this is [`column_major`](Self::column_major).
    pub fn is_column_major(&self) -> bool {
        self.minor_to_major.is_sorted()
    }
}

pub(crate) fn check_rank(rank: usize) -> Result<()> {
    check_limit("the number of dimensions", rank as u64, MAX_RANK as u64)
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}}}", Commas(&self.minor_to_major))
    }
}
