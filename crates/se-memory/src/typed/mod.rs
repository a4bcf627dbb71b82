//! The parts of a [`kernel!`](crate::kernel) declaration.
//!
//! Declaring and launching need none of these names. They appear in the signatures that the macro
//! writes, and they let other takers of launches, such as a program's steps, accept typed kernels.

mod argument;
mod contract;
mod declare;
mod number;
mod parameter;
mod terms;

pub use self::argument::Argument;
#[doc(hidden)]
pub use self::contract::Loaded;
pub use self::contract::{Call, Contract};
pub use self::number::{Integer, Number};
pub use self::parameter::{In, InOut, Out, Parameter, Scalar};
#[doc(hidden)]
pub use self::terms::Terms;
pub use self::terms::{Elements, Fields};
