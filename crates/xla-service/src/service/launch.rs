//! Checking a launch, and starting its replicas.

use std::sync::Arc;
use std::time::Instant;

use se_base::sync::{Mutex, thread};
use se_memory::{Device, PooledStream};
use smallvec::SmallVec;
use xla_literal::Shape;

use super::{ExecuteOptions, Hosted, Service};
use crate::data::{Data, FutureValue, Issuer};
use crate::execution::{Argument, Issue, ReplicaRun};
use crate::{
    AsyncExecution, CancellationToken, Code, Error, Executable, GlobalDataHandle, Parameter,
    Passing, Result,
};

type PerReplica<T> = SmallVec<[T; 1]>;

/// An argument that the execution now holds, with an issuer for each replica if it is updated.
type Claim = (Arc<Data>, PerReplica<Issuer>);

impl Service {
    pub(super) fn launch(
        &self,
        executable: Arc<dyn Executable>,
        arguments: &[GlobalDataHandle],
        mut options: ExecuteOptions,
    ) -> Result<AsyncExecution> {
        let _span = tracing::info_span!("launch", executable = executable.name()).entered();
        let launched = Instant::now();
        let (streams, mut claims) = match self.admit(&*executable, arguments, &options) {
            Ok(admitted) => admitted,
            Err(error) => {
                let error = error.context(format_args!("launching `{}`", executable.name()));
                return Err(options.refuse(error));
            }
        };

        let (result, issuers) = unissued(executable.signature().result(), &streams);
        let (result, cancellation) = (self.data.insert(result), CancellationToken::new());
        let mut runs = PerReplica::new();
        for (replica, (stream, result)) in streams.iter().zip(issuers).enumerate() {
            let mut extensions = options.take_extensions(replica);
            self.backend.transfer_manager().prepare_execution(
                stream.device(),
                executable.signature(),
                &mut extensions,
            );
            let argument = |(data, updates): &mut Claim| Argument {
                future: data.replicas[replica].1.clone(),
                updated: (!updates.is_empty()).then(|| updates.remove(0)),
            };
            runs.push(ReplicaRun {
                executable: executable.clone(),
                stream: (**stream).clone(),
                replica,
                replica_count: streams.len(),
                arguments: claims.iter_mut().map(argument).collect(),
                result,
                extensions,
                cancellation: cancellation.clone(),
                run_ahead: options.run_ahead,
                launched,
                issue: Issue::pending(),
            });
        }
        drop(claims);

        let replicas = streams
            .into_iter()
            .zip(&runs)
            .map(|(stream, run)| (stream, run.issue.clone()))
            .collect();
        if executable.waits_on_host() || runs.iter().any(ReplicaRun::has_unissued_argument) {
            self.start_hosted(runs, &options.devices, &cancellation);
        } else {
            runs.into_iter().for_each(|run| run.run(false));
        }
        Ok(AsyncExecution::launched(replicas, result, cancellation))
    }

    /// Everything that can refuse a launch. A refusal leaves every handle as it was.
    fn admit(
        &self,
        executable: &dyn Executable,
        arguments: &[GlobalDataHandle],
        options: &ExecuteOptions,
    ) -> Result<(PerReplica<PooledStream>, SmallVec<[Claim; 4]>)> {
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
        if arguments.len() != parameters.len() {
            let plural = if parameters.len() == 1 { "" } else { "s" };
            return Err(Error::invalid(format_args!(
                "it takes {} argument{plural}, not {}",
                parameters.len(),
                arguments.len()
            )));
        }
        let streams = options.devices.iter().map(|&number| self.backend.borrow_stream(number));
        let streams = streams.collect::<Result<PerReplica<_>>>()?;

        let mut claims = SmallVec::<[Claim; 4]>::new();
        for (index, (&handle, parameter)) in arguments.iter().zip(parameters).enumerate() {
            let written_twice =
                parameter.passing != Passing::Shared
                    && arguments.iter().zip(parameters).take(index).any(|(other, earlier)| {
                        *other == handle && earlier.passing != Passing::Shared
                    });
            let data = self
                .check_argument(handle, parameter, &streams, written_twice)
                .map_err(|error| error.context(format_args!("argument {index}")))?;
            claims.push((data, PerReplica::new()));
        }
        self.claim_written(arguments, parameters, &streams, &mut claims)?;
        Ok((streams, claims))
    }

