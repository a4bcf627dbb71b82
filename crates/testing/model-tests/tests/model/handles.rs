//! Data handles that are freed, donated, updated and taken apart at once.

use std::sync::Arc;

use se_memory::{HostKernel, LaunchDims};
use xla_literal::{Literal, Shape};
use xla_service::{
    Code, DeviceValue, Executable, ExecuteOptions, GlobalDataHandle, Passing, Service, Signature,
};

use crate::explore::explore;
use crate::support::{device, hosted, number, race, scalar, service, straight, value};

fn put(service: &Service, number: i32) -> GlobalDataHandle {
    service.transfer_to_device(&Literal::scalar(number), 0).unwrap()
}

fn get(service: &Service, handle: GlobalDataHandle) -> Result<i32, Code> {
    let literal = service.transfer_from_device(handle, 0);
    literal.map(|literal| number(&literal)).map_err(|error| error.code())
}

/// Adds 1 to each argument.
fn increment(passing: &[Passing]) -> Arc<dyn Executable> {
    let add = |signature: Signature, &passing| signature.parameter_passed(scalar(), passing);
    straight(passing.iter().fold(Signature::new(), add), |context, arguments| {
        let kernel = HostKernel::new("increment", |x: &mut [i32]| x[0] += 1);
        for argument in arguments {
            context.stream().launch_host(
                &kernel,
                LaunchDims::single(),
                argument.leaf_mut::<i32>(0)?,
            )?;
        }
        Ok(DeviceValue::unit())
    })
}

fn run(service: &Service, passing: &[Passing], arguments: &[GlobalDataHandle]) -> Result<(), Code> {
    let finished = service.execute(increment(passing), arguments, ExecuteOptions::new());
    finished.and_then(|finished| service.unregister(finished.result)).map_err(|error| error.code())
}

#[test]
fn a_handle_is_either_donated_or_unregistered() {
    explore(|| {
        let service = service(&device());
        let x = put(&service, 1);
        let (freed, donated) =
            race(|| service.unregister(x), || run(&service, &[Passing::Donated], &[x]));
        assert_ne!(freed.is_ok(), donated.is_ok());
        assert!(service.allocation_tracker().is_empty());
    });
}

#[test]
fn a_refused_launch_brings_no_freed_handle_back() {
    explore(|| {
        let service = service(&device());
        let (x, y) = (put(&service, 1), put(&service, 2));
        race(
            || [y, x].map(|handle| service.unregister(handle).unwrap()),
            || run(&service, &[Passing::InPlace; 2], &[x, y]).is_ok(),
        );
        assert!(service.allocation_tracker().is_empty());
    });
}

#[test]
fn a_refused_launch_never_shows_in_its_other_arguments() {
    explore(|| {
        let service = service(&device());
        let (x, y) = (put(&service, 1), put(&service, 2));
        let (seen, launched) = race(
            || service.unregister(y).map(|()| get(&service, x)),
            || run(&service, &[Passing::InPlace, Passing::Donated], &[x, y]),
        );
        assert_ne!(seen.is_ok(), launched.is_ok());
        assert!(seen.ok().is_none_or(|seen| seen == Ok(1)));
    });
}

#[test]
fn two_launches_update_two_handles_in_opposite_orders() {
    explore(|| {
        let service = service(&device());
        let (x, y) = (put(&service, 10), put(&service, 20));
        let update = |arguments| run(&service, &[Passing::InPlace; 2], arguments).unwrap();
        let (forwards, backwards) = ([x, y], [y, x]);
        race(|| update(&forwards), || update(&backwards));
        assert_eq!((get(&service, x), get(&service, y)), (Ok(12), Ok(22)));
    });
}

#[test]
fn a_value_read_during_its_donation_is_unchanged() {
    explore(|| {
        let service = service(&device());
        let x = put(&service, 1);
        let (seen, donated) =
            race(|| get(&service, x), || run(&service, &[Passing::Donated], &[x]));
        assert!(matches!((seen, donated), (Ok(1) | Err(Code::InvalidArgument), Ok(()))));
    });
}

#[test]
fn a_result_is_deconstructed_and_freed_while_it_is_issued() {
    explore(|| {
        let service = service(&device());
        let pair = Signature::new().returning(Shape::tuple([scalar(), scalar()]).unwrap());
        let give_pair = hosted(pair, |context, _| {
            DeviceValue::tuple(&[1, 2].map(|number| value(context.stream(), number)))
        });
        let execution = service.execute_async(give_pair, &[], ExecuteOptions::new()).unwrap();
        let tuple = service.detach_keeping_result(execution).unwrap();
        let take_apart = || service.deconstruct_tuple(tuple).unwrap();
        let (first, second) = race(take_apart, take_apart);
        service.unregister(tuple).unwrap();
        assert_eq!((get(&service, first[0]), get(&service, second[1])), (Ok(1), Ok(2)));
    });
}
