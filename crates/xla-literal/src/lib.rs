//! XLA's shapes, layouts and host values, and the files they come in.
//!
//! ```
//! use xla_literal::{Literal, Shape};
//!
//! // A literal takes over the vector: nothing is copied.
//! let matrix = Literal::from_vec(vec![1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?;
//! assert_eq!(matrix.shape().to_string(), "f32[2,3]{1,0}");
//!
//! // The same values, stored column by column.
//! let column_major: Shape = "f32[2,3]{0,1}".parse()?;
//! let columns = matrix.relayout(&column_major)?;
//! assert_eq!(columns.as_slice::<f32>()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
//! assert_eq!(columns.to_vec::<f32>()?, matrix.as_slice::<f32>()?);
//!
//! let batch = Literal::tuple([matrix, Literal::scalar(7i32), Literal::token()])?;
//! let sizes: Vec<_> = batch.leaves().map(|(_, bytes)| bytes.len()).collect();
//! assert_eq!(sizes, [24, 4]);
//! # Ok::<(), xla_literal::Error>(())
//! ```
//!
//! A [`Shape`] describes a value, a [`Literal`] owns one, and an [`ArrayView`] borrows an array.
//! [`relayout()`] copies between layouts in memory that the caller supplies. The crate knows nothing
//! of devices: `xla-service` transfers literals, and `xla-gpu` queues them.
//!
//! Input is not trusted. A size in a header is checked against the file before memory is taken for
//! it, and against the limits below. A file that is written appears whole or not at all.
//!
//! # Limits
//!
//! Passing one gives [`Code::ResourceExhausted`], with a [`LimitExceeded`] as the error's detail. A
//! later release may raise them.
//!
//! | Quantity | Limit |
//! |---|---|
//! | Dimensions of an array | 64 |
//! | Nesting of tuples | 64 deep |
//! | Values in a tuple, at all depths | 262,144 |
//! | One array's type and dimensions in a file, such as a `.npy` header | 64 KiB |
//! | safetensors header or index | 100,000,000 bytes |
//! | Protobuf message | 2 GiB - 1 |
//! | Expanded size of a `.npz` | 1 GiB, or 32 times the file's size if that is more |
//! | Input from a pipe | 1 GiB |
//!
//! `ReadOptions::max_expanded_bytes` changes the last two.
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `npy` | The modules `npy`, with a reader and a writer for batches of rows, and `npz` |
//! | `safetensors` | The module `safetensors` |
//! | `proto` | The module `proto`, for XLA's `LiteralProto` and `ShapeProto` |
//! | All three | `load`, which tells a file's format by its content |
//! | `ndarray` | Conversions on [`Literal`] and [`ArrayView`], and that crate as `xla_literal::ndarray` |
//! | `serde` | Shapes and element types as their text |

#![deny(unsafe_code)]

mod convert;
mod element;
mod error;
#[cfg(any(feature = "npy", feature = "proto", feature = "safetensors"))]
mod file;
mod limits;
mod literal;
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
mod load;
mod native;
#[cfg(feature = "ndarray")]
mod ndarray_conversions;
#[cfg(feature = "npy")]
pub mod npy;
#[cfg(feature = "npy")]
pub mod npz;
#[cfg(feature = "proto")]
pub mod proto;
mod relayout;
#[cfg(feature = "safetensors")]
pub mod safetensors;
mod shape;

pub use bytemuck::Pod;
pub use element::ElementType;
pub use error::{Code, Error, LimitExceeded, Result};
#[cfg(any(feature = "npy", feature = "safetensors"))]
pub use file::NamedArrays;
#[cfg(any(feature = "npy", feature = "proto", feature = "safetensors"))]
pub use file::ReadOptions;
pub use half::{bf16, f16};
pub use literal::{ArrayView, Leaves, LeavesMut, Literal};
#[cfg(all(feature = "npy", feature = "proto", feature = "safetensors"))]
pub use load::{Contents, load, load_with};
pub use native::{NativeType, Pred};
#[cfg(feature = "ndarray")]
pub use ndarray;
pub use num_complex::{Complex32, Complex64};
pub use relayout::relayout;
pub use shape::{ArrayShape, BoundExceeded, Layout, Shape, TupleShape};
