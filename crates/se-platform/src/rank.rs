//! This process's place among those that a launcher started.

use std::ops::Range;

use crate::{Error, Result};

/// The variables for rank, count and local rank. Launchers nest, as when `srun` starts `torchrun`,
/// and the innermost one counts.
const LAUNCHERS: [(Launcher, [&str; 3]); 4] = [
    (Launcher::Torchrun, ["RANK", "WORLD_SIZE", "LOCAL_RANK"]),
    (
        Launcher::Mpirun,
        ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ),
    (Launcher::Mpirun, ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"]),
    // Not SLURM_NTASKS, which a batch script also has while it is only one process.
    (Launcher::Srun, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Launcher {
    /// Or a script that sets the same variables.
    Torchrun,
    Mpirun,
    Srun,
}

/// Which of a job's processes this is, under `torchrun`, `mpirun` (Open MPI or MPICH) or `srun`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    index: usize,
    count: usize,
    local: usize,
    launcher: Option<Launcher>,
}

impl Rank {
    /// Reads the launcher's environment variables. With none, this is process 0 of 1.
    ///
    /// # Errors
    /// `InvalidArgument` if a value is no number, or the rank is not below the count.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| Some(std::env::var_os(name)?.to_string_lossy().into_owned()))
    }

    /// Like [`Self::from_env`], with the variables looked up by the caller.
    ///
    /// # Errors
    /// As [`Self::from_env`].
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Result<Self> {
        for (launcher, names @ [index_name, count_name, _]) in LAUNCHERS {
            let [Some(index), Some(count), local] =
                names.map(|name| lookup(name).map(|text| parse(name, &text)))
            else {
                continue;
            };
            // `srun --mpi=pmi2` sets MPICH's variables too, but for the local rank.
            let is_srun = || lookup("SLURM_STEP_NUM_TASKS").is_some();
            if index_name == "PMI_RANK" && local.is_none() && is_srun() {
                continue;
            }
            let (index, count, launcher) = (index?, count?, Some(launcher));
            if index >= count {
                return Err(Error::invalid(format_args!(
                    "{index_name} is {index}, but {count_name} is {count}"
                )));
            }
            return Ok(Self { index, count, local: local.unwrap_or(Ok(index))?, launcher });
        }
        Ok(Self { index: 0, count: 1, local: 0, launcher: None })
    }

    pub(crate) fn launcher(self) -> Option<Launcher> {
        self.launcher
    }

    /// This process's number in the whole job.
    pub fn index(self) -> usize {
        self.index
    }

    /// How many processes the job has.
    pub fn count(self) -> usize {
        self.count
    }

    /// This process's number among those on its machine.
    pub fn local_index(self) -> usize {
        self.local
    }

    /// The ordinals of this process's `wanted` devices, out of the `visible` ones.
    ///
    /// They wrap around, since a launcher may show each process only its own devices, and processes
    /// may share one.
    ///
    /// # Errors
    /// `ResourceExhausted` if more are wanted than are visible.
    pub fn device_ordinals(self, wanted: usize, visible: usize) -> Result<Vec<usize>> {
        if wanted > visible {
            let message = format!("{wanted} devices are wanted, but there are {visible}");
            return Err(Error::new(crate::Code::ResourceExhausted, message));
        }
        let ordinal =
            |nth: usize| (self.local as u128 * wanted as u128 + nth as u128) % visible as u128;
        Ok((0..wanted).map(|nth| ordinal(nth) as usize).collect())
    }

    /// This process's run of `items`. The runs are in order of rank and differ by at most one.
    pub fn share_of(self, items: usize) -> Range<usize> {
        let start = |index: usize| (items as u128 * index as u128 / self.count as u128) as usize;
        start(self.index)..start(self.index + 1)
    }
}

fn parse(name: &str, text: &str) -> Result<usize> {
    text.trim().parse().map_err(|_| {
        Error::invalid(format_args!("{name} is {text:?}, which is not a whole number"))
    })
}
