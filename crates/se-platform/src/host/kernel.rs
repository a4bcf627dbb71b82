//! Rust functions as kernels.

use std::ops::Deref;

use se_base::unwind;

use super::parameter::HostParameter;
use super::parameter::sealed::Kind;
use crate::arguments::Slot;
use crate::kernel::Body;
use crate::{Access, DeviceAddress, Error, Kernel, Result};

/// A Rust function that host streams can launch. It dereferences to a [`Kernel`].
///
/// The function is called once for each launch, whatever the grid, with its memory as whole slices.
/// Its parameter types are its signature. If it panics or returns an error, its stream fails.
///
/// ```
/// let axpy = se_platform::HostKernel::new("axpy", |a: f32, x: &[f32], y: &mut [f32]| {
///     y.iter_mut().zip(x).for_each(|(y, x)| *y += a * x);
/// });
/// assert_eq!(axpy.name(), "axpy");
/// ```
#[derive(Clone, Debug)]
pub struct HostKernel(Kernel);

impl HostKernel {
    /// Makes a kernel that runs on any host device.
    pub fn new<Signature, F: HostFunction<Signature>>(
        name: impl Into<String>,
        function: F,
    ) -> Self {
        // SAFETY: only `HostBody::run` calls this, under the same contract as `call`.
        let call = Box::new(move |slots: &[Slot], spilled: &[u64]| unsafe {
            function.call(slots, spilled)
        });
        Self(Kernel::new(name.into(), Body::Host(HostBody { parameters: F::PARAMETERS, call })))
    }
}

impl Deref for HostKernel {
    type Target = Kernel;

    fn deref(&self) -> &Kernel {
        &self.0
    }
}

impl From<HostKernel> for Kernel {
    fn from(kernel: HostKernel) -> Self {
        kernel.0
    }
}

type Call = dyn Fn(&[Slot], &[u64]) -> Result<()> + Send + Sync;

pub(crate) struct HostBody {
    pub(crate) parameters: &'static [Kind],
    call: Box<Call>,
}

impl HostBody {
    #[inline]
    pub(crate) fn check(&self, slots: &[Slot]) -> Result<()> {
        for (index, (parameter, slot)) in self.parameters.iter().zip(slots).enumerate() {
            if let Some(mismatch) = parameter.mismatch(slot) {
                return Err(Error::invalid(format_args!("argument {index} {mismatch}")));
            }
        }
        Ok(())
    }

    /// # Safety
    /// The slots passed [`Self::check`], and their memory is lent as each one's access says.
    pub(super) unsafe fn run(&self, name: &str, slots: &[Slot], spilled: &[u64]) -> Result<()> {
        for output in
            slots.iter().filter(|slot| slot.access == Some(Access::Overwrite) && slot.bytes > 0)
        {
            // SAFETY: the memory is lent for writing.
            unsafe { DeviceAddress::new(output.word).as_ptr().write_bytes(0, output.bytes) };
        }
        let culprit = format_args!("kernel `{name}`");
        unwind::catch(culprit, || (self.call)(slots, spilled))?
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
    use super::{Kind, Result, Slot};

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
        /// The slots match `PARAMETERS`, and their memory is lent for the call.
        unsafe fn call(&self, slots: &[Slot], spilled: &[u64]) -> Result<()>;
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
            unsafe fn call(&self, slots: &[Slot], spilled: &[u64]) -> Result<()> {
                // Picks one of the two bounds, which the compiler cannot do by itself.
                fn apply<R, $($P),*>(function: impl Fn($($P),*) -> R, $($P: $P),*) -> R {
                    function($($P),*)
                }
                // SAFETY: the caller's contract.
                let ($($P,)*) = unsafe { ($($P::fetch(&slots[$index], spilled),)*) };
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
