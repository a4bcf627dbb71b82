//! XLA's shapes, layouts and host values.

#![deny(unsafe_code)]

mod element;
mod error;
pub mod limits;
mod literal;
mod native;
mod relayout;
mod shape;

pub use element::ElementType;
pub use error::{Code, Error, Result};
pub use half::{bf16, f16};
pub use literal::{ArrayView, Leaves, LeavesMut, Literal};
pub use native::{NativeType, Pred};
pub use num_complex::{Complex32, Complex64};
pub use relayout::relayout;
pub use shape::{ArrayShape, Layout, Shape, TupleShape};
