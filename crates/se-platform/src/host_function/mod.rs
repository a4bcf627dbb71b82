//! Rust functions as kernels.

mod parameter;

use se_base::unwind;

pub use self::parameter::HostParameter;
use self::parameter::sealed::Kind;
use crate::arguments::Argument;
use crate::{Access, DeviceAddress, Error, Result};

type Call = dyn Fn(&[Argument], &[u64]) -> Result<()> + Send + Sync;

pub(crate) struct HostBody {
    name: String,
    pub(crate) parameters: &'static [Kind],
    call: Box<Call>,
}

impl HostBody {
    pub(crate) fn new<Signature, F: HostFunction<Signature>>(name: String, function: F) -> Self {
        // SAFETY: only `run` calls this, under the same contract as `call`.
        let call =
            move |items: &[Argument], spilled: &[u64]| unsafe { function.call(items, spilled) };
        Self { name, parameters: F::PARAMETERS, call: Box::new(call) }
    }

    pub(crate) fn check(&self, items: &[Argument]) -> Result<()> {
        for (index, (parameter, argument)) in self.parameters.iter().zip(items).enumerate() {
            if let Some(mismatch) = parameter.mismatch(argument) {
                return Err(Error::invalid(format_args!("argument {index} {mismatch}")));
            }
        }
        Ok(())
    }

    /// # Safety
    /// The items passed [`Self::check`], and their memory is lent as each one's access says.
    pub(crate) unsafe fn run(&self, items: &[Argument], spilled: &[u64]) -> Result<()> {
        for output in items
            .iter()
            .filter(|argument| argument.access == Some(Access::Overwrite) && argument.bytes > 0)
        {
            // SAFETY: the memory is lent for writing.
            unsafe { DeviceAddress::new(output.word).as_ptr().write_bytes(0, output.bytes) };
        }
        let culprit = format_args!("kernel `{}`", self.name);
        unwind::catch(culprit, || (self.call)(items, spilled))?
            .map_err(|error| error.context(culprit))
    }
}

/// What a host kernel can return: `()`, or a [`Result`] whose error fails the stream.
pub trait HostReturn: sealed::Return {}

impl<T: sealed::Return> HostReturn for T {}

/// A function of up to 12 [`HostParameter`]s that returns a [`HostReturn`].
#[diagnostic::on_unimplemented(
    note = "a host kernel takes numbers, `Value<T>`, `&[T]` and `&mut [T]`, each with its type written out"
)]
pub trait HostFunction<Signature>: sealed::Function<Signature> {}

impl<Signature, F: sealed::Function<Signature>> HostFunction<Signature> for F {}

mod sealed {
    use super::{Argument, Kind, Result};

    pub trait Return {
        fn into_result(self) -> Result<()>;
    }

    impl Return for () {
        fn into_result(self) -> Result<()> {
            Ok(())
        }
    }

    impl Return for Result<()> {
        fn into_result(self) -> Result<()> {
            self
        }
    }

    pub trait Function<Signature>: Send + Sync + 'static {
        const PARAMETERS: &'static [Kind];

        /// # Safety
        /// The items match `PARAMETERS`, and their memory is lent for the call.
        unsafe fn call(&self, items: &[Argument], spilled: &[u64]) -> Result<()>;
    }
}

macro_rules! host_function {
    ($($P:ident $index:tt)*) => {
        // The first bound infers the parameters; the second keeps their borrows within the call.
        impl<F, R: HostReturn, $($P: HostParameter),*> sealed::Function<fn($($P),*) -> R> for F
        where
            F: Send + Sync + 'static,
            for<'f> &'f F: Fn($($P),*) -> R + Fn($($P::Borrowed<'_>),*) -> R,
        {
            const PARAMETERS: &'static [Kind] = &[$($P::KIND),*];

            #[allow(non_snake_case, unused, clippy::too_many_arguments, clippy::unused_unit)]
            unsafe fn call(&self, items: &[Argument], spilled: &[u64]) -> Result<()> {
                // Picks one of the two bounds, which the compiler cannot do by itself.
                fn apply<R, $($P),*>(function: impl Fn($($P),*) -> R, $($P: $P),*) -> R {
                    function($($P),*)
                }
                // SAFETY: the caller's contract.
                let ($($P,)*) = unsafe { ($($P::fetch(&items[$index], spilled),)*) };
                apply(self, $($P),*).into_result()
            }
        }
    };
}

host_function!();
host_function!(A 0);
host_function!(A 0 B 1);
host_function!(A 0 B 1 C 2);
host_function!(A 0 B 1 C 2 D 3);
host_function!(A 0 B 1 C 2 D 3 E 4);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7 J 8);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7 J 8 K 9);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7 J 8 K 9 L 10);
host_function!(A 0 B 1 C 2 D 3 E 4 G 5 H 6 I 7 J 8 K 9 L 10 M 11);
