//! A timeline of what every stream did, for Perfetto.
//!
//! ```
//! use se_memory::recording::Recording;
//! use se_memory::{Device, Platform};
//!
//! let device = Device::new(Platform::host().executor(0)?);
//! let stream = device.create_stream()?;
//! stream.set_name("uploads");
//!
//! let recording = Recording::start([&device])?;
//! let weights = stream.upload(&[1.0f32; 256])?;
//! let timeline = recording.finish();
//!
//! let mut json = Vec::new();
//! timeline.write_json(&mut json)?;
//! assert!(String::from_utf8(json)?.contains(r#""name":"upload""#));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Copies, fills, kernels, graph replays, foreign work and waits for other streams are each timed by
//! two device events. Memory in use is sampled whenever one of them is queued, and the depth of an
//! infeed or outfeed whenever it changes. A failure to time something never fails the work: the
//! timeline [counts](Timeline::lost) what it lacks.
//!
//! With no recording on, an operation pays one relaxed load and makes no further driver call.

mod annotations;

use std::fmt;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use se_platform::{Code, Error, Result};

pub use self::annotations::{Gauge, Scope};
use crate::Device;
use crate::profiler::{Budget, Log, Session, write_json};

/// Settings for [`Recording::with_options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RecordingOptions {
    max_bytes: usize,
}

impl RecordingOptions {
    /// The default: 64 MiB, which is about a million operations and samples.
    pub fn new() -> Self {
        Self { max_bytes: 64 << 20 }
    }

    /// The most host memory for entries and their names, over all devices. Later ones are lost.
    ///
    /// Beside that, each device has events for at most 8192 operations that have not finished.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.max_bytes = bytes;
        self
    }
}

impl Default for RecordingOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// A recording under way. Dropping it stops it and discards it, without waiting.
#[must_use = "dropping a recording discards it"]
pub struct Recording {
    sessions: Vec<(Device, Arc<Session>)>,
}

impl Recording {
    /// Starts to record every stream of these devices, present and future, on one clock.
    ///
    /// # Errors
    /// `FailedPrecondition` if one of them is already being recorded, or the driver's error.
    pub fn start<'a>(devices: impl IntoIterator<Item = &'a Device>) -> Result<Self> {
        Self::with_options(devices, RecordingOptions::new())
    }

    /// Like [`Self::start`], with another limit.
    ///
    /// # Errors
    /// As [`Self::start`].
    pub fn with_options<'a>(
        devices: impl IntoIterator<Item = &'a Device>,
        options: RecordingOptions,
    ) -> Result<Self> {
        let (began, budget) = (Instant::now(), Arc::new(Budget::new(options.max_bytes)));
        let mut recording = Self { sessions: Vec::new() };
        for device in devices {
            let session = Session::start(device.executor(), began, budget.clone())
                .map_err(|error| error.context(format_args!("starting to record {device}")))?;
            session.sample_memory(device.memory_usage());
            if !device.profiler().turn_on(&session) {
                let message = format!("{device} is already being recorded");
                return Err(Error::new(Code::FailedPrecondition, message));
            }
            recording.sessions.push((device.clone(), session));
        }
        Ok(recording)
    }

    /// Stops recording, and waits for the work that was recorded.
    pub fn finish(mut self) -> Timeline {
        let sessions = self.stop();
        Timeline {
            logs: sessions
                .iter()
                .map(|(device, session)| {
                    session.sample_memory(device.memory_usage());
                    session.finish()
                })
                .collect(),
        }
    }

    fn stop(&mut self) -> Vec<(Device, Arc<Session>)> {
        self.sessions.iter().for_each(|(device, _)| device.profiler().turn_off());
        std::mem::take(&mut self.sessions)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let devices: Vec<_> = self.sessions.iter().map(|(device, _)| device.to_string()).collect();
        write!(f, "Recording({})", devices.join(", "))
    }
}

/// A finished [`Recording`]. It holds nothing of the devices.
#[must_use = "a timeline is only of use once it is written"]
pub struct Timeline {
    logs: Vec<Log>,
}

impl Timeline {
    /// How many operations and samples it lacks, because a limit was reached or the driver failed.
    pub fn lost(&self) -> u64 {
        self.logs.iter().map(|log| log.lost).sum()
    }

    /// Writes it in Chrome's trace event format: a process for each device and a thread for each
    /// stream.
    ///
    /// # Errors
    /// The writer's.
    pub fn write_json(&self, writer: impl Write) -> io::Result<()> {
        let mut writer = BufWriter::new(writer);
        write_json(&mut writer, &self.logs, self.lost())?;
        writer.flush()
    }

    /// [Writes](Self::write_json) it to a file, which is created or replaced.
    ///
    /// # Errors
    /// The file system's, with the path.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        File::create(path).and_then(|file| self.write_json(file)).map_err(|error| {
            io::Error::new(error.kind(), format!("writing {}: {error}", path.display()))
        })
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spans: usize = self.logs.iter().map(|log| log.spans.len()).sum();
        write!(f, "Timeline({} devices, {spans} operations, {} lost)", self.logs.len(), self.lost())
    }
}
