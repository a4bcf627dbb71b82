//! The simulated driver as a shared library. `cargo xtask sim-driver` installs it as `libcuda.so.1`.

cuda_sim::export_driver!();
