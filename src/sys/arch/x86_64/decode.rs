//! The length of any instruction, and what it does to the stack and to the flow of control.

use crate::sys::arch::{Call, Effect, Transfer};

pub const MAX_INSTRUCTION_LENGTH: usize = 15;

const RSP: u8 = 4;
const RBP: u8 = 5;

/// The operands that an instruction's ModRM byte gives.
#[derive(Clone, Copy, Default)]
struct Operands {
    /// A register, or in the low three bits a further part of the opcode.
    register: u8,
    other: Operand,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Operand {
    Register(u8),
    /// Memory at an offset from a register, or from the next instruction.
    Based(u8, i64),
    Relative(i64),
    #[default]
    Other,
}

/// The length and the effect of the instruction that `code` starts with, which lies at `address`.
pub fn decode(code: &[u8], address: u64) -> Option<(usize, Effect)> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, mut rest) = code.split_at(code.iter().take_while(is_prefix).count());
    let rex = prefixes.last().copied().filter(|last| last >> 4 == 4).unwrap_or(0);
    let (map, opcode) = read_opcode(&mut rest)?;
    let operands = match has_operands(map, opcode) {
        true => read_operands(&mut rest, rex)?,
        false => Operands::default(),
    };
    let (is_wide, group) = (rex & 8 != 0, operands.register & 7);
    let full = if prefixes.contains(&0x66) && !is_wide { 2 } else { 4 };
    let immediate_length = match (map, opcode) {
        (0, 0..0x40) => [0, 0, 0, 0, 1, full, 0, 0][usize::from(opcode & 7)],
        (0, 0xa0..=0xa3) => 8,
        (0, 0xb8..=0xbf) if is_wide => 8,
        (0, 0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7) => full,
        (0, 0xf7) if group < 2 => full,
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => 4,
        (0, 0xc8) => 3,
        (0, 0xc2 | 0xca) => 2,
        (0, 0xf6) if group < 2 => 1,
        (0, 0x6a | 0x6b | 0x70..=0x80 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1 | 0xc6 | 0xcd) => 1,
        (0, 0xe0..=0xe7 | 0xeb) | (3, _) => 1,
        (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) => 1,
        _ => 0,
    };
    let immediate = read_number(&mut rest, immediate_length)?;
    let length = code.len() - rest.len();
    let relative = |offset| address.wrapping_add(length as u64).wrapping_add_signed(offset);
    let indirect = match operands.other {
        Operand::Relative(offset) => Call::Through(relative(offset)),
        _ => Call::Computed,
    };
    let effect = match (map, opcode) {
        (0, 0x70..=0x7f | 0xe0..=0xe3) | (1, 0x80..=0x8f) => Effect::Branch(relative(immediate)),
        (0, 0xe8) => Effect::Call(Call::To(relative(immediate))),
        (0, 0xe9 | 0xeb) => Effect::Jump(Call::To(relative(immediate))),
        (0, 0xff) if group == 2 => Effect::Call(indirect),
        (0, 0xff) if group == 4 => Effect::Jump(indirect),
        (0, 0xc3) => Effect::Return,
        (0, 0xcc | 0xf4) | (1, 0x0b) => Effect::Stop,
        (0, _) => on_stack(opcode, rex, operands, immediate),
        _ => Effect::None,
    };
    Some((length, effect))
}

