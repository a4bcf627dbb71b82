//! A file opened for reading, whose length is known.

use std::{
    fs::File,
    io::{self, Read, Seek},
    path::Path,
};

use super::{ReadOptions, signature::START_BYTES};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct Input {
    pub file: File,
    /// What every size in a header is checked against, before memory is taken for it.
    pub len: u64,
    /// The first bytes, which tell what the file is.
    pub start: Vec<u8>,
}

impl Input {
    pub fn open(path: &Path, options: &ReadOptions) -> Result<Self> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        let (file, len) = if metadata.is_file() {
            (file, metadata.len())
        } else if metadata.is_dir() {
            return Err(io::Error::from(io::ErrorKind::IsADirectory).into());
        } else if is_pipe(&metadata) {
            Self::spool(file, options)?
        } else {
            return Err(Error::invalid("neither a regular file nor a pipe"));
        };
        if len == 0 {
            return Err(Error::invalid("the file is empty"));
        }
        let mut start = Vec::new();
        (&file).take(START_BYTES).read_to_end(&mut start)?;
        (&file).rewind()?;
        Ok(Self { file, len, start })
    }

    /// A pipe has no length and cannot seek, so it is copied to a file without a name.
    fn spool(pipe: File, options: &ReadOptions) -> Result<(File, u64)> {
        let mut file = tempfile::tempfile()?;
        let len =
            io::copy(&mut pipe.take(options.expansion_limit(0).saturating_add(1)), &mut file)?;
        options.check_expansion("the number of bytes in the pipe", len, 0)?;
        file.rewind()?;
        Ok((file, len))
    }

    /// Fills `buffer` from `offset`, leaving the file's cursor anywhere.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        #[cfg(unix)]
        let result = std::os::unix::fs::FileExt::read_exact_at(&self.file, buffer, offset);
        #[cfg(not(unix))]
        let result = {
            // Threads that read one checkpoint share its cursor.
            static CURSOR: se_base::sync::Mutex<()> = se_base::sync::Mutex::new(());
            let (_alone, mut file) = (CURSOR.lock(), &self.file);
            file.seek(io::SeekFrom::Start(offset)).and_then(|_| file.read_exact(buffer))
        };
        result.map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Error::invalid(format!(
                "truncated while it was being read: it had {} bytes when opened",
                self.len
            )),
            _ => error.into(),
        })
    }
}

#[cfg(unix)]
fn is_pipe(metadata: &std::fs::Metadata) -> bool {
    std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type())
}

#[cfg(not(unix))]
fn is_pipe(_: &std::fs::Metadata) -> bool {
    false
}

#[cfg(any(feature = "npy", feature = "safetensors"))]
pub(crate) fn check_holds(what: impl std::fmt::Display, needed: u64, present: u64) -> Result<()> {
    if needed > present {
        return Err(Error::invalid(format!(
            "truncated: {what} takes {needed} bytes, but only {present} are there"
        )));
    }
    Ok(())
}
