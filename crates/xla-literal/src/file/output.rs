//! A file opened for writing, which appears whole or not at all.

use std::{
    fs::File,
    io::{self, BufWriter, Seek, SeekFrom, Write},
    path::Path,
};

use super::replacement::Replacement;
use crate::{Error, Result};

const BUFFER_BYTES: usize = 64 << 10;

/// Its `Write` and `Seek` never fail. The first error is kept for [`check`](Self::check) and
/// [`commit`](Self::commit), and later bytes are discarded, so a file with a hole is never published.
#[derive(Debug)]
pub(crate) struct Output {
    file: BufWriter<File>,
    destination: Destination,
    failure: Option<Error>,
    /// Counted here because devices such as `/dev/null` always report position 0.
    position: u64,
    len: u64,
}

#[derive(Debug)]
enum Destination {
    /// The file is a draft that will replace a regular file.
    Regular(Replacement),
    /// The file is a draft that will be copied into this pipe or terminal, which cannot seek.
    Stream(File),
    /// The file is the device itself.
    Device,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let (file, destination) = open(path)?;
        let file = BufWriter::with_capacity(BUFFER_BYTES, file);
        Ok(Self { file, destination, failure: None, position: 0, len: 0 })
    }

    pub fn put(&mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes)?;
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn commit(self) -> Result<()> {
        self.check()?;
        let mut file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        match self.destination {
            Destination::Regular(replacement) => replacement.commit(&file)?,
            Destination::Stream(mut stream) => {
                file.rewind()?;
                io::copy(&mut file, &mut stream)?;
            }
            Destination::Device => {}
        }
        Ok(())
    }

    fn attempt<T>(&mut self, operation: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>) {
        if self.failure.is_none() {
            self.failure = operation(&mut self.file).err().map(Error::from);
        }
    }
}

fn open(path: &Path) -> io::Result<(File, Destination)> {
    // Opening the old file truncates nothing, and refuses one that we may not write.
    let old = match File::options().write(true).open(path) {
        Ok(mut file) => match file.metadata()? {
            metadata if metadata.is_file() => Some(metadata),
            _ if file.stream_position().is_ok() => return Ok((file, Destination::Device)),
            _ => return Ok((tempfile::tempfile()?, Destination::Stream(file))),
        },
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let (file, replacement) = Replacement::begin(path, old.as_ref())?;
    Ok((file, Destination::Regular(replacement)))
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.attempt(|file| file.write_all(bytes));
        self.position += bytes.len() as u64;
        self.len = self.len.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.attempt(BufWriter::flush);
        Ok(())
    }
}

impl Seek for Output {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.len.saturating_add_signed(offset),
        };
        if position != self.position {
            self.attempt(|file| file.seek(SeekFrom::Start(position)));
            self.position = position;
        }
        Ok(position)
    }
}
