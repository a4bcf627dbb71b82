//! How to launch.

use smallvec::{SmallVec, smallvec};

use crate::{Error, Executable, Extension, Extensions};

/// Settings for one execution. The default is one replica, on device 0.
#[derive(Debug)]
#[must_use]
pub struct ExecuteOptions {
    pub(super) devices: SmallVec<[usize; 2]>,
    pub(super) run_ahead: usize,
    /// Each with its replica.
    pub(super) extensions: Vec<(usize, Extensions)>,
}

impl ExecuteOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self { devices: smallvec![0], run_ahead: 2, extensions: Vec::new() }
    }

    /// Runs one replica on each of these device numbers.
    ///
    /// Replica N takes replica N of each argument, which must be on its device.
    pub fn devices(mut self, numbers: impl IntoIterator<Item = usize>) -> Self {
        self.devices = numbers.into_iter().collect();
        self
    }

    /// How many iterations of a [paced](crate::RunContext::pace) loop may be on the device at once.
    /// The default is 2. Since each holds an event, it is kept between 1 and 1,024.
    pub fn run_ahead(mut self, iterations: usize) -> Self {
        self.run_ahead = iterations.clamp(1, 1024);
        self
    }

    /// Gives one replica an extension, in place of any other of its type.
    ///
    /// This is how an execution gets its queues. With one device, `replica` is 0. If the launch is
    /// refused, the extension [is told](Extension::finish).
    pub fn extension(mut self, replica: usize, extension: impl Extension) -> Self {
        let mut extensions = self.take_extensions(replica);
        extensions.insert(extension);
        self.extensions.push((replica, extensions));
        self
    }

    /// Tells the extensions why there will be no launch.
    pub(super) fn refuse(self, error: Error) -> Error {
        for (_, extensions) in self.extensions {
            extensions.finish(&Err(error.clone()));
        }
        error
    }

    pub(super) fn refuse_launch(self, executable: &dyn Executable, error: Error) -> Error {
        self.refuse(error.context(format_args!("launching `{}`", executable.name())))
    }

    pub(super) fn take_extensions(&mut self, replica: usize) -> Extensions {
        let place = self.extensions.iter().position(|(known, _)| *known == replica);
        place.map(|place| self.extensions.swap_remove(place).1).unwrap_or_default()
    }
}

impl Default for ExecuteOptions {
    fn default() -> Self {
        Self::new()
    }
}
