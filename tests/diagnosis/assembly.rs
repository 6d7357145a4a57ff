//! The functions that only assembly can give, for each CPU.

/// Says that its frame is found through the frame pointer, and then spins with `garbage` there.
#[unsafe(naked)]
pub extern "C" fn spin(_garbage: u64, _rounds: u64) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa rbp, 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rdi",
        "2: dec rsi",
        "jnz 2b",
        "pop rbp",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, x0",
        "2: subs x1, x1, #1",
        "b.ne 2b",
        "ldp x29, x30, [sp], #16",
        "ret",
        ".cfi_endproc",
    );
}

/// Runs `work` on the stack that ends at `top`, as a coroutine library would.
#[unsafe(naked)]
pub extern "C" fn on_stack(_top: *mut u8, _work: extern "C" fn()) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rbx",
        "mov rbx, rsp",
        "mov rsp, rdi",
        "call rsi",
        "mov rsp, rbx",
        "pop rbx",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x19, x30, [sp, #-16]!",
        "mov x19, sp",
        "mov sp, x0",
        "blr x1",
        "mov sp, x19",
        "ldp x19, x30, [sp], #16",
        "ret",
    );
}

/// Calls `work` from a frame of 2 KiB that it leaves as it finds it. Like all of musl, it has no
/// unwind tables, and uses the frame pointer's register for something else.
#[unsafe(naked)]
pub extern "C" fn without_tables(_work: extern "C" fn()) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rbp",
        "mov ebp, 1",
        "sub rsp, 2048",
        "call rdi",
        "test ebp, ebp",
        "jnz 2f",
        "ud2",
        "2: add rsp, 2048",
        "pop rbp",
        "ret",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-16]!",
        "mov x29, #1",
        "sub sp, sp, #2048",
        "blr x0",
        "cbnz x29, 2f",
        "brk #1",
        "2: add sp, sp, #2048",
        "ldp x29, x30, [sp], #16",
        "ret",
    );
}

/// Calls `work` with its own return address signed, as the C library does in recent distributions.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
pub extern "C" fn signed(_work: extern "C" fn()) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "paciasp",
        ".cfi_negate_ra_state",
        "stp x29, x30, [sp, #-64]!",
        ".cfi_def_cfa_offset 64",
        ".cfi_offset x29, -64",
        ".cfi_offset x30, -56",
        "blr x0",
        "ldp x29, x30, [sp], #64",
        "autiasp",
        "ret",
        ".cfi_endproc",
    );
}
