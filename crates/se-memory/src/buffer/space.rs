//! The two kinds of memory, as types.

/// Where a buffer's memory is: [`OnDevice`] or [`Pinned`].
pub trait Space: sealed::Sealed + 'static {}

/// Device memory.
#[derive(Debug)]
pub enum OnDevice {}

/// Page-locked host memory.
#[derive(Debug)]
pub enum Pinned {}

impl Space for OnDevice {}
impl Space for Pinned {}

/// A pair of spaces that a stream can copy between: any but pinned to pinned.
#[diagnostic::on_unimplemented(
    note = "copy between pinned buffers on the host, through their slices"
)]
pub trait Route: sealed::Pair {}

impl Route for (OnDevice, OnDevice) {}
impl Route for (OnDevice, Pinned) {}
impl Route for (Pinned, OnDevice) {}

pub(crate) mod sealed {
    pub trait Sealed {
        const PINNED: bool;
    }

    impl Sealed for super::OnDevice {
        const PINNED: bool = false;
    }

    impl Sealed for super::Pinned {
        const PINNED: bool = true;
    }

    pub trait Pair {}

    impl<A: Sealed, B: Sealed> Pair for (A, B) {}
}
