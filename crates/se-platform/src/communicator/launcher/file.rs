//! `srun` names no port, so the id goes through a file in the folder that the job was submitted from.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use super::{IdBytes, Rendezvous, variable};
use crate::{Error, Result};

const WAY_OUT: &str = "set MASTER_ADDR and MASTER_PORT if not every machine can use that folder";

/// Removes the file when it is dropped.
pub(super) struct IdFile(PathBuf);

impl Drop for IdFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Rendezvous {
    pub(super) fn through_file(&self) -> Result<(IdBytes, Option<IdFile>)> {
        let folder = PathBuf::from(std::env::var_os("SLURM_SUBMIT_DIR").unwrap_or(".".into()));
        let (job, step) = (variable("SLURM_JOB_ID")?, variable("SLURM_STEP_ID")?);
        let restart = variable("SLURM_RESTART_COUNT").unwrap_or("0".into());
        let path = folder.join(format!(".nccl-id-{job}-{restart}-{step}-{}", self.serial));

        if let Some(id) = self.id {
            let failed = |cause| {
                Error::from(cause).context(format_args!("writing {} ({WAY_OUT})", path.display()))
            };
            let created = File::options().write(true).create_new(true).mode(0o600).open(&path);
            let (mut file, guard) = (created.map_err(failed)?, IdFile(path.clone()));
            file.write_all(&id).and_then(|()| file.sync_all()).map_err(failed)?;
            return Ok((id, Some(guard)));
        }
        self.retry(&format!("process 0 to write {} ({WAY_OUT})", path.display()), || {
            // Opening the folder makes NFS forget that the file was missing.
            let _ = File::open(&folder);
            let (mut file, mut id) = (File::open(&path)?, [0; _]);
            // SAFETY: `geteuid` has no preconditions.
            if file.metadata()?.uid() != unsafe { libc::geteuid() } {
                return Err(io::Error::other("the file there is another user's"));
            }
            file.read_exact(&mut id).map(|()| (id, None))
        })
    }
}
