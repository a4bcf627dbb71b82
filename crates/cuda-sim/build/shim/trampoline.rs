//! Calls Rust code on the way to a function, which then gets its caller's arguments and return address.

use core::arch::global_asm;

// `cuda_sim_trampoline` is entered by a jump, with a word of the jumper's choice in a scratch
// register (r11 or x16). It calls `target(word, &mut first_argument)` and jumps to the result.
// No function that passes here takes more than two floating-point arguments.

#[cfg(target_arch = "x86_64")]
global_asm!(
    ".globl cuda_sim_trampoline",
    ".hidden cuda_sim_trampoline",
    "cuda_sim_trampoline:",
    "push r9; push r8; push rcx; push rdx; push rsi; push rdi",
    "mov rdi, r11; mov rsi, rsp",
    "sub rsp, 24; movq [rsp], xmm0; movq [rsp + 8], xmm1",
    "call {target}",
    "movq xmm0, [rsp]; movq xmm1, [rsp + 8]; add rsp, 24",
    "pop rdi; pop rsi; pop rdx; pop rcx; pop r8; pop r9",
    "jmp rax",
    target = sym crate::target,
);

#[cfg(target_arch = "aarch64")]
global_asm!(
    ".globl cuda_sim_trampoline",
    ".hidden cuda_sim_trampoline",
    "cuda_sim_trampoline:",
    "stp x0, x1, [sp, #-96]!",
    "stp x2, x3, [sp, #16]; stp x4, x5, [sp, #32]; stp x6, x7, [sp, #48]",
    "stp x8, x30, [sp, #64]; stp d0, d1, [sp, #80]",
    "mov x0, x16; mov x1, sp",
    "bl {target}",
    "mov x17, x0",
    "ldp x8, x30, [sp, #64]; ldp d0, d1, [sp, #80]",
    "ldp x2, x3, [sp, #16]; ldp x4, x5, [sp, #32]; ldp x6, x7, [sp, #48]",
    "ldp x0, x1, [sp], #96",
    "br x17",
    target = sym crate::target,
);

// The exported functions, which the build script writes.
global_asm!(include_str!(env!("JUMPS")), options(raw));

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    pub safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}
