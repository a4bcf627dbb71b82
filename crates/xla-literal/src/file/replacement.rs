//! A new file that takes the place of an old one in a single step.

use std::{
    fs::{self, File, Metadata},
    io,
    path::{Path, PathBuf},
};

use tempfile::{NamedTempFile, TempPath};

/// The longest chain of symbolic links that Linux follows.
const MAX_LINKS: usize = 40;

/// Where a draft goes once it is complete. Dropping this removes the draft.
#[derive(Debug)]
pub(super) struct Replacement {
    target: PathBuf,
    /// `None` while the draft has no name, so that not even a killed process leaves it behind.
    draft: Option<TempPath>,
}

impl Replacement {
    /// Starts a draft beside the file that `path` leads to, with the owner and mode of `old`.
    pub fn begin(path: &Path, old: Option<&Metadata>) -> io::Result<(File, Self)> {
        let target = follow_links(path)?;
        let (file, draft) = match anonymous::create(directory(&target)) {
            Some(file) => (file, None),
            None => {
                let create = |name: &Path| File::create_new(name);
                let (file, name) = name_beside(&target, create)?.into_parts();
                (file, Some(name))
            }
        };
        if let Some(old) = old {
            copy_owner(&file, old);
            // File systems without modes refuse, and have nothing to preserve.
            let _ = file.set_permissions(old.permissions());
        }
        Ok((file, Self { target, draft }))
    }

    pub fn commit(self, file: &File) -> io::Result<()> {
        // Otherwise a power cut could keep the rename and lose the data.
        file.sync_all()?;
        let draft = match self.draft {
            Some(draft) => draft,
            None => name_beside(&self.target, |name| anonymous::link(file, name))?.into_temp_path(),
        };
        draft.persist(&self.target).map_err(|failure| failure.error)?;
        // Makes the rename last too. The new file is in place, so this cannot fail the write.
        let _ = File::open(directory(&self.target)).and_then(|directory| directory.sync_all());
        Ok(())
    }
}

fn name_beside<T>(
    target: &Path,
    create: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".partial-").make_in(directory(target), create)
}

fn directory(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(destination) = fs::read_link(&path) else { break };
        path = directory(&path).join(destination);
    }
    if path.to_string_lossy().ends_with(std::path::is_separator) {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    Ok(path)
}

/// Only a privileged process may give a file away, so this does what it can.
#[cfg(unix)]
fn copy_owner(file: &File, old: &Metadata) {
    use std::os::unix::fs::{MetadataExt, fchown};
    let _ = fchown(file, Some(old.uid()), Some(old.gid()))
        .or_else(|_| fchown(file, None, Some(old.gid())));
}

#[cfg(not(unix))]
fn copy_owner(_: &File, _: &Metadata) {}

#[cfg(target_os = "linux")]
mod anonymous {
    use std::{fs::File, io, os::fd::AsRawFd, path::Path};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    /// `None` if the file system has no unnamed files, or `/proc` is not there to name one by.
    pub fn create(directory: &Path) -> Option<File> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let file = File::from(rustix::fs::open(directory, flags, Mode::from(0o666)).ok()?);
        Path::new(&descriptor_path(&file)).exists().then_some(file)
    }

    pub fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(rustix::fs::linkat(CWD, descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }

    fn descriptor_path(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }
}

#[cfg(not(target_os = "linux"))]
mod anonymous {
    use std::{fs::File, io, path::Path};

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
