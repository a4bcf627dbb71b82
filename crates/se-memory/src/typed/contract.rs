//! A declaration once it has been loaded, and checking launches against it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use se_platform::{Error, Kernel, LaunchDims, Module, Parameter, RawArguments, Result};

use super::Terms;
use crate::{ArgumentList, Stream};

/// Checks lengths and conditions, and gives the dimensions if the declaration states them.
type Evaluate = fn(&Terms<'_>) -> Result<Option<LaunchDims>>;

/// What stands between some arguments and a launch: the kernels, and their declaration's checks.
#[derive(Clone, Debug)]
pub struct Contract {
    /// Never empty.
    kernels: Arc<[Kernel]>,
    evaluate: Evaluate,
    /// The caller's dimensions, for a declaration that states none.
    dims: Option<LaunchDims>,
}

impl Contract {
    /// The kernel on each device that it was loaded for.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// Checks arguments against the declared lengths and conditions, and gives the dimensions with
    /// which to launch.
    ///
    /// # Errors
    /// `InvalidArgument`, with the parameter or the expression and its value.
    pub fn check(&self, arguments: &RawArguments) -> Result<LaunchDims> {
        self.check_with(self.dims, arguments)
    }

    #[inline]
    fn check_with(&self, dims: Option<LaunchDims>, arguments: &RawArguments) -> Result<LaunchDims> {
        (self.evaluate)(&Terms::new(arguments))
            .and_then(|stated| stated.or(dims).ok_or_else(|| Error::invalid("it has no grid")))
            .map_err(|error| error.context(format_args!("launching `{}`", self.kernels[0].name())))
    }
}

/// A typed kernel with its arguments, from a declaration's `bind`.
///
/// It is proof that launching one of the [contract's](Contract) kernels is sound, with these
/// arguments and the dimensions that [`Contract::check`] gives for them.
#[derive(Debug)]
#[must_use = "it does nothing until it is added to a program"]
pub struct Call<List> {
    contract: Contract,
    arguments: List,
}

impl<List> Call<List> {
    /// The contract, which has not been checked yet, and the arguments.
    pub fn into_parts(self) -> (Contract, List) {
        (self.contract, self.arguments)
    }
}

/// What a declared struct holds. `Declaration` keeps one struct from holding another's kernels.
pub struct Loaded<Declaration>(Contract, PhantomData<fn(Declaration) -> Declaration>);

impl<Declaration> Loaded<Declaration> {
    /// # Safety
    /// The kernels keep to `Declaration`, which `parameters` and `evaluate` describe.
    ///
    /// # Errors
    /// Those of [`Module::declared_kernel`], and `InvalidArgument` if there is no module.
    pub unsafe fn new(
        modules: &[Module],
        name: &str,
        parameters: &[Option<Parameter>],
        evaluate: Evaluate,
    ) -> Result<Self> {
        let parameters: Vec<_> = parameters.iter().flatten().copied().collect();
        let kernels = modules.iter().map(|module| module.declared_kernel(name, &parameters));
        let kernels: Arc<[_]> = kernels.collect::<Result<_>>()?;
        if kernels.is_empty() {
            return Err(Error::invalid(format_args!("loading `{name}`: there is no module")));
        }
        Ok(Self(Contract { kernels, evaluate, dims: None }, PhantomData))
    }

    /// # Safety
    /// The arguments have the declared types, and whatever the declaration leaves to the caller holds.
    ///
    /// # Errors
    /// Those of [`Contract::check`] and [`Stream::launch`].
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        dims: Option<LaunchDims>,
        arguments: &mut ArgumentList<'_>,
    ) -> Result<()> {
        let (kernels, executor) = (self.0.kernels(), stream.device().executor());
        let dims = self.0.check_with(dims, arguments.as_raw())?;
        let is_here =
            |kernel: &&Kernel| kernel.module().is_some_and(|it| it.executor() == executor);
        // The stream refuses another device's kernel.
        let kernel = kernels[1..].iter().find(is_here).unwrap_or(&kernels[0]);
        // SAFETY: the loader vouched for the kernel under this contract, which holds.
        unsafe { stream.launch_list(kernel, dims, arguments) }
    }

    /// # Safety
    /// As [`Self::launch`], each time that the call is launched.
    pub unsafe fn bind<List>(&self, dims: Option<LaunchDims>, arguments: List) -> Call<List> {
        Call { contract: Contract { dims, ..self.0.clone() }, arguments }
    }
}

impl<Declaration> Clone for Loaded<Declaration> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<Declaration> fmt::Debug for Loaded<Declaration> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.kernels.fmt(f)
    }
}
