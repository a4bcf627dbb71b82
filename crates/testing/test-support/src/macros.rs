//! The macros that turn a function into tests.

/// Makes `name::host` and, with the calling crate's `cuda` feature, `name::cuda` of each function.
#[macro_export]
macro_rules! on_every_platform {
    ($($functions:tt)*) => {
        $crate::tests!({ all() } { all() => run_on_host } { feature = "cuda" => run_on_cuda } $($functions)*);
    };
}

/// Makes only `name::host` of each function.
#[macro_export]
macro_rules! on_host {
    ($($functions:tt)*) => {
        $crate::tests!({ all() } { all() => run_on_host } { any() => run_on_cuda } $($functions)*);
    };
}

/// Makes only `name::cuda` of each function, which runs on the simulator and on a GPU.
#[macro_export]
macro_rules! on_cuda {
    ($($functions:tt)*) => {
        $crate::tests!({ feature = "cuda" } { any() => run_on_host } { all() => run_on_cuda } $($functions)*);
    };
}

/// Makes only `name::cuda` of each function, which may use [`Rig::lease`](crate::Rig::lease) and is
/// counted as not run on a GPU.
#[macro_export]
macro_rules! on_simulator {
    ($($functions:tt)*) => {
        $crate::tests!({ feature = "cuda" } { any() => run_on_host } { all() => run_on_simulator } $($functions)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! tests {
    ($when:tt $host:tt $cuda:tt $(
        $(#[doc = $doc:literal])*
        $(#[with($($option:ident $(($($argument:expr),*))?),* $(,)?)])?
        fn $name:ident($rig:tt: $Rig:ty $(,)?) $(-> $Outcome:ty)? $body:block
    )*) => {$(
        $crate::tests!(@one $when $host $cuda $name
            { $crate::Setup::new() $($(.$option($($($argument),*)?))*)? }
            $(#[doc = $doc])* fn $name($rig: $Rig) $(-> $Outcome)? $body
        );
    )*};
    (@one { $when:meta } { $on_host:meta => $host:ident } { $on_cuda:meta => $cuda:ident }
        $name:ident { $setup:expr } $function:item
    ) => {
        #[cfg($when)]
        $function

        #[cfg($when)]
        mod $name {
            #[allow(unused_imports)]
            use super::*;

            #[cfg($on_host)]
            #[test]
            fn host() {
                $crate::$host($setup, super::$name);
            }

            #[cfg($on_cuda)]
            #[test]
            fn cuda() {
                $crate::$cuda($setup, super::$name);
            }
        }
    };
}
