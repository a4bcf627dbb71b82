//! Calls any function of the driver by name.
//!
//! The probe shares no declaration with the runtime or the simulator, so it cannot share a mistake
//! with them. It also breaks the driver's rules on purpose, so [`cu!`] checks nothing, and is used
//! only where a crash ends just one job.

use std::ffi::CStr;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use libloading::Library;

/// What `cuLaunchKernel` takes, and no function takes more.
const MOST_ARGUMENTS: usize = 11;

/// The driver takes only integers and pointers, and the 64-bit Linux ABIs give each a whole word.
#[derive(Clone, Copy)]
pub enum Argument {
    Word(u64),
    Out,
}

/// Stands for the address of a zeroed result, which comes back in [`Reply::results`].
pub const OUT: Argument = Argument::Out;

macro_rules! integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Argument {
            fn from(value: $integer) -> Self {
                Self::Word(value as u64)
            }
        }
    )*};
}
integers!(i32 u32 u64 usize);

impl<T: ?Sized> From<&T> for Argument {
    fn from(value: &T) -> Self {
        Self::Word(address_of(value))
    }
}

impl<T: ?Sized> From<&mut T> for Argument {
    fn from(value: &mut T) -> Self {
        std::ptr::from_mut(value).expose_provenance().into()
    }
}

pub fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).expose_provenance() as u64
}

#[derive(Clone, Copy)]
pub struct Reply {
    function: &'static CStr,
    /// The `CUresult`.
    pub code: u32,
    /// One for each [`OUT`].
    pub results: [u64; 2],
}

impl Reply {
    /// The first result, of a call that must succeed.
    pub fn ok(self) -> Result<u64> {
        ensure!(self.code == 0, "{} gave {}", self.function.to_string_lossy(), self.code);
        Ok(self.results[0])
    }
}

pub fn library() -> Result<&'static Library> {
    // SAFETY: loading the driver runs only its own initializers.
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> =
        LazyLock::new(|| unsafe { Library::new("libcuda.so.1") });
    LIBRARY.as_ref().map_err(|error| anyhow!("{:#}", anyhow::Error::new(error)))
}

/// The code of a function that the driver lacks. No driver gives it.
const MISSING: u32 = u32::MAX;

/// # Safety
/// The arguments must be those that `function` takes.
pub unsafe fn call(function: &'static CStr, arguments: &[Argument]) -> Reply {
    type Function =
        unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    let (mut words, mut results) = ([0; MOST_ARGUMENTS], [0u64; 2]);
    let mut outs = results.iter_mut().map(|out| std::ptr::from_mut(out).expose_provenance() as u64);
    for (word, argument) in words.iter_mut().zip(arguments) {
        *word = match *argument {
            Argument::Word(word) => word,
            Argument::Out => outs.next().expect("a call has at most two results"),
        };
    }
    let [a, b, c, d, e, f, g, h, i, j, k] = words;
    // SAFETY: the caller vouches for the arguments, and a C function ignores any further ones.
    let code = unsafe {
        let found = library().ok().and_then(|library| library.get::<Function>(function).ok());
        found.map_or(MISSING, |function| function(a, b, c, d, e, f, g, h, i, j, k))
    };
    Reply { function, code, results }
}

/// Calls the driver, as in `cu!(cuMemAlloc_v2(OUT, 16))`.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match &[$($crate::driver::Argument::from($argument)),*] {
            arguments => {
                let name = concat!(stringify!($function), "\0").as_bytes();
                let name = std::ffi::CStr::from_bytes_with_nul(name).expect("a name has no NUL");
                // SAFETY: each use follows cuda.h, or is there to see how the driver takes a mistake.
                unsafe { $crate::driver::call(name, arguments) }
            }
        }
    };
}
pub(crate) use cu;
