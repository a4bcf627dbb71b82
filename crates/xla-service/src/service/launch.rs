//! Checking a launch, and starting its replicas.

use std::sync::Arc;
use std::time::Instant;

use se_base::sync::Mutex;
use se_memory::Device;
use smallvec::SmallVec;
use xla_literal::Shape;

use super::{ExecuteOptions, Running, Service};
use crate::data::{Data, FutureValue, Issuer, Origin};
use crate::execution::{Argument, Peers, Replica, ReplicaRun, ReplicaStatus, Update};
use crate::{
    AsyncExecution, CancellationToken, Code, Error, Executable, GlobalDataHandle, Parameter,
    Passing, Result,
};

type PerReplica<T> = SmallVec<[T; 1]>;

/// A launch that can no longer be refused.
struct Admitted<'a> {
    devices: PerReplica<&'a Device>,
    /// What each argument's handle named.
    arguments: SmallVec<[Arc<Data>; 4]>,
    updates: PerReplica<Vec<Update>>,
}

impl Service {
    pub(super) fn launch(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        mut options: ExecuteOptions,
    ) -> Result<AsyncExecution> {
        let _span = tracing::info_span!("launch", executable = executable.name()).entered();
        let (launched, origin) = (Instant::now(), Origin::on(self.backend.devices().first()));
        let Admitted { devices, arguments, updates } =
            match self.admit(&*executable, arguments, &options, &origin) {
                Ok(admitted) => admitted,
                Err(error) => return Err(options.refuse_launch(&*executable, error)),
            };
        let is_unissued = |data: &&Arc<Data>| data.replicas.iter().any(|(_, it)| !it.is_issued());
        let inputs = arguments.iter().filter(is_unissued).filter_map(|data| data.origin.as_ref());
        let inputs = Vec::from_iter(inputs.map(Arc::downgrade));
        let waits_on_host = executable.waits_on_host();
        let has_waiting_peers = devices.len() > 1 && (waits_on_host || !inputs.is_empty());
        origin.set_inputs(inputs);

        let (result, issuers) = unissued(executable.signature().result(), &devices, &origin);
        let (result, cancellation) = (self.data.insert(result), CancellationToken::new());
        let peers = (devices.len() > 1).then(|| {
            Arc::new(Peers::new(devices.iter().copied().cloned().collect(), self.scheduler.clone()))
        });
        let mut runs = PerReplica::new();
        for (index, (result, updates)) in issuers.into_iter().zip(updates).enumerate() {
            let (device, mut extensions) = (devices[index].clone(), options.take_extensions(index));
            let manager = self.backend.transfer_manager();
            manager.prepare_execution(&device, executable.signature(), &mut extensions);
            let argument = |data: &Arc<Data>| Argument {
                value: data.replicas[index].1.clone(),
                origin: data.origin.clone().filter(|origin| !origin.is_reported()),
            };
            runs.push(ReplicaRun {
                executable: executable.clone(),
                replica: Replica {
                    index,
                    count: devices.len(),
                    device,
                    peers: peers.clone(),
                    cancellation: cancellation.clone(),
                    extensions,
                    run_ahead: options.run_ahead,
                    iterations: Mutex::default(),
                    early_start: Mutex::default(),
                },
                device: options.devices[index],
                arguments: arguments.iter().map(argument).collect(),
                updates,
                result,
                origin: origin.clone(),
                scheduler: self.scheduler.clone(),
                launched,
                status: ReplicaStatus::new(None),
                has_waiting_peers,
            });
        }
        drop(arguments);

        let replicas = runs.iter().map(|run| run.status.clone()).collect();
        self.start(runs, !waits_on_host || devices.len() == 1);
        Ok(AsyncExecution::launched(replicas, result, cancellation, origin))
    }

    /// Everything that can refuse a launch. A refusal leaves every handle as it was.
    fn admit(
        &self,
        executable: &dyn Executable,
        handles: &[GlobalDataHandle],
        options: &ExecuteOptions,
        origin: &Arc<Origin>,
    ) -> Result<Admitted<'_>> {
        self.backend.check_process()?;
        self.free_abandoned();
        let (parameters, replicas) = (executable.signature().parameters(), options.devices.len());
        if replicas == 0 {
            return Err(Error::invalid("an execution needs at least 1 device"));
        }
        if let Some((replica, _)) =
            options.extensions.iter().find(|(replica, _)| *replica >= replicas)
        {
            let message = format!(
                "there is an extension for replica {replica}, but the replicas are 0..{replicas}"
            );
            return Err(Error::new(Code::FailedPrecondition, message));
        }
        if handles.len() != parameters.len() {
            let plural = if parameters.len() == 1 { "" } else { "s" };
            return Err(Error::invalid(format_args!(
                "it takes {} argument{plural}, not {}",
                parameters.len(),
                handles.len()
            )));
        }
        let devices = options.devices.iter().map(|&number| self.backend.device(number));
        let devices = devices.collect::<Result<PerReplica<_>>>()?;

