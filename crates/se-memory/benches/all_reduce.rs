//! An all-reduce of 16 MiB between two processes, beside the bare `MPI_Allreduce` on the same buffers.
//!
//! The program starts itself again under Open MPI's `mpirun`. Rank 0 measures, and tells rank 1 what to run.

use std::env;
use std::ffi::{c_int, c_void};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use criterion::{Criterion, SamplingMode};
use libloading::Library;
use se_memory::{
    Collective, Communicator, Device, DeviceBuffer, Platform, Rank, Reduction, Stream,
};

const ELEMENTS: usize = 4 << 20;

const OURS: u64 = 0;
const BASELINE: u64 = 1;
const STOP: u64 = 2;

type Pointer = *mut c_void;
type AllReduce = unsafe extern "C" fn(Pointer, Pointer, c_int, Pointer, Pointer, Pointer) -> c_int;

struct Bench {
    communicator: Communicator,
    stream: Stream,
    from: DeviceBuffer<f32>,
    to: DeviceBuffer<f32>,
    mpi: Library,
}

impl Bench {
    /// Gives every rank the side and the count that rank 0 passes.
    fn agree(&self, order: [u64; 2]) -> Result<[u64; 2]> {
        let mut order = self.stream.upload(&order)?;
        self.communicator.submit(&self.stream, Collective::broadcast_in_place(&mut order, 0))?;
        Ok(self.stream.download(&order)?[..].try_into()?)
    }

    fn run(&mut self, [side, count]: [u64; 2]) -> Result<Duration> {
        let Self { communicator, stream, from, to, mpi } = self;
        stream.fill(to.view_mut(ELEMENTS - 1..)?, 0.0)?;
        stream.block_host_until_done()?;
        // SAFETY: these are Open MPI's function and objects. Of the objects we take only the addresses.
        let (bare, float, sum, world) = unsafe {
            let object = |name: &str| mpi.get::<Pointer>(name).map(|symbol| *symbol);
            let bare = *mpi.get::<AllReduce>("MPI_Allreduce")?;
            (
                bare,
                object("ompi_mpi_float")?,
                object("ompi_mpi_op_sum")?,
                object("ompi_mpi_comm_world")?,
            )
        };
        let (input, output) = (from.address().as_ptr().cast(), to.address().as_ptr().cast());

        let start = Instant::now();
        for _ in 0..count {
            if side == OURS {
                communicator
                    .submit(stream, Collective::all_reduce(&*from, &mut *to, Reduction::Sum))?;
                stream.block_host_until_done()?;
            } else {
                // SAFETY: both buffers are host memory of this length, and the stream is idle.
                ensure!(unsafe { bare(input, output, ELEMENTS as c_int, float, sum, world) } == 0);
            }
        }
        let elapsed = start.elapsed();
        ensure!(stream.download(to.view(ELEMENTS - 1..)?)? == [3.0], "the sum is wrong");
        Ok(elapsed)
    }
}

fn start_under_mpirun() -> Result<()> {
    let mut mpirun = Command::new("mpirun");
    mpirun.args(["--allow-run-as-root", "--host", "localhost:2", "-n", "2"]);
    // Every process is local, so Open MPI needs neither ssh nor the network.
    mpirun.envs([
        ("OMPI_MCA_plm_rsh_agent", ""),
        ("OMPI_MCA_btl", "self,vader"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ]);
    let status = mpirun.arg(env::current_exe()?).args(env::args_os().skip(1)).status();
    let status = status.context("this benchmark needs Open MPI's mpirun")?;
    ensure!(status.success(), "mpirun ended with {status}");
    Ok(())
}

fn main() -> Result<()> {
    if Rank::from_env()?.count() == 1 {
        return start_under_mpirun();
    }
    let devices = [Device::new(Platform::host().executor(0)?)];
    // SAFETY: the host platform checks every call.
    let communicator =
        unsafe { Communicator::from_launcher(&devices, &Default::default()) }?.remove(0);
    let (stream, rank) = (devices[0].create_stream()?, communicator.rank());
    let (from, to) = (stream.upload(&vec![rank as f32 + 1.0; ELEMENTS])?, stream.zeros(ELEMENTS)?);
    // SAFETY: the communicator has loaded it already.
    let mpi = unsafe { Library::new("libmpi.so.40") }?;
    let mut bench = Bench { communicator, stream, from, to, mpi };

    if rank > 0 {
        while let order @ [OURS | BASELINE, _] = bench.agree([STOP, 0])? {
            bench.run(order)?;
        }
        return Ok(());
    }
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("all_reduce");
    group.sampling_mode(SamplingMode::Flat);
    for (name, side) in [("ours", OURS), ("baseline", BASELINE)] {
        let mut run = |count| bench.agree([side, count]).and_then(|order| bench.run(order));
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| run(count).expect("an all-reduce"))
        });
    }
    group.finish();
    criterion.final_summary();
    bench.agree([STOP, 0]).map(drop)
}
