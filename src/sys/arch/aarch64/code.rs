//! The instructions that open a function, call one, return from one, and name a static.

use crate::sys::arch::{Call, Effect, Transfer};

pub const MAX_INSTRUCTION_LENGTH: usize = 4;
/// Bytes of a function's start that [`least_frame_size`] may need.
pub const PROLOGUE_LENGTH: usize = 160;
/// Bytes before a return address that [`call_before`] needs.
pub const CALL_LENGTH: usize = 4;
/// How far from an instruction a static that it names can lie.
pub const MAX_CODE_REACH: u64 = 1 << 32;

const FP: u32 = 29;
const LR: u32 = 30;
const SP: u32 = 31;
/// Where a loop of stack probes, or a frame that is realigned, has its end worked out.
const SCRATCH: u32 = 9;

fn field(instruction: u32, lowest: u32, width: u32) -> u32 {
    instruction >> lowest & ((1 << width) - 1)
}

fn signed_field(instruction: u32, lowest: u32, width: u32) -> i64 {
    ((instruction << (32 - lowest - width)) as i32 >> (32 - width)).into()
}

/// Each whole instruction of `code`, which lies at `start`, with its address.
fn instructions(code: &[u8], start: u64) -> impl Iterator<Item = (u32, u64)> {
    let skipped = start.wrapping_neg() % 4;
    let words = code.get(skipped as usize..).unwrap_or_default().as_chunks().0.iter();
    words.zip(0..).map(move |(&word, index)| {
        (u32::from_le_bytes(word), start.wrapping_add(skipped + 4 * index))
    })
}

/// The destination, the source and the number of an `add` or a `sub` of a constant.
fn addition(it: u32) -> Option<(u32, u32, i64)> {
    let number = i64::from(field(it, 10, 12)) << (12 * field(it, 22, 1));
    let number = if field(it, 30, 1) == 1 { -number } else { number };
    (it & 0xbf80_0000 == 0x9100_0000).then_some((field(it, 0, 5), field(it, 5, 5), number))
}

/// The destination of an `adr` or an `adrp`, and the address that it gets.
fn address_loaded(it: u32, at: u64) -> Option<(u32, u64)> {
    let offset = signed_field(it, 5, 19) << 2 | i64::from(field(it, 29, 2));
    let address = match it & 0x9f00_0000 {
        0x1000_0000 => at.wrapping_add_signed(offset),
        0x9000_0000 => (at & !0xfff).wrapping_add_signed(offset << 12),
        _ => return None,
    };
    Some((field(it, 0, 5), address))
}

pub(super) fn touches_memory(it: u32) -> bool {
    let (is_sve, is_zeroing) = (it & 0x9e00_0000 == 0x8400_0000, it & !31 == 0xd50b_7420);
    it & 0x0a00_0000 == 0x0800_0000 || is_sve || is_zeroing
}

/// The length and the effect of the instruction that `code` starts with, which lies at `address`.
pub fn decode(code: &[u8], address: u64) -> Option<(usize, Effect)> {
    Some((4, effect(u32::from_le_bytes(*code.first_chunk()?), address)))
}

fn effect(it: u32, at: u64) -> Effect {
    let relative = |lowest, width| at.wrapping_add_signed(signed_field(it, lowest, width) * 4);
    let is = |mask: u32, value: u32| it & mask == value;
    match addition(it) {
        Some((SP, SP, number)) => Effect::MoveSp(number),
        Some((SP, FP, number)) => Effect::SpFromFp(number),
        Some((FP, SP, number)) => Effect::FpFromSp(number),
        Some((SP, ..)) => Effect::LoseSp,
        // An `and` with a constant, and an `add` or a `sub` of a register, to the stack pointer.
        _ if is(0xff80_001f, 0x9200_001f) || is(0xbfe0_001f, 0x8b20_001f) => Effect::LoseSp,
        // bl and b
        _ if is(0xfc00_0000, 0x9400_0000) => Effect::Call(Call::To(relative(0, 26))),
        _ if is(0xfc00_0000, 0x1400_0000) => Effect::Jump(Call::To(relative(0, 26))),
        // b.cond, cbz and tbz, and their opposites
        _ if is(0xff00_0000, 0x5400_0000) => Effect::Branch(relative(5, 19)),
        _ if is(0x7e00_0000, 0x3400_0000) => Effect::Branch(relative(5, 19)),
        _ if is(0x7e00_0000, 0x3600_0000) => Effect::Branch(relative(5, 14)),
        // br, blr and ret, with or without authentication
        _ if is(0xfeff_0000, 0xd61f_0000) => Effect::Jump(Call::Computed),
        _ if is(0xfeff_0000, 0xd63f_0000) => Effect::Call(Call::Computed),
        _ if is(0xffff_0000, 0xd65f_0000) => Effect::Return,
        // brk and udf
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Effect::Stop,
        _ => transfer(it).unwrap_or(Effect::None),
    }
}

