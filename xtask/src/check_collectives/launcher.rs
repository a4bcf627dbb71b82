//! The ways to start a job's processes on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;

/// Debian's name for MPICH's `mpirun`, where Open MPI has the plain one.
pub const MPICH: &str = "mpirun.mpich";

#[derive(Clone, Debug)]
pub enum Launcher {
    None,
    OpenMpi,
    /// Open MPI, told not to end the job when a process dies, as `srun` does not.
    OpenMpiThatGoesOn,
    Mpich,
    Torchrun(PathBuf),
}

impl Launcher {
    /// Starts `processes` copies of a program, which talk through shared memory and loopback only.
    pub fn command(&self, processes: usize, program: &Path) -> Command {
        let count = processes.to_string();
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", "120"]);
        match self {
            Self::None => &mut command,
            Self::OpenMpi | Self::OpenMpiThatGoesOn => {
                command.args([
                    "mpirun",
                    "--allow-run-as-root",
                    "--oversubscribe",
                    "--bind-to",
                    "none",
                ]);
                command
                    .args(matches!(self, Self::OpenMpiThatGoesOn).then_some("--enable-recovery"));
                command.args(["--host", &format!("localhost:{count}"), "-n", &count]).envs([
                    ("OMPI_MCA_plm_rsh_agent", ""),
                    ("OMPI_MCA_oob_tcp_if_include", "lo"),
                    ("OMPI_MCA_pml", "ob1"),
                    ("OMPI_MCA_btl", "self,vader"),
                    // Ranks that spin would starve each other on a machine with fewer cores.
                    ("OMPI_MCA_mpi_yield_when_idle", "1"),
                ])
            }
            Self::Mpich => {
                command.args([
                    MPICH,
                    "-launcher",
                    "fork",
                    "-hosts",
                    "127.0.0.1",
                    "-iface",
                    "lo",
                    "-n",
                    &count,
                ]);
                command.env("UCX_TLS", "self,sm")
            }
            Self::Torchrun(torchrun) => {
                command.arg(torchrun).args([
                    "--standalone",
                    "--local-addr=127.0.0.1",
                    "--no-python",
                ]);
                command.args(["--nproc-per-node", &count])
            }
        }
        .arg(program);
        command
    }
}
