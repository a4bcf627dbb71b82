//! Runs CUDA kernels on the CPU by interpreting their PTX.
//!
//! ```
//! use ptx_vm::{FaultKind, FlatMemory, Launch, Module};
//!
//! let module = Module::parse(
//!     ".version 6.3
//!      .target sm_75
//!      .address_size 64
//!      .entry squares(.param .u64 out) {
//!          .reg .b32 i, square;
//!          .reg .b64 address;
//!          ld.param.u64 address, [out];
//!          mov.u32 i, %tid.x;
//!          mul.lo.u32 square, i, i;
//!          mad.wide.u32 address, i, 1, address;
//!          st.global.u8 [address], square;
//!      }",
//! )?;
//! let kernel = module.kernel("squares").expect("it is in the text");
//!
//! let mut memory = FlatMemory::new();
//! let out = memory.allocate([0; 4]);
//! let params = out.to_le_bytes();
//! kernel.run(&Launch::new([1, 1, 1], [4, 1, 1]).params(&params), &mut memory)?;
//! assert_eq!(memory.bytes(out), Some(&[0, 1, 4, 9][..]));
//!
//! // One thread too many overruns the allocation.
//! let launch = Launch::new([1, 1, 1], [5, 1, 1]).params(&params);
//! let fault = kernel.run(&launch, &mut memory).unwrap_err();
//! assert_eq!(fault.kind(), FaultKind::IllegalAddress);
//! assert_eq!((fault.line(), fault.thread()), (11, Some([4, 0, 0])));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate owns what happens inside one launch: threads, registers, shared and local memory.
//! Global memory is the caller's, behind [`GlobalMemory`], and so are streams, devices and binary
//! images. The `cuda-sim` crate builds a CUDA driver out of those.
//!
//! # What runs
//!
//! The PTX that nvcc and NVRTC write for ordinary kernels, optimized or with `-G`, and what people
//! and other compilers write by hand:
//!
//! - Integer, `f16`, `bf16`, `f32` and `f64` arithmetic and conversions, in every rounding
//!   direction, and so the math library that the compiler inlines. Packed halves, `dp4a`, `lop3`,
//!   and conversions for `tf32`, `e4m3` and `e5m2`.
//! - Tensor cores: `mma.sync` and `wmma` on all of those floats and on integers of 8 and 4 bits,
//!   `ldmatrix`, `stmatrix` and `movmatrix`.
//! - Global, constant, shared (static and dynamic), local and generic memory, with vector accesses,
//!   scalar and vector atomics, `cp.async` and cache hints.
//! - Divergence, named barriers, `mbarrier`, shuffles, votes, matches and warp reductions.
//! - Device functions, with recursion, pointers to functions, structs by value and `.reg` parameters.
//! - Vector and 128-bit registers, and constant expressions.
//! - `printf`, `assert`, `trap` and `alloca`, and `malloc` if the [memory](GlobalMemory::malloc) has a heap.
//!
//! These do not: `wgmma`, `tcgen05`, sparse, block-scaled and single-bit matrices, floats narrower than
//! 8 bits, textures and surfaces, clusters, bulk copies and `expect_tx`, multi-warp tiles of cooperative
//! groups, most video instructions, 128-bit atomics, and calls outside the module, such as a launch from
//! the device. Nothing is guessed: an unknown modifier, or any of the above, makes the kernels that can
//! reach it [unsupported](Kernel::unsupported), with the line. The rest of the module still runs.
//!
//! # Differences from a GPU
//!
//! - The threads of a block run each instruction together, and every access is visible at once.
//!   Threads that spin give way to others, also to those of up to 255 other blocks, so locks and
//!   flags work. A kernel with a race shows only one of its outcomes, which may be the right one.
//! - Bounds are exact, to the byte, for a block's shared memory and a thread's stack as a whole.
//! - Fresh shared memory, and a shuffle from a lane that takes no part, give all ones: a NaN.
//! - Approximate instructions, such as `sin.approx`, are more exact than the hardware's. A `mul` and
//!   an `add` are never fused, which `ptxas` may do. Either can change the last bits of a result.
//! - A matrix product is summed as an `f64` and rounded once, which tensor cores do less exactly. It
//!   faults unless its whole warp takes part. PTX leaves the layout of `wmma` fragments open: here they
//!   are tiles like those of `mma`.
//! - `cp.async` copies at once, so a missing wait goes unnoticed.
//! - `alloca` gives each thread as much as any that runs beside it asks for.
//! - The clock registers count instructions.
//! - The decoder checks names and operand sizes, but accepts some text that `ptxas` refuses, such as
//!   an instruction that is newer than the module's `.target`.
//!
//! # The checker
//!
//! [`Kernel::check`] runs the same code, and reports the global memory that was touched and each
//! [`Hazard`]. It goes by the order that barriers, fences and atomics establish, not by the outcome.
//!
//! | It reports | It lets pass |
//! |---|---|
//! | Two threads that touch the same shared memory with no barrier between, or two blocks the same global memory, if one writes | Stores of the same value. Two accesses that are both atomic or `volatile`. A plain read beside a compare-and-swap |
//! | Threads at different `__syncthreads`, or that go past one to the stores after it | Threads that leave the kernel early |
//! | A read of shared memory that nothing wrote | A vector of which some bytes were written |
//!
//! It misses races between the threads of one block in global memory. It takes any shuffle, vote,
//! matrix instruction or `__syncwarp` to order a whole warp, and any fence to precede every later atomic or `volatile` read,
//! whatever its address.
//!
//! # Limits
//!
//! Text beyond a limit gets a [`ParseError`] with both numbers, and a launch a [`Fault`].
//!
//! | Of | Limit |
//! |---|---|
//! | A module | PTX 9.5 with 64-bit addresses; 64 MiB of text; 16,384 functions; 2²¹ decoded operations; 2¹⁷ distinct constants; 2²⁴ steps to follow all of its kernels' calls |
//! | Its variables | 1 GiB, of which 64 MiB initialized; 64 array dimensions; 4096 bytes of alignment |
//! | A function | 2¹⁸ registers in use; 64 nested blocks, or levels in an expression; 4096 parameters, or items in any other list |
//! | A kernel | 32,764 bytes of parameters, or 4352 before PTX 8.1; 48 KiB of static shared memory, and 256 KiB with dynamic |
//! | A thread | 512 KiB of local memory; 1024 nested calls, with 2¹⁸ registers among them |
//! | A launch | 1024 threads in a block of up to 1024 × 1024 × 64; a grid of (2³¹ − 1) × 65,535 × 65,535; its [instruction budget](Launch::instruction_budget) |
//! | A `printf` | 32 arguments; strings are cut at 16 KiB |

mod bits;
mod declared;
mod error;
mod exec;
mod flat_memory;
mod float;
mod ir;
mod lanes;
mod launch;
mod limits;
mod matrix;
mod memory;
mod module;
mod parse;
mod report;
mod simd;
mod slots;
mod types;

pub use declared::{Param, Variable};
pub use error::{Fault, FaultKind, ParseError, ParseErrorKind};
pub use flat_memory::FlatMemory;
pub use launch::{Launch, Stats};
pub use memory::{GlobalMemory, Region};
pub use module::{Kernel, Module};
pub use report::{Footprint, Hazard, HazardKind, LineExtent, Report, Site};
