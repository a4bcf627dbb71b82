//! A queued launch of a PTX kernel.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use ptx_vm::{Fault, FaultKind, Launch};
use se_base::unwind;

use super::PtxFunction;
use super::memory::{Region, Regions};
use crate::arguments::{Argument, set_length};
use crate::{Access, Code, DeviceAddress, Error, LaunchDims, RawArguments, Result};

/// What an output holds before the kernel writes it. It hides an earlier owner's data, and unlike
/// zero it shows a kernel that reads its output or leaves a part out: it is a NaN in every float.
const UNWRITTEN: u8 = 0xff;

static CORES: LazyLock<NonZeroUsize> =
    LazyLock::new(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN));

/// A fault this close to an argument is described by it.
const NEAR_BYTES: u64 = 1 << 16;

#[derive(Clone)]
pub(in crate::host) struct PtxLaunch {
    function: PtxFunction,
    dims: LaunchDims,
    packed: Vec<u8>,
    /// The kernel's parameters, and then its indirect memory.
    arguments: Vec<Argument>,
    regions: Regions,
}

fn region_of(argument: &Argument) -> Option<Region> {
    let (start, bytes) = (DeviceAddress::new(argument.word), argument.bytes);
    let access = argument.access.filter(|_| bytes > 0)?;
    Some(Region { start, bytes, is_writable: access != Access::Read })
}

fn regions_of(function: &PtxFunction, arguments: &[Argument]) -> Regions {
    let variables = function.variables.regions.iter().copied();
    Regions::new(arguments.iter().filter_map(region_of).chain(variables))
}

impl PtxLaunch {
    /// The arguments match the kernel's parameters in number and size.
    pub(in crate::host) fn new(
        function: &PtxFunction,
        dims: LaunchDims,
        given: &RawArguments,
    ) -> Result<Self> {
        function.check(&dims)?;
        let mut packed = vec![0; function.code.param_bytes()];
        for (parameter, argument) in function.code.params().iter().zip(&given.items) {
            packed[parameter.offset()..][..parameter.size()]
                .copy_from_slice(argument.parameter(&given.spilled));
        }
        let arguments = [&given.items[..], &given.indirect[..]].concat();
        let regions = regions_of(function, &arguments);
        Ok(Self { function: function.clone(), dims, packed, arguments, regions })
    }

    pub(in crate::host) fn set_length(&mut self, start: DeviceAddress, bytes: usize) {
        if set_length(&mut self.arguments, start, bytes) {
            self.regions = regions_of(&self.function, &self.arguments);
        }
    }

    /// # Safety
    /// The memory of the arguments is lent as each one's access says.
    pub(in crate::host) unsafe fn run(&self) -> Result<()> {
        let outputs = self.arguments.iter().filter(|it| it.access == Some(Access::Overwrite));
        for output in outputs.filter_map(region_of) {
            // SAFETY: the memory is lent for writing.
            unsafe { output.start.as_ptr().write_bytes(UNWRITTEN, output.bytes) };
        }
        let PtxFunction { code, variables, .. } = &self.function;
        let launch = Launch::new(self.dims.grid, self.dims.block)
            .dynamic_shared_bytes(self.dims.shared_bytes as usize)
            .params(&self.packed)
            .variable_addresses(&variables.addresses)
            .instruction_budget(u64::MAX)
            .host_threads(*CORES);
        // SAFETY: the caller lends the arguments, and `function` keeps the variables alive.
        let mut memory = unsafe { self.regions.lend() };
        // A `printf` panics if standard output is closed.
        unwind::catch(format_args!("kernel `{}`", code.name()), || code.run(&launch, &mut memory))?
            .map(drop)
            .map_err(|fault| self.explain(&fault))
    }

    #[cold]
    fn explain(&self, fault: &Fault) -> Error {
        let address = fault.address().filter(|_| fault.kind() == FaultKind::IllegalAddress);
        match address.and_then(|address| self.place_of(address)) {
            Some(place) => Error::new(Code::Internal, format_args!("{fault} ({place})")),
            None => Error::new(Code::Internal, fault),
        }
    }

    /// Describes an address by the nearest argument.
    fn place_of(&self, address: u64) -> Option<String> {
        let distance = |region: &Region| {
            let before = region.start.get().saturating_sub(address);
            before.max(address.saturating_sub(region.end().get() - 1))
        };
        let regions = self.arguments.iter().enumerate();
        let (index, region) = regions
            .filter_map(|(index, argument)| Some((index, region_of(argument)?)))
            .min_by_key(|(_, region)| distance(region))
            .filter(|(_, region)| distance(region) < NEAR_BYTES)?;
        let argument = match index.checked_sub(self.function.code.params().len()) {
            Some(index) => format!("indirect argument {index}"),
            None => format!("argument {index}"),
        };
        let offset = address.wrapping_sub(region.start.get()).cast_signed();
        let access = if region.is_writable { "" } else { " and is read-only" };
        Some(format!("byte {offset} of {argument}, which has {} bytes{access}", region.bytes))
    }
}
