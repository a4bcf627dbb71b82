//! Loading MPI, in either of its two binary interfaces.
//!
//! The functions are the same in both. A handle is a pointer in Open MPI and an `int` in MPICH, and
//! on a little-endian 64-bit machine a word can be passed for either.

#![allow(non_snake_case)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::{Code, ElementType, Error, Reduction, Result};

const OPEN_MPI: &str = "libmpi.so.40";
/// Debian's name, and the one that MPICH, Intel MPI and MVAPICH share.
const MPICH: [&str; 2] = ["libmpich.so.12", "libmpi.so.12"];

pub(super) const THREAD_MULTIPLE: c_int = 3;

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(super) struct Handle(usize);

type From = *const c_void;
type To = *mut c_void;
/// We never ask for a status, so this is always [`Constants::no_status`].
type Status = usize;

macro_rules! functions {
    ($($name:ident($($type:ty),*);)*) => {
        pub(super) struct Mpi {
            pub(super) constants: Constants,
            $(pub(super) $name: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl Mpi {
            /// # Safety
            /// The library is MPI, and is never closed.
            unsafe fn find_in(library: &Library) -> Result<Self, libloading::Error> {
                let constants = Constants::find_in(library)?;
                // SAFETY: these are the functions' signatures.
                unsafe { Ok(Self { constants, $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    MPI_Initialized(*mut c_int);
    MPI_Init_thread(*mut c_int, *mut c_void, c_int, *mut c_int);
    MPI_Finalize();
    MPI_Error_string(c_int, *mut c_char, *mut c_int);
    MPI_Comm_set_errhandler(Handle, Handle);
    MPI_Comm_rank(Handle, *mut c_int);
    MPI_Comm_size(Handle, *mut c_int);
    MPI_Comm_idup(Handle, *mut Handle, *mut Handle);
    MPI_Comm_free(*mut Handle);
    MPI_Test(*mut Handle, *mut c_int, Status);
    MPI_Wait(*mut Handle, Status);
    MPI_Iprobe(c_int, c_int, Handle, *mut c_int, Status);
    MPI_Recv(To, c_int, Handle, c_int, c_int, Handle, Status);
    MPI_Isend(From, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Irecv(To, c_int, Handle, c_int, c_int, Handle, *mut Handle);
    MPI_Allreduce(From, To, c_int, Handle, Handle, Handle);
    MPI_Reduce_scatter_block(From, To, c_int, Handle, Handle, Handle);
    MPI_Allgather(From, c_int, Handle, To, c_int, Handle, Handle);
    MPI_Alltoall(From, c_int, Handle, To, c_int, Handle, Handle);
    MPI_Bcast(To, c_int, Handle, c_int, Handle);
}

/// Calls an MPI function, and turns its status into a `Result`.
macro_rules! call {
    ($mpi:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $mpi.check(stringify!($function), ($mpi.$function)($($argument),*))
    };
}

pub(super) use call;

/// Defines each handle by its symbol in Open MPI and its value in MPICH.
macro_rules! constants {
    ($($name:ident: $symbol:literal, $value:literal;)*) => {
        pub(super) struct Constants {
            pub(super) any_source: c_int,
            pub(super) in_place: usize,
            pub(super) no_status: Status,
            $(pub(super) $name: Handle,)*
        }

        impl Constants {
            fn find_in(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: only the symbol's address is used.
                let find = |symbol: &str| unsafe {
                    library.get::<*mut c_void>(symbol).map(|it| Handle(it.expose_provenance()))
                };
                Ok(match find("ompi_mpi_comm_world") {
                    Ok(_) => Self { any_source: -1, in_place: 1, no_status: 0, $($name: find($symbol)?,)* },
                    Err(_) => Self { any_source: -2, in_place: usize::MAX, no_status: 1, $($name: Handle($value),)* },
                })
            }
        }
    };
}

constants! {
    world: "ompi_mpi_comm_world", 0x4400_0000;
    errors_return: "ompi_mpi_errors_return", 0x5400_0001;
    max: "ompi_mpi_op_max", 0x5800_0001;
    min: "ompi_mpi_op_min", 0x5800_0002;
    sum: "ompi_mpi_op_sum", 0x5800_0003;
    product: "ompi_mpi_op_prod", 0x5800_0004;
    uint8: "ompi_mpi_uint8_t", 0x4c00_013b;
    uint16: "ompi_mpi_uint16_t", 0x4c00_023c;
    int32: "ompi_mpi_int32_t", 0x4c00_0439;
    int64: "ompi_mpi_int64_t", 0x4c00_083a;
    float: "ompi_mpi_float", 0x4c00_040a;
    double: "ompi_mpi_double", 0x4c00_080b;
}

impl Constants {
    /// Types of one size differ only where MPI reduces them, which is as signed or floating-point.
    pub(super) fn data_type(&self, element: ElementType) -> Handle {
        match element {
            ElementType::I8 | ElementType::U8 => self.uint8,
            ElementType::F16 | ElementType::Bf16 => self.uint16,
            ElementType::I32 | ElementType::U32 => self.int32,
            ElementType::I64 | ElementType::U64 => self.int64,
            ElementType::F32 => self.float,
            ElementType::F64 => self.double,
        }
    }

    pub(super) fn operator(&self, reduction: Reduction) -> Handle {
        match reduction {
            Reduction::Sum | Reduction::Mean => self.sum,
            Reduction::Product => self.product,
            Reduction::Min => self.min,
            Reduction::Max => self.max,
        }
    }
}

impl Mpi {
    /// Loads the library that goes with the launcher. With any other, each process would be alone.
    pub(super) fn load() -> Result<Self> {
        if cfg!(not(all(target_endian = "little", target_pointer_width = "64"))) {
            return Err(Error::new(
                Code::Unimplemented,
                "MPI needs a little-endian 64-bit machine",
            ));
        }
        let is_set = |name| std::env::var_os(name).is_some();
        let names = match (is_set("OMPI_COMM_WORLD_RANK"), is_set("PMI_RANK")) {
            (true, _) => &[OPEN_MPI][..],
            (_, true) => &[MPICH[0], MPICH[1], OPEN_MPI],
            _ => &[OPEN_MPI, MPICH[0], MPICH[1]],
        };
        let mut complaints = Vec::new();
        for &name in names {
            // SAFETY: MPI is made to be loaded this way, and it is never closed. Open MPI's
            // plug-ins need its symbols to be global.
            let loaded = unsafe {
                Library::open(Some(name), RTLD_NOW | RTLD_GLOBAL)
                    .and_then(|library| Self::find_in(&ManuallyDrop::new(library)))
            };
            match loaded {
                Ok(mpi) => return Ok(mpi),
                Err(error) => {
                    complaints.push(std::error::Error::source(&error).unwrap_or(&error).to_string())
                }
            }
        }
        let message = format_args!("no MPI library could be loaded: {}", complaints.join("; "));
        Err(Error::new(Code::Unavailable, message))
    }

    pub(super) fn check(&self, call: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // More than `MPI_MAX_ERROR_STRING` of either library.
        let mut text = [0u8; 2048];
        // SAFETY: MPI writes a C string that fits, and its length.
        unsafe { (self.MPI_Error_string)(status, text.as_mut_ptr().cast(), &mut 0) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        let message = format!("{call} reported MPI error {status}: {}", text.replace('\n', " "));
        Err(Error::new(Code::Internal, message))
    }

    /// Whether a request has completed, after which it is gone.
    ///
    /// # Safety
    /// The request is live.
    pub(super) unsafe fn test(&self, request: &mut Handle) -> Result<bool> {
        let mut is_complete = 0;
        // SAFETY: the caller's contract, and MPI writes one number.
        unsafe { call!(self, MPI_Test(request, &mut is_complete, self.constants.no_status)) }?;
        Ok(is_complete != 0)
    }
}
