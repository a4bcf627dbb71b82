//! What the manual and the public API promise as a whole.

mod links;
mod threads;
