//! An error that hands the caller's value back.

use std::fmt;

use se_platform::Error;

/// The error of a call that took a value by move, together with that value. `?` keeps just the error.
pub struct Rejected<T>(Box<(Error, T)>);

impl<T> Rejected<T> {
    /// Pairs an error with the value that was not consumed.
    pub fn new(error: Error, value: T) -> Self {
        Self(Box::new((error, value)))
    }

    /// Why the call failed.
    pub fn error(&self) -> &Error {
        &self.0.0
    }

    /// The value, unchanged.
    pub fn into_inner(self) -> T {
        self.0.1
    }
}

impl<T> From<Rejected<T>> for Error {
    fn from(rejected: Rejected<T>) -> Self {
        rejected.0.0
    }
}

impl<T> fmt::Debug for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.error(), f)
    }
}

impl<T> fmt::Display for Rejected<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.error(), f)
    }
}

impl<T> std::error::Error for Rejected<T> {}
