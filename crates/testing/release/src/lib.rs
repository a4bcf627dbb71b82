//! Builds and runs the Rust of the release's manual against today's crates, as doctests.

#![forbid(unsafe_code)]

#[cfg(doctest)]
#[doc = include_str!("../manual/programs.md")]
struct Programs;
