//! The macro that turns a kernel's declaration into a type.

/// Declares kernels' parameters, and the contract under which launching them is safe.
///
/// ```
/// use se_memory::{Device, Platform};
///
/// se_memory::kernel! {
///     /// `y += a * x`
///     pub struct Axpy(a: f32, x: &[f32; n], y: &mut [f32; n], n: u32) {
///         grid: [n.div_ceil(256)],
///         block: [256],
///     }
/// }
///
/// # const PTX: &str = ".version 7.0 .target sm_75 .address_size 64
/// #     .entry axpy(.param .f32 a, .param .u64 x, .param .u64 y, .param .u32 n) { ret; }";
/// let device = Device::new(Platform::host().executor(0)?);
/// let module = device.executor().load_ptx(PTX)?;
/// // SAFETY: the kernel does what `Axpy` declares.
/// let axpy = unsafe { Axpy::load(&module, "axpy") }?;
///
/// let stream = device.create_stream()?;
/// let (x, mut y) = (stream.upload(&[1.0, 2.0, 3.0])?, stream.zeros(3)?);
/// axpy.launch(&stream, 2.0, &x, &mut y, 3)?;
///
/// let refusal = axpy.launch(&stream, 2.0, &x, &mut y, 4).unwrap_err();
/// assert_eq!(refusal.to_string(), "launching `axpy`: `x` has 3 elements, but `n` is 4");
/// # Ok::<(), se_memory::Error>(())
/// ```
///
/// Each declaration becomes a struct that is `Clone`, `Send` and `Sync`, with these functions:
///
/// | Function | Does |
/// |---|---|
/// | `unsafe load(&module, name)` | Finds the kernel, and [checks the declaration](crate::Module::declared_kernel) against it |
/// | `unsafe load_each(&modules, name)` | The same for several devices, with a module of each |
/// | `launch(&stream, arguments..)` | Checks the contract and queues the kernel, or records it during a capture |
/// | `bind(arguments..)` | Makes a [`Call`](crate::typed::Call), to be a step of a program |
///
/// # Parameters
///
/// They stand in the kernel's order. [`Argument`](crate::typed::Argument) lists what each takes.
///
/// | Declared | The kernel |
/// |---|---|
/// | a number, `bool`, `DeviceAddress` or `Value<Struct>` | receives a copy |
/// | `&[T]` | reads the buffer |
/// | `&mut [T]` | may read and write it |
/// | `&out [T]` | writes all of it, each element before reading it. It may be fresh |
/// | `&[T; length]`, and so on | is given exactly that many elements |
/// | `Indirect` | reaches these buffers through pointers, and is not passed them |
///
/// A declaration may be generic over `Pod` element types, as in `struct Copy<T>(from: &[T; n], ..)`.
/// One that is also passed by value needs a bound: [`T: Scalar`](crate::typed::Scalar).
///
/// # The contract
///
/// `grid` and `block` have one to three axes. `shared_bytes: expression` and
/// `requires: [conditions]` may follow, in that order. These and the lengths can name any parameter.
/// They see an integer as a [`Number`](crate::typed::Number), whose arithmetic cannot wrap, a buffer
/// as [`Elements`](crate::typed::Elements) and a struct as [`Fields`](crate::typed::Fields).
///
/// # What is promised
///
/// Whoever calls `load` promises that, whenever the lengths and conditions hold, the kernel touches
/// only the buffers that it is given, within their bounds and as each is declared, and writes every
/// `&out` buffer whole. That includes whatever the buffers contain.
///
/// Two forms promise less, and leave the rest to each caller of `launch` and `bind`, which are then
/// `unsafe`:
///
/// | Form | The caller answers for |
/// |---|---|
/// | `unsafe struct Name(..) { .. }` | What no contract can state, such as indices or pointers in a buffer. Only this form and the next can have an `Indirect` parameter |
/// | `struct Name(..);` | The grid and block too, which it passes as a [`LaunchDims`](crate::LaunchDims) before the arguments |
#[macro_export]
macro_rules! kernel {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis $($word:ident)+ $(<$($T:ident $(: $Bound:path)?),+>)?
        ($($parameters:tt)*) $contract:tt
    )*) => {$(
        $crate::__kernel! {
            @form [$($word)+] $contract [[$(#[$attribute])*] [$visibility] [$($($T $(: $Bound)?),+)?]]
            $($parameters)*
        }
    )*};
}

/// The steps of [`kernel!`]: tell the form, read the parameters one by one, and write the type.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernel {
    (@form [$(unsafe)? struct $Name:ident] ; $head:tt $($parameters:tt)*) => {
        $crate::__kernel!(@read [unsafe] [$Name $head [dims] {}] [] $($parameters)*);
    };
    (@form [unsafe struct $Name:ident] $contract:tt $head:tt $($parameters:tt)*) => {
        $crate::__kernel!(@read [unsafe] [$Name $head [] $contract] [] $($parameters)*);
    };
    (@form [struct $Name:ident] $contract:tt $head:tt $($parameters:tt)*) => {
        $crate::__kernel!(@read [] [$Name $head [] $contract] [] $($parameters)*);
    };

    // Each parameter becomes its name, its `Parameter`, what `launch` takes for it, and its length.
    (@read $safety:tt $item:tt [$($read:tt)*]
        $name:ident: &[$T:ty $(; $length:expr)?] $(, $($rest:tt)*)?
    ) => {
        $crate::__kernel!(@read $safety $item [$($read)* [$name, $crate::typed::In<$T>,
            impl $crate::typed::Argument<'a, $crate::typed::In<$T>> $(, $length)?]] $($($rest)*)?);
    };
    (@read $safety:tt $item:tt [$($read:tt)*]
        $name:ident: &mut [$T:ty $(; $length:expr)?] $(, $($rest:tt)*)?
    ) => {
        $crate::__kernel!(@read $safety $item [$($read)* [$name, $crate::typed::InOut<$T>,
            impl $crate::typed::Argument<'a, $crate::typed::InOut<$T>> $(, $length)?]] $($($rest)*)?);
    };
    (@read $safety:tt $item:tt [$($read:tt)*]
        $name:ident: &out [$T:ty $(; $length:expr)?] $(, $($rest:tt)*)?
    ) => {
        $crate::__kernel!(@read $safety $item [$($read)* [$name, $crate::typed::Out<$T>,
            impl $crate::typed::Argument<'a, $crate::typed::Out<$T>> $(, $length)?]] $($($rest)*)?);
    };
    (@read [] $item:tt $read:tt $name:ident: Indirect $($rest:tt)*) => {
        compile_error!("nothing checks what an `Indirect` parameter reaches: write `unsafe struct`");
    };
    (@read $safety:tt $item:tt [$($read:tt)*] $name:ident: Indirect $(, $($rest:tt)*)?) => {
        $crate::__kernel!(@read $safety $item [$($read)* [$name, $crate::Indirect<()>,
            impl $crate::typed::Argument<'a, $crate::Indirect<()>>]] $($($rest)*)?);
    };
    (@read $safety:tt $item:tt [$($read:tt)*] $name:ident: $T:ty $(, $($rest:tt)*)?) => {
        $crate::__kernel!(@read $safety $item [$($read)* [$name, $T, $T]] $($($rest)*)?);
    };

    (@read [$($unsafe:tt)?]
        [$Name:ident [[$($attributes:tt)*] [$visibility:vis] [$($T:ident $(: $Bound:path)?),*]] [$($dims:ident)?] $contract:tt]
        [$([$name:ident, $Parameter:ty, $Taken:ty $(, $length:expr)?])*]
    ) => {
        $($attributes)*
        $visibility struct $Name<$($T),*>($crate::typed::Loaded<(Self, $($T),*)>);

        #[allow(dead_code, unused, clippy::too_many_arguments, clippy::extra_unused_lifetimes)]
        impl<$($T: $crate::Pod $(+ $Bound)?),*> $Name<$($T),*> {
            /// Finds the kernel called `name`, and checks the declaration against it.
            ///
            /// # Safety
            /// Whenever the declaration's contract holds, that kernel touches only the buffers that
            /// it is given, within their bounds and as each is declared, and writes each output whole.
            ///
            /// # Errors
            /// `NotFound`, or `InvalidArgument` with the parameter that differs.
            pub unsafe fn load(module: &$crate::Module, name: &str) -> $crate::Result<Self> {
                // SAFETY: the caller's contract.
                unsafe { Self::load_each(::core::slice::from_ref(module), name) }
            }

            /// [`Self::load`] for several devices, with a module of each.
            ///
            /// # Safety
            /// As [`Self::load`], for each module.
            ///
            /// # Errors
            /// As [`Self::load`].
            pub unsafe fn load_each(modules: &[$crate::Module], name: &str) -> $crate::Result<Self> {
                let parameters =
                    [$(<$Parameter as $crate::typed::Parameter>::declare(stringify!($name))),*];
                let evaluate = |terms: &$crate::typed::Terms<'_>| -> $crate::Result<_> {
                    $(let $name = <$Parameter as $crate::typed::Parameter>::next_term(terms)?;)*
                    $($(terms.check_length((stringify!($name), $name), (stringify!($length), $length))?;)?)*
                    let values = || -> ::std::vec::Vec<(&str, ::core::option::Option<::std::string::String>)> {
                        ::std::vec![$((
                            stringify!($name),
                            <$Parameter as $crate::typed::Parameter>::describe(&$name),
                        )),*]
                    };
                    ::core::result::Result::Ok($crate::__kernel!(@contract terms values [$($dims)?] $contract))
                };
                // SAFETY: the caller's contract.
                unsafe { $crate::typed::Loaded::new(modules, name, &parameters, evaluate) }.map(Self)
            }

            /// Checks the contract and queues the kernel.
            $(#[doc = $crate::__kernel!(@safety $unsafe)])?
            ///
            /// # Errors
            /// `InvalidArgument` if the contract does not hold, and those of `Stream::launch`.
            pub $($unsafe)? fn launch<'a>(
                &self,
                stream: &$crate::Stream,
                $($dims: $crate::LaunchDims,)?
                $($name: $Taken),*
            ) -> $crate::Result<()> {
                let mut list = $crate::ArgumentList::new();
                $($crate::typed::Argument::<$Parameter, _>::append_to($name, &mut list);)*
                // SAFETY: the types are the declared ones, and the function is unsafe if more is needed.
                unsafe { self.0.launch(stream, ::core::option::Option::None$(.or(Some($dims)))?, &mut list) }
            }

            /// Pairs the kernel with arguments, as a step for a program, which checks the contract.
            $(#[doc = $crate::__kernel!(@safety $unsafe)])?
            pub $($unsafe)? fn bind<'a, Operands: ::core::default::Default>(
                &self,
                $($dims: $crate::LaunchDims,)?
                $($name: impl $crate::typed::Argument<'a, $Parameter, Operands>),*
            ) -> $crate::typed::Call<Operands> {
                let mut list = Operands::default();
                $($crate::typed::Argument::<$Parameter, Operands>::append_to($name, &mut list);)*
                // SAFETY: as in `launch`.
                unsafe { self.0.bind(::core::option::Option::None$(.or(Some($dims)))?, list) }
            }
        }

        impl<$($T),*> ::core::clone::Clone for $Name<$($T),*> {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<$($T),*> ::core::fmt::Debug for $Name<$($T),*> {
            fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                f.debug_tuple(stringify!($Name)).field(&self.0).finish()
            }
        }
    };

    (@safety unsafe) => {
        "\n# Safety\nWith these dimensions and values, and with what the buffers contain, the kernel \
         touches only the buffers that it is given, within their bounds, and writes each output whole."
    };

    (@contract $terms:ident $values:ident [$dims:ident] {}) => { ::core::option::Option::None };
    (@contract $terms:ident $values:ident [] {
        grid: [$($grid:expr),+ $(,)?],
        block: [$($block:expr),+ $(,)?]
        $(, shared_bytes: $shared:expr)?
        $(, requires: [$($condition:expr),* $(,)?])?
        $(,)?
    }) => {{
        $($($terms.require(stringify!($condition), $condition, &$values)?;)*)?
        let grid = [$($terms.extent(stringify!($grid), $grid)?),+];
        let block = [$($terms.extent(stringify!($block), $block)?),+];
        let dims = $crate::typed::Terms::dims(grid, block);
        ::core::option::Option::Some(dims$(.with_shared_bytes($terms.extent(stringify!($shared), $shared)?))?)
    }};
    (@contract $($other:tt)*) => {
        compile_error!(
            "a contract is `grid: [..], block: [..]`, then perhaps `shared_bytes: ..`, then perhaps `requires: [..]`"
        )
    };
}
