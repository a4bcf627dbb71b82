//! The limits that the crate page states. They bound the time and memory that any text can cost.

/// The newest PTX ISA version that is accepted, as (major, minor).
pub const VERSION: (u32, u32) = (9, 5);
pub const TEXT_BYTES: usize = 64 << 20;
pub const FUNCTIONS: usize = 1 << 14;
pub const INSTRUCTIONS: usize = 1 << 21;
pub const DISTINCT_CONSTANTS: usize = 1 << 17;
pub const NESTING: usize = 64;
pub const LIST_LENGTH: usize = 4096;
/// With those that hold values between the ops of one instruction.
pub const REGISTERS: u32 = 1 << 18;
pub const ALIGNMENT: u64 = 4096;
/// Of all of a module's `.global` and `.const` variables together.
pub const VARIABLE_BYTES: usize = 1 << 30;
/// Of the parts of those variables that have initializers.
pub const INITIALIZER_BYTES: usize = 64 << 20;
/// Calls and shared variables visited while working out what each kernel can reach.
pub const LINK_STEPS: usize = 1 << 24;

/// Of a kernel in a module of this PTX ISA version.
pub fn param_bytes(version: (u32, u32)) -> usize {
    if version >= (8, 1) { 32764 } else { 4352 }
}

pub const STATIC_SHARED_BYTES: usize = 48 << 10;
pub const SHARED_BYTES: usize = 256 << 10;
pub const LOCAL_BYTES: usize = 512 << 10;
/// What one thread moves with one instruction.
pub const ACCESS_BYTES: usize = 32;
pub const CALL_DEPTH: usize = 1024;
/// Of all the functions on a thread's call stack.
pub const STACK_REGISTERS: usize = REGISTERS as usize;
/// Of all the functions that a launch calls, at each depth of recursion.
pub const CALLED_REGISTERS: usize = 2 * STACK_REGISTERS;

pub const THREADS_PER_BLOCK: u64 = 1024;
pub const BLOCK: [u32; 3] = [1024, 1024, 64];
pub const GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
