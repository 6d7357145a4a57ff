//! One step up the stack by a module's unwind tables, through framehop.

use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder as _};

use crate::sys::arch::{Registers, Step, Tables};

/// This stands for a frame pointer that is not known. No memory has this address.
const UNKNOWN: u64 = 0xa << 60;

pub struct Unwinder<Bytes> {
    modules: UnwinderX86_64<Bytes>,
    cache: CacheX86_64,
}

impl<Bytes: Deref<Target = [u8]> + Clone + Default> Unwinder<Bytes> {
    pub fn new() -> Self {
        Self { modules: UnwinderX86_64::new(), cache: CacheX86_64::new() }
    }

    pub fn add_module(&mut self, tables: &Tables<Bytes>) {
        let extent = |(start, bytes): &(u64, Bytes)| Some(*start..start + bytes.len() as u64);
        let base = tables.extent.start;
        let sections = framehop::ExplicitModuleSectionInfo {
            base_svma: base - tables.bias,
            eh_frame_svma: extent(&tables.frames),
            eh_frame: Some(tables.frames.1.clone()),
            eh_frame_hdr_svma: extent(&tables.index),
            eh_frame_hdr: Some(tables.index.1.clone()),
            ..Default::default()
        };
        let module = framehop::Module::new(String::new(), tables.extent.clone(), base, sections);
        self.modules.add_module(module);
    }

    pub fn remove_module(&mut self, base: u64) {
        self.modules.remove_module(base);
    }

    /// `returning` says that `pc` is a return address. The caller of an innermost frame that has no
    /// tables is a guess.
    pub fn step(
        &mut self,
        Registers { pc, sp, fp, .. }: Registers,
        returning: bool,
        mut read_stack: impl FnMut(u64) -> Option<u64>,
    ) -> Step {
        let mut registers = UnwindRegsX86_64::new(pc, sp, if fp == 0 { UNKNOWN } else { fp });
        let address = match FrameAddress::from_return_address(pc) {
            Some(address) if returning => address,
            _ => FrameAddress::from_instruction_pointer(pc),
        };
        let mut last_read = None;
        let mut read = |address| read_stack(*last_read.insert(address)).ok_or(());
        // framehop does arithmetic on the stack's words, which may be garbage and make it panic.
        let step =
            || self.modules.unwind_frame(address, &mut registers, &mut self.cache, &mut read);
        match (catch_unwind(AssertUnwindSafe(step)), last_read) {
            (Ok(Ok(Some(_))), _) if registers.ip() != 0 => Step::Caller(Registers {
                pc: registers.ip(),
                sp: registers.sp(),
                fp: Some(registers.bp()).filter(|&fp| fp != UNKNOWN).unwrap_or(0),
                ..Registers::default()
            }),
            (Ok(Ok(None)), None) => Step::Root,
            (Ok(Err(_)), Some(UNKNOWN)) => Step::NeedsFramePointer,
            _ => Step::Lost,
        }
    }
}