/// What an instruction with a one-byte opcode does to the stack pointer and the frame pointer.
fn on_stack(opcode: u8, rex: u8, Operands { register, other }: Operands, number: i64) -> Effect {
    use Operand::{Based, Register};
    let fp_at = |offset, move_sp| Transfer { fp_at: Some(offset), lr_at: None, move_sp };
    let (is_rbp, group) = (opcode & 7 == RBP && rex & 1 == 0, register & 7);
    match (opcode, register, other) {
        // push and pop
        (0x50..=0x57, ..) if is_rbp => Effect::Save(fp_at(-8, -8)),
        (0x58..=0x5f, ..) if is_rbp => Effect::Restore(fp_at(0, 8)),
        (0x50..=0x57 | 0x68 | 0x6a | 0x9c, ..) => Effect::MoveSp(-8),
        (0xff, ..) if group == 6 => Effect::MoveSp(-8),
        (0x58..=0x5f | 0x8f | 0x9d, ..) => Effect::MoveSp(8),
        (0xc9, ..) => Effect::Leave,
        // add and sub
        (0x81 | 0x83, _, Register(RSP)) if group == 0 => Effect::MoveSp(number),
        (0x81 | 0x83, _, Register(RSP)) if group == 5 => Effect::MoveSp(-number),
        // lea
        (0x8d, RSP, Based(RSP, offset)) => Effect::MoveSp(offset),
        (0x8d, RSP, Based(RBP, offset)) => Effect::SpFromFp(offset),
        // mov
        (0x89, RBP, Register(RSP)) | (0x8b, RSP, Register(RBP)) => Effect::SpFromFp(0),
        (0x89, RSP, Register(RBP)) | (0x8b, RBP, Register(RSP)) => Effect::FpFromSp(0),
        // Any other write to `rsp`. Without a prefix the same number may mean a smaller register.
        (0x01 | 0x29 | 0x81 | 0x83 | 0x89, _, Register(RSP))
        | (0x03 | 0x2b | 0x8b | 0x8d, RSP, _)
            if rex & 8 != 0 =>
        {
            Effect::LoseSp
        }
        _ => Effect::None,
    }
}

/// Returns the number of the opcode's map, and the opcode.
fn read_opcode(code: &mut &[u8]) -> Option<(u8, u8)> {
    let (map, skipped) = match **code {
        [0x0f, 0x38, ..] => (2, 2),
        [0x0f, 0x3a, ..] => (3, 2),
        [0x0f, ..] => (1, 1),
        // These are the prefixes of AVX and AVX-512.
        [0xc5, ..] => (1, 2),
        [0xc4, map, ..] => ((map & 31).max(1), 3),
        [0x62, map, ..] => ((map & 7).max(1), 4),
        _ => (0, 0),
    };
    Some((map, code.split_off(..=skipped)?[skipped]))
}

fn has_operands(map: u8, opcode: u8) -> bool {
    match (map, opcode) {
        (0, 0..0x40) => opcode & 4 == 0,
        (0, 0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc6 | 0xc7) => true,
        (0, 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff) => true,
        (1, 0x05..=0x0b | 0x30..=0x37 | 0x77 | 0x80..=0x8f) => false,
        (1, 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf) => false,
        _ => map > 0,
    }
}

fn read_operands(code: &mut &[u8], rex: u8) -> Option<Operands> {
    let byte = *code.split_off_first()?;
    let (mode, low) = (byte >> 6, byte & 7);
    let index = if mode != 3 && low == RSP { Some(*code.split_off_first()?) } else { None };
    let base = index.map_or(low, |index| index & 7);
    let has_no_base = mode == 0 && base == RBP;
    let offset = read_number(code, if has_no_base { 4 } else { [0, 1, 4, 0][usize::from(mode)] })?;
    let is_indexed = index.is_some_and(|index| index >> 3 & 7 != RSP || rex & 2 != 0);
    let other = match (mode, base | (rex & 1) << 3) {
        (3, register) => Operand::Register(register),
        _ if has_no_base && index.is_none() => Operand::Relative(offset),
        _ if has_no_base || is_indexed => Operand::Other,
        (_, base) => Operand::Based(base, offset),
    };
    Some(Operands { register: byte >> 3 & 7 | (rex & 4) << 1, other })
}

/// Reads a signed number of up to eight bytes.
fn read_number(code: &mut &[u8], length: usize) -> Option<i64> {
    let bytes = code.split_off(..length)?;
    let sign = bytes.last().map_or(0, |&last| i64::from(last as i8) >> 8);
    Some(bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte)))
}