        let written = || (0..handles.len()).filter(|&at| parameters[at].passing != Passing::Shared);
        let mut arguments = SmallVec::<[_; 4]>::new();
        let mut by_handle: SmallVec<[_; 4]> = written().map(|at| (handles[at].get(), at)).collect();
        by_handle.sort_unstable();
        let repeats = by_handle.windows(2).filter(|pair| pair[0].0 == pair[1].0);
        let first_repeat = repeats.map(|pair| pair[1].1).min();
        for (index, (&handle, parameter)) in handles.iter().zip(parameters).enumerate() {
            let written_twice = first_repeat == Some(index);
            let data = self.check_argument(handle, parameter, &devices, written_twice);
            arguments.push(data.map_err(|error| error.context(format_args!("argument {index}")))?);
        }

        let mut updates: PerReplica<_> = devices.iter().map(|_| Vec::new()).collect();
        let mut next_value = |index: usize| {
            let shape = &parameters[index].shape;
            let (data, issuers) = unissued(shape, &devices, origin);
            for (updates, issuer) in updates.iter_mut().zip(issuers) {
                updates.push(Update { index, shape: shape.clone(), issuer });
            }
            data
        };
        let is_kept = |index: usize| parameters[index].passing == Passing::InPlace;
        let changes: SmallVec<[_; 4]> =
            written().map(|at| (handles[at], is_kept(at).then(|| next_value(at)))).collect();
        if !changes.is_empty() {
            // At once, or two launches that update two handles could each get the other's future value.
            for (index, previous) in written().zip(self.data.replace_all(changes)?) {
                arguments[index] = previous;
            }
        }
        Ok(Admitted { devices, arguments, updates })
    }

    fn check_argument(
        &self,
        handle: GlobalDataHandle,
        parameter: &Parameter,
        devices: &[&Device],
        written_twice: bool,
    ) -> Result<Arc<Data>> {
        let data = self.data.get(handle)?;
        if written_twice {
            return Err(Error::invalid(format_args!("{handle} is updated or donated twice")));
        }
        let wanted = &parameter.shape;
        let refuse = |shape: &Shape, error: Error| {
            error.context(format_args!("{handle} is {shape}, but the parameter is {wanted}"))
        };
        if data.shape.is_static() {
            wanted.check_admits(&data.shape).map_err(|error| refuse(&data.shape, error))?;
        } else {
            wanted.covering(&data.shape).map_err(|error| refuse(&data.shape, error))?;
            // Sizes that are not known yet are checked when the replica starts.
            for shape in data.replicas.iter().take(devices.len()).filter_map(|(_, it)| it.shape()) {
                wanted.check_admits(&shape).map_err(|error| refuse(&shape, error))?;
            }
        }
        if parameter.passing != Passing::Shared && data.replicas.len() > devices.len() {
            let (has, run) = (data.replicas.len(), devices.len());
            return Err(Error::invalid(format_args!(
                "{handle} has {has} replicas to update or donate, but only {run} run"
            )));
        }
        for (replica, &device) in devices.iter().enumerate() {
            let holder =
                data.replica(handle, replica)?.0.as_ref().filter(|_| data.shape.leaves().len() > 0);
            if let Some(holder) = holder.filter(|&holder| holder != device) {
                return Err(Error::invalid(format_args!(
                    "{handle} is on {holder}, but replica {replica} runs on {device}"
                )));
            }
        }
        Ok(data)
    }

    /// Replicas that may meet in a collective do not start here, since queueing one can block. `AsyncRunContext`
    /// relies on that.
    fn start(&self, runs: PerReplica<ReplicaRun>, starts_here: bool) {
        // All are listed before any starts, so that a reset finds them together.
        let list = |run: &ReplicaRun| {
            let running = Running {
                device: run.device,
                cancellation: run.replica.cancellation.clone(),
                origin: run.origin.clone(),
                status: run.status.clone(),
            };
            let number = self.running_numbering.issue();
            self.running.insert(number, running);
            number
        };
        let numbers: PerReplica<_> = runs.iter().map(list).collect();
        for (run, number) in runs.into_iter().zip(numbers) {
            let (table, cancellation) = (self.running.clone(), run.replica.cancellation.clone());
            let task = async move {
                run.run().await;
                table.remove(&number);
            };
            if starts_here {
                self.scheduler.workers.spawn_here(Some(cancellation), task);
            } else {
                self.scheduler.workers.spawn(Some(cancellation), task);
            }
        }
    }
}

fn unissued(
    shape: &Shape,
    devices: &[&Device],
    origin: &Arc<Origin>,
) -> (Data, PerReplica<Issuer>) {
    let replica = |&device: &&Device| {
        let (value, issuer) = FutureValue::unissued();
        ((Some(device.clone()), value), issuer)
    };
    let (replicas, issuers) = devices.iter().map(replica).unzip();
    (Data { shape: shape.clone(), replicas, origin: Some(origin.clone()) }, issuers)
}
