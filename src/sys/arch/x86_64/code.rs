//! The instructions that open a function, call one, and name a static.

use crate::sys::arch::{Call, Registers};

impl Registers {
    /// A function with a large frame first touches each page of it, in a loop. Its caller is then
    /// found through `r11`, which framehop does not follow. This gives the registers before the loop.
    pub fn before_stack_probes(self, read_code: impl FnOnce(u64) -> Option<[u8; 48]>) -> Self {
        /// `cmp rsp, r11`, and the first byte of `jne`.
        const LOOP_TEST: &[u8] = &[0x4c, 0x39, 0xdc, 0x75];
        /// Where `pc` lies in the code that is read.
        const PC: usize = 28;
        let before_loop = || {
            self.sp
                .checked_sub(self.probe_end)
                .filter(|left| left % 4096 == 0 && *left < 1 << 30)?;
            let code = read_code(self.pc.checked_sub(PC as u64)?)?;
            let jump = memchr::memmem::find(&code, LOOP_TEST)? + LOOP_TEST.len();
            let start = (jump + 1).checked_add_signed((*code.get(jump)? as i8).into())?;
            // The tables still use `r11` at the first instruction after the loop.
            (start..=jump + 1).contains(&PC).then_some(())?;
            let size = match code[..start] {
                // sub r11, n
                [.., 0x49, 0x81, 0xeb, a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
                // lea r11, [rsp - n]
                [.., 0x4c, 0x8d, 0x9c, 0x24, a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
                _ => return None,
            };
            let sp = self.probe_end.checked_add(size.unsigned_abs().into())?;
            Some(Self { pc: self.pc - (PC + 1 - start) as u64, sp, ..self })
        };
        before_loop().unwrap_or(self)
    }
}

/// Bytes of a function's start that [`least_frame_size`] may need.
pub const PROLOGUE_LENGTH: usize = 160;
/// Bytes before a return address that [`call_before`] needs.
pub const CALL_LENGTH: usize = 7;

/// How far a function's prologue moves the stack pointer below the frame pointer. That is the
/// frame's size unless it also realigns or grows the frame, or holds an instruction unknown here.
pub fn least_frame_size(function: &[u8]) -> u64 {
    const MOV_RBP_RSP: &[u8] = &[0x48, 0x89, 0xe5];
    let Some(at) = memchr::memmem::find(&function[..function.len().min(48)], MOV_RBP_RSP) else {
        return 0;
    };
    let (mut code, mut size) = (&function[at + MOV_RBP_RSP.len()..], 0);
    let number = |bytes: [u8; 4]| i32::from_le_bytes(bytes).max(0) as u64;
    loop {
        let (length, grows) = match *code {
            // push
            [0x50..=0x57, ..] => (1, 8),
            [0x41, 0x50..=0x57, ..] => (2, 8),
            // sub rsp, n
            [0x48, 0x83, 0xec, n @ 0..0x80, ..] => (4, n.into()),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => (7, number([a, b, c, d])),
            // add rsp, -128
            [0x48, 0x83, 0xc4, 0x80, ..] => (4, 128),
            // and rsp, -n, which may take nothing.
            [0x48, 0x83, 0xe4, _, ..] => (4, 0),
            // A stack probe: mov or or, on [rsp].
            [0x48, 0xc7, 0x04, 0x24, _, _, _, _, ..] => (8, 0),
            [0x48, 0x83, 0x0c, 0x24, _, ..] => (5, 0),
            // A loop of probes, which runs down to r11: sub r11, n.
            [0x49, 0x81, 0xeb, a, b, c, d, ..] => return size + number([a, b, c, d]),
            // A move between registers, other than to rsp.
            [0x48 | 0x49 | 0x4c | 0x4d, 0x89, to @ 0xc0..=0xff, ..]
                if to & 7 != 4 || code[0] & 1 == 1 =>
            {
                (3, 0)
            }
            _ => return size,
        };
        (code, size) = (&code[length..], size + grows);
    }
}

/// The call that `code` ends in, if it ends in one. `next` is the address after it.
pub fn call_before(code: [u8; CALL_LENGTH], next: u64) -> Option<Call> {
    let relative = |bytes: [u8; 4]| next.wrapping_add_signed(i32::from_le_bytes(bytes).into());
    // The length of `call` with this operand byte, unless it is another instruction.
    let length = |operand: u8| {
        let (mode, has_index) = (operand >> 6, usize::from(operand & 7 == 4));
        (operand >> 3 & 7 == 2)
            .then(|| [2 + has_index, 3 + has_index, 6 + has_index, 2][usize::from(mode)])
    };
    match code {
        [_, 0xff, 0x15, a, b, c, d] => Some(Call::Through(relative([a, b, c, d]))),
        [_, _, 0xe8, a, b, c, d] => Some(Call::To(relative([a, b, c, d]))),
        _ => (0..CALL_LENGTH - 1)
            .any(|at| code[at] == 0xff && length(code[at + 1]) == Some(CALL_LENGTH - at))
            .then_some(Call::Computed),
    }
}

/// The pointer that a linker's stub at `start` jumps through. Only a walk from a link register that
/// is not known needs this, and this CPU has none.
pub fn stub_pointer(_code: &[u8], _start: u64) -> Option<u64> {
    None
}

/// How far from an instruction a static that it names can lie.
pub const MAX_CODE_REACH: u64 = 1 << 31;

/// Whether an instruction in `code`, which lies at `start`, has `address` as its last operand.
pub fn refers_to(code: &[u8], start: u64, address: u64) -> bool {
    code.windows(5).zip(start + 5..).any(|(bytes, next)| {
        // This operand byte means that an offset from the next instruction follows.
        matches!(*bytes, [operand, a, b, c, d] if operand & 0xc7 == 5
            && next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()) == address)
    })
}

/// The addresses that `code`, which lies at `start`, puts in registers. Bytes that only look like
/// such an instruction add a few more.
pub fn addresses_in(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    code.windows(6).zip(start + 6..).filter_map(|(bytes, next)| match *bytes {
        // lea, with an offset from the next instruction.
        [0x8d, operand, a, b, c, d] if operand & 0xc7 == 5 => {
            Some(next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()))
        }
        // mov of a constant, in an executable that is loaded at a fixed address.
        [_, 0xb8..=0xbf, a, b, c, d] => Some(u32::from_le_bytes([a, b, c, d]).into()),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPENING: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa, 0x55, 0x48, 0x89, 0xe5];

    #[test]
    fn a_prologue_gives_the_least_size_of_its_frame() {
        let size = |rest: &[&[u8]]| least_frame_size(&[OPENING, &rest.concat()].concat());
        let (push_r15, push_rbx, mov_r12_rdi) = (&[0x41, 0x57], &[0x53], &[0x49, 0x89, 0xfc]);
        assert_eq!(size(&[push_r15, mov_r12_rdi, push_rbx, &[0x48, 0x83, 0xec, 0x18]]), 40);
        let (page, probe) =
            (&[0x48, 0x81, 0xec, 0, 0x10, 0, 0], &[0x48, 0xc7, 0x04, 0x24, 0, 0, 0, 0]);
        assert_eq!(size(&[page, probe, page, probe, push_rbx]), 8200);
        let realign = &[0x48, 0x83, 0xe4, 0xc0];
        assert_eq!(size(&[push_rbx, realign, page]), 4104);
        assert_eq!(least_frame_size(&[0x53, 0xc3]), 0);
    }

    #[test]
    fn a_loop_of_stack_probes_is_left_from_any_of_its_instructions() {
        let mut code = [0x90; 128];
        code[43..50].copy_from_slice(b"\x49\x81\xeb\0\x80\0\0");
        code[50..70]
            .copy_from_slice(b"\x48\x81\xec\0\x10\0\0\x48\xc7\x04\x24\0\0\0\0\x4c\x39\xdc\x75\xec");
        let left = |pc| {
            let registers = Registers { pc, sp: 0x9010, probe_end: 0x2010, ..Default::default() };
            let before =
                registers.before_stack_probes(|at| code[at as usize..].first_chunk().copied());
            (before.pc, before.sp)
        };
        assert_eq!([50, 57, 65, 68, 70].map(left), [(49, 0xa010); 5]);
        assert_eq!([43, 74].map(left), [(43, 0x9010), (74, 0x9010)]);
    }

    #[test]
    fn calls_are_told_from_other_instructions() {
        assert_eq!(call_before([0, 0, 0xe8, 0xf0, 0xff, 0xff, 0xff], 0x100), Some(Call::To(0xf0)));
        assert_eq!(call_before([0, 0xff, 0x15, 8, 0, 0, 0], 0x100), Some(Call::Through(0x108)));
        assert_eq!(call_before([0, 0, 0, 0, 0, 0xff, 0xd0], 0), Some(Call::Computed));
        assert_eq!(call_before([0, 0, 0, 0xff, 0x54, 0x24, 8], 0), Some(Call::Computed));
        assert_eq!(call_before([0, 0, 0, 0, 0, 0xff, 0xe0], 0), None);
    }

    #[test]
    fn a_static_is_found_in_the_code_that_names_it() {
        let lea_rdi = [0x90, 0x48, 0x8d, 0x3d, 0x00, 0x20, 0, 0, 0x90];
        assert_eq!([0x3008, 0x3010].map(|it| refers_to(&lea_rdi, 0x1000, it)), [true, false]);
    }

    #[test]
    fn any_bytes_are_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let likely = [0x48, 0x49, 0x41, 0x50, 0x81, 0x83, 0x89, 0xec, 0xc7, 0x04, 0x24, 0xff, 0xe8];
        for _ in 0..50_000 {
            let byte = |_| {
                if random.bool() { random.u8(..) } else { likely[random.usize(..likely.len())] }
            };
            let bytes: [u8; 24] = std::array::from_fn(byte);
            assert!(
                least_frame_size(&[OPENING, &bytes[..usize::from(bytes[0]) % 25]].concat())
                    < 1 << 34
            );
            call_before(*bytes.first_chunk().unwrap(), u64::MAX);
        }
    }
}