/// A load or a store through the stack pointer, of one register or of a pair.
fn transfer(it: u32) -> Option<Effect> {
    let (is_vector, size) = (field(it, 26, 1) == 1, field(it, 30, 2));
    // The indexing is 1 if the stack pointer moves after the access, and 3 if it moves before.
    let (offset, indexing, second) = match it & 0x3b00_0000 {
        _ if field(it, 5, 5) != SP => return None,
        0x2800_0000 | 0x2900_0000 => {
            let scale = if is_vector { 4 << size } else { 4 << (size >> 1) };
            (signed_field(it, 15, 7) * scale, field(it, 23, 2), Some(field(it, 10, 5)))
        }
        0x3800_0000 if field(it, 21, 1) == 0 => (signed_field(it, 12, 9), field(it, 10, 2), None),
        0x3900_0000 => (i64::from(field(it, 10, 12)) << size, 0, None),
        _ => return None,
    };
    let is_whole = !is_vector && size == if second.is_some() { 2 } else { 3 };
    let first_at = if indexing == 1 { 0 } else { offset };
    let [fp_at, lr_at] = [FP, LR].map(|register| match register {
        _ if !is_whole => None,
        _ if register == field(it, 0, 5) => Some(first_at),
        _ => (Some(register) == second).then_some(first_at + 8),
    });
    let transfer = Transfer { fp_at, lr_at, move_sp: if indexing & 1 == 1 { offset } else { 0 } };
    Some(if field(it, 22, 1) == 1 { Effect::Restore(transfer) } else { Effect::Save(transfer) })
}

/// How far a function's prologue moves the stack pointer below the frame pointer. That is the
/// frame's size unless it also realigns or grows the frame.
pub fn least_frame_size(function: &[u8]) -> u64 {
    let mut code = instructions(function, 0).map(|(it, at)| (it, effect(it, at)));
    let below_fp = code.find_map(|(_, effect)| match effect {
        Effect::FpFromSp(offset) => Some(offset),
        _ => None,
    });
    let Some(mut size) = below_fp else { return 0 };
    let mut has_scratch = false;
    for (it, effect) in code {
        match (addition(it), effect) {
            (Some((SCRATCH, SP | SCRATCH, number @ ..0)), _) => {
                (size, has_scratch) = (size - number, true);
            }
            // The loop of probes goes no further than the scratch register.
            (_, Effect::MoveSp(..0)) if has_scratch => {}
            (_, Effect::MoveSp(number @ ..0)) => size -= number,
            (_, Effect::Branch(_)) if has_scratch => has_scratch = false,
            (_, Effect::None | Effect::Save(_)) => {}
            (_, Effect::Restore(Transfer { move_sp: 0, .. })) => {}
            _ => break,
        }
    }
    size.max(0) as u64
}

/// The call that `code` is, if it is one. `next` is the address after it.
pub fn call_before(code: [u8; CALL_LENGTH], next: u64) -> Option<Call> {
    match effect(u32::from_le_bytes(code), next.wrapping_sub(4)) {
        Effect::Call(call) if next.is_multiple_of(4) => Some(call),
        _ => None,
    }
}

