//! One step up the stack by a module's unwind tables.
//!
//! gimli runs the tables. framehop cannot read those of a function that signs its return address, as
//! the C library's do in recent distributions, and it does not say when it needs the link register.

use std::ops::Deref;

use gimli::{AArch64, CfaRule, Register, RegisterRule, UnwindContext, Vendor};

use super::without_signature;
use crate::sys::arch::{Registers, Step, Tables};

/// How many addresses have their rule remembered.
const REMEMBERED: usize = 509;

/// How to find one instruction's caller. The offsets of the saved registers are from its stack pointer.
#[derive(Clone, Copy)]
enum Rule {
    /// The caller's stack pointer is `offset` above `base`. A register that is not saved is unchanged.
    Frame {
        base: Register,
        offset: i64,
        fp_at: Option<i64>,
        lr_at: Option<i64>,
    },
    Root,
    Unsupported,
}

/// The guess for code with no tables: it has no frame.
const FRAMELESS: Rule = Rule::Frame { base: AArch64::SP, offset: 0, fp_at: None, lr_at: None };

pub struct Unwinder<Bytes> {
    modules: Vec<Tables<Bytes>>,
    context: UnwindContext<usize>,
    /// Addresses, each at its remainder, with its rule.
    rules: Box<[Option<(u64, Rule)>]>,
}

impl<Bytes: Deref<Target = [u8]> + Clone> Unwinder<Bytes> {
    pub fn new() -> Self {
        let rules = vec![None; REMEMBERED].into();
        Self { modules: Vec::new(), context: UnwindContext::new(), rules }
    }

    pub fn add_module(&mut self, tables: &Tables<Bytes>) {
        self.modules.push(tables.clone());
        self.rules.fill(None);
    }

    pub fn remove_module(&mut self, base: u64) {
        self.modules.retain(|tables| tables.extent.start != base);
        self.rules.fill(None);
    }

    /// `returning` says that `pc` is a return address. The caller of an innermost frame that has no
    /// tables is a guess.
    pub fn step(
        &mut self,
        registers: Registers,
        returning: bool,
        mut read_stack: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let (base, offset, fp_at, lr_at) =
            match self.rule_at(registers.pc.wrapping_sub(returning.into())) {
                Rule::Frame { base, offset, fp_at, lr_at } => (base, offset, fp_at, lr_at),
                Rule::Root => return Step::Root,
                Rule::Unsupported => return Step::Lost,
            };
        let base = match base {
            AArch64::SP => registers.sp,
            AArch64::X29 if registers.fp == 0 => return Step::NeedsFramePointer,
            AArch64::X29 => registers.fp,
            // A function with a large frame first touches each page of it, in a loop up to this one.
            AArch64::X9 => registers.probe_end,
            _ => return Step::Lost,
        };
        let mut caller = || {
            let least = registers.sp.checked_add(returning.into())?;
            let sp = base.checked_add_signed(offset).filter(|&sp| sp >= least)?;
            let mut saved = |at| read_stack(sp.checked_add_signed(at)?);
            let pc = match lr_at {
                Some(at) => saved(at).filter(|&pc| pc != 0)?,
                // A function that has made a call has lost what the link register held.
                None => Some(registers.lr).filter(|_| !returning)?,
            };
            let fp = fp_at.map_or(Some(registers.fp), saved)?;
            Some(Registers { pc: without_signature(pc), sp, fp, ..Registers::default() })
        };
        caller().map_or(Step::Lost, Step::Caller)
    }

    fn rule_at(&mut self, address: u64) -> Rule {
        let index = address as usize % REMEMBERED;
        let known = self.rules[index].filter(|known| known.0 == address);
        let rule = known.map_or_else(|| self.read_rule(address), |known| known.1);
        self.rules[index].insert((address, rule)).1
    }

    fn read_rule(&mut self, address: u64) -> Rule {
        let tables = self.modules.iter().find(|tables| tables.extent.contains(&address));
        let Some((tables, entry)) =
            tables.and_then(|it| Some((it, it.entry_at(address - it.bias)?)))
        else {
            return FRAMELESS;
        };
        let ((mut frames, bases), offset) = (tables.section(), address.wrapping_sub(tables.bias));
        frames.set_vendor(Vendor::AArch64);
        let Ok(row) = entry.unwind_info_for_address(&frames, &bases, &mut self.context, offset)
        else {
            return Rule::Unsupported;
        };
        let [fp, lr] =
            [AArch64::X29, entry.cie().return_address_register()].map(|it| row.register(it));
        let saved_at = |rule: &Option<RegisterRule<usize>>| match *rule {
            Some(RegisterRule::Offset(at)) => Some(Some(at)),
            None | Some(RegisterRule::SameValue) => Some(None),
            _ => None,
        };
        match (row.cfa(), saved_at(&fp), saved_at(&lr)) {
            _ if lr == Some(RegisterRule::Undefined) => Rule::Root,
            (&CfaRule::RegisterAndOffset { register: base, offset }, Some(fp_at), Some(lr_at)) => {
                Rule::Frame { base, offset, fp_at, lr_at }
            }
            _ => Rule::Unsupported,
        }
    }
}
