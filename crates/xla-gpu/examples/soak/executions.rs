//! Chains of executions, some waited for, some detached and some cancelled.

use std::sync::Arc;

use anyhow::{Result, ensure};
use xla_literal::{Literal, Shape};
use xla_service::{Code, DeviceValue, Executable, ExecuteOptions, RunContext, Service, Signature};

use crate::Tally;

const CHAIN: u64 = 4;

/// Gives a copy of its argument, or waits to be cancelled.
struct Relay {
    signature: Signature,
    hangs: bool,
}

impl Relay {
    fn new(hangs: bool) -> Arc<Self> {
        let signature =
            Signature::new().parameter(Shape::scalar::<u64>()).returning(Shape::scalar::<u64>());
        Arc::new(Self { signature, hangs })
    }
}

impl Executable for Relay {
    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn run(
        &self,
        context: &RunContext<'_>,
        arguments: &mut [DeviceValue],
    ) -> xla_service::Result<DeviceValue> {
        let copy = arguments[0].copy_to(context.stream())?;
        if self.hangs { context.block_on(std::future::pending()) } else { Ok(copy) }
    }

    fn waits_on_host(&self) -> bool {
        self.hangs
    }
}

pub fn run(service: &Service, count: u64) -> Result<Tally> {
    let (relay, hang, mut tally) = (Relay::new(false), Relay::new(true), Tally::default());
    for number in 0..count.div_ceil(CHAIN) {
        let mut value = service.transfer_to_device(&Literal::scalar(number), 0)?;
        for link in 1..=CHAIN {
            let execution =
                service.execute_async(relay.clone(), &[value], ExecuteOptions::new())?;
            service.unregister(value)?;
            value = if link < CHAIN {
                service.detach_keeping_result(execution)?
            } else {
                service.wait(execution)?.result
            };
        }
        tally.done += CHAIN;

        if number % 64 == 0 {
            // The second execution waits for the first one's result, and must share its fate.
            let first = service.execute_async(hang.clone(), &[value], ExecuteOptions::new())?;
            let second = service.execute_async(
                relay.clone(),
                &[service.result_of(first)?],
                ExecuteOptions::new(),
            )?;
            service.cancel(first)?;
            for execution in [second, first] {
                let outcome = service.wait(execution);
                ensure!(
                    outcome.as_ref().is_err_and(|error| error.code() == Code::Cancelled),
                    "{outcome:?}"
                );
            }
            tally.cancelled += 1;
        }

        let arrived = service.transfer_from_device(value, 0)?.to_scalar::<u64>()?;
        ensure!(arrived == number, "a chain turned {number} into {arrived}");
        service.unregister(value)?;
    }
    Ok(tally)
}