/// The pointer that the code at `start` jumps through, if it is a linker's stub.
pub fn stub_pointer(code: &[u8], start: u64) -> Option<u64> {
    const BTI_C: u32 = 0xd503_245f;
    let mut code = instructions(code, start).skip_while(|&(it, _)| it == BTI_C);
    let ((first, at), (second, _)) = (code.next()?, code.next()?);
    // adrp x16, page; ldr x17, [x16, offset]
    let (16, page) = address_loaded(first, at)? else { return None };
    let offset = u64::from(field(second, 10, 12)) * 8;
    (second & 0xffc0_03ff == 0xf940_0211).then_some(page.wrapping_add(offset))
}

/// Whether `code`, which lies at `start`, puts `address` in a register.
pub fn refers_to(code: &[u8], start: u64, address: u64) -> bool {
    addresses_in(code, start).any(|it| it == address)
}

/// The addresses that `code`, which lies at `start`, puts in registers. Each takes an `adr`, or an
/// `adrp` of its page and a later `add`.
pub fn addresses_in(code: &[u8], start: u64) -> impl Iterator<Item = u64> {
    let mut loaded = [None; 32];
    instructions(code, start).filter_map(move |(it, at)| match address_loaded(it, at) {
        Some((register, address)) => {
            loaded[register as usize] = Some(address);
            (field(it, 31, 1) == 0).then_some(address)
        }
        None => {
            let (_, source, number) = addition(it)?;
            Some(loaded[source as usize]?.wrapping_add_signed(number))
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(instructions: &[u32]) -> Vec<u8> {
        instructions.iter().flat_map(|it| it.to_le_bytes()).collect()
    }

    /// paciasp; stp x29, x30, [sp, #-32]!; str x28, [sp, #16]; mov x29, sp
    const OPENING: &[u32] = &[0xd503_233f, 0xa9be_7bfd, 0xf900_0bfc, 0x9100_03fd];
    const BL: u32 = 0x97ff_fffc;

    #[test]
    fn a_prologue_gives_the_least_size_of_its_frame() {
        let size = |rest: &[u32]| least_frame_size(&bytes(&[OPENING, rest].concat()));
        let (page, probe, sub_48) = (0xd140_07ff, 0xf900_03ff, 0xd100_c3ff);
        assert_eq!(size(&[BL, sub_48]), 0);
        assert_eq!(size(&[page, probe, page, probe, sub_48]), 8240);
        // sub x9, sp, #50, lsl #12; the loop, with its cmp and b.ne; and the rest of the frame
        let probes = [0xd140_cbe9, page, 0xeb29_63ff, probe, 0x54ff_ffa1, sub_48];
        assert_eq!(size(&probes), 50 * 4096 + 48);
        // sub sp, sp, #48; stp x29, x30, [sp, #32]; add x29, sp, #32
        assert_eq!(least_frame_size(&bytes(&[sub_48, 0xa902_7bfd, 0x9100_83fd])), 32);
    }

    #[test]
    fn calls_are_told_from_other_instructions() {
        let call = |it: u32| call_before(it.to_le_bytes(), 0x104);
        let (blr, br) = (0xd63f_0100, 0xd61f_0100);
        assert_eq!([BL, blr, br].map(call), [Some(Call::To(0xf0)), Some(Call::Computed), None]);
    }

    #[test]
    fn a_static_and_a_stubs_pointer_are_found_in_the_code_that_names_them() {
        // adrp x16, two pages on; ldr x17, [x16, #24]; add x16, x16, #24; br x17
        let stub = bytes(&[0xd000_0010, 0xf940_0e11, 0x9100_6210, 0xd61f_0220]);
        assert_eq!(stub_pointer(&stub, 0x1010), Some(0x3018));
        assert_eq!(stub_pointer(&stub[4..], 0x1014), None);
        let unaligned = [&[0], &stub[..]].concat();
        let found = [0x3018, 0x3000, 0x3020].map(|it| refers_to(&unaligned, 0x100f, it));
        assert_eq!(found, [true, false, false]);
    }

    #[test]
    fn any_bytes_are_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let code = bytes(&[OPENING, &[(); 8].map(|()| random.u32(..))].concat());
            let start = u64::MAX - random.u64(..64);
            assert!(least_frame_size(&code) < 1 << 34);
            assert!(
                !refers_to(&code[16..], start, 1 << 60) && decode(&code[16..], start).is_some()
            );
        }
    }
}