    fn check_argument(
        &self,
        handle: GlobalDataHandle,
        parameter: &Parameter,
        streams: &[PooledStream],
        written_twice: bool,
    ) -> Result<Arc<Data>> {
        let data = self.data.get(handle)?;
        if written_twice {
            return Err(Error::invalid(format_args!("{handle} is updated or donated twice")));
        }
        if data.shape != parameter.shape {
            return Err(Error::invalid(format_args!(
                "{handle} is {}, but the parameter is {}",
                data.shape, parameter.shape
            )));
        }
        if parameter.passing != Passing::Shared && data.replicas.len() > streams.len() {
            let (has, run) = (data.replicas.len(), streams.len());
            return Err(Error::invalid(format_args!(
                "{handle} has {has} replicas to update or donate, but only {run} run"
            )));
        }
        for (replica, stream) in streams.iter().enumerate() {
            let holder =
                data.replica(handle, replica)?.0.as_ref().filter(|_| data.shape.leaves().len() > 0);
            if let Some(holder) = holder.filter(|&holder| holder != stream.device()) {
                let runs_on = stream.device();
                return Err(Error::invalid(format_args!(
                    "{handle} is on {holder}, but replica {replica} runs on {runs_on}"
                )));
            }
        }
        Ok(data)
    }

    /// Frees donated handles, and points those passed in place at their future values: all or none.
    fn claim_written(
        &self,
        arguments: &[GlobalDataHandle],
        parameters: &[Parameter],
        streams: &[PooledStream],
        claims: &mut [Claim],
    ) -> Result<()> {
        let written =
            || (0..arguments.len()).filter(|&index| parameters[index].passing != Passing::Shared);
        let mut changes = SmallVec::new();
        for index in written() {
            let next = (parameters[index].passing == Passing::InPlace)
                .then(|| unissued(&parameters[index].shape, streams));
            let (next, issuers) = next.unzip();
            claims[index].1 = issuers.unwrap_or_default();
            changes.push((arguments[index], next));
        }
        if !changes.is_empty() {
            // At once, or two launches that update two handles could each get the other's future value.
            for (index, previous) in written().zip(self.data.replace_all(changes)?) {
                claims[index].0 = previous;
            }
        }
        Ok(())
    }

    fn start_hosted(
        &self,
        runs: PerReplica<ReplicaRun>,
        devices: &[usize],
        cancellation: &CancellationToken,
    ) {
        for (run, &device) in runs.into_iter().zip(devices) {
            let (number, table) = (self.hosted_numbering.issue(), self.hosted.clone());
            table.insert(
                number,
                Hosted { device, cancellation: cancellation.clone(), issue: run.issue.clone() },
            );
            // Shared, so that the run is still ours to fail if the thread cannot start.
            let handed_over = Arc::new(Mutex::new(Some(run)));
            let run = handed_over.clone();
            let thread = thread::Builder::new().name("xla-execution".into()).spawn(move || {
                let run = run.lock().take();
                run.into_iter().for_each(|run| run.run(true));
                table.remove(&number);
            });
            if let Err(cause) = thread {
                self.hosted.remove(&number);
                let error = Error::new(
                    Code::ResourceExhausted,
                    format!("cannot start an execution's thread: {cause}"),
                );
                let run = handed_over.lock().take();
                run.into_iter().for_each(|run| run.fail(error.clone()));
            }
        }
    }
}

fn unissued(shape: &Shape, streams: &[PooledStream]) -> (Data, PerReplica<Issuer>) {
    let replica = |device: &Device| {
        let (future, issuer) = FutureValue::unissued();
        ((Some(device.clone()), future), issuer)
    };
    let (replicas, issuers) = streams.iter().map(|stream| replica(stream.device())).unzip();
    (Data { shape: shape.clone(), replicas }, issuers)
}
