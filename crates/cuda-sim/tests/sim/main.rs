//! The simulator as a program meets it: through the driver's C API, loaded by name.

mod cudarc_client;
