//! A module's unwind tables, as each CPU's unwinder takes them.

use std::ops::{Deref, Range};

use gimli::{BaseAddresses, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, UnwindSection};

type Slice<'a> = EndianSlice<'a, NativeEndian>;

#[derive(Clone)]
pub struct Tables<Bytes> {
    /// Where the module is loaded.
    pub extent: Range<u64>,
    /// What to take from an address in memory to get the address in the file.
    pub bias: u64,
    /// `.eh_frame_hdr` and `.eh_frame`, each with its address in the file.
    pub index: (u64, Bytes),
    pub frames: (u64, Bytes),
}

impl<Bytes: Deref<Target = [u8]>> Tables<Bytes> {
    /// The function that holds an address of the file, if the tables describe one.
    pub fn function_extent(&self, offset: u64) -> Option<Range<u64>> {
        self.entry_at(offset).map(|entry| entry.initial_address()..entry.end_address())
    }

    pub(super) fn entry_at(&self, offset: u64) -> Option<gimli::FrameDescriptionEntry<Slice<'_>>> {
        let (frames, bases) = self.section();
        let index = EhFrameHdr::new(&self.index.1, NativeEndian).parse(&bases, 8).ok()?;
        index.table()?.fde_for_address(&frames, &bases, offset, EhFrame::cie_from_offset).ok()
    }

    pub(super) fn section(&self) -> (EhFrame<Slice<'_>>, BaseAddresses) {
        let bases =
            BaseAddresses::default().set_eh_frame_hdr(self.index.0).set_eh_frame(self.frames.0);
        (EhFrame::new(&self.frames.1, NativeEndian), bases)
    }
}
