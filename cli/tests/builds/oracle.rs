//! Compares our reader of debug information with addr2line, all through a binary.

use std::collections::BTreeSet;
use std::convert::Infallible;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use loopwatch::record::Report;
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use serde_json::json;

use crate::build::{LIMITED, LIMITED_LTO, LINES};

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn the_middle_of_each_function_has_the_frames_and_lines_that_addr2line_gives() {
    for build in [&LIMITED, &LIMITED_LTO, &LINES] {
        let bytes = std::fs::read(&**build).unwrap();
        let file = object::File::parse(&*bytes).unwrap();
        let section = |id: SectionId| {
            let data = file.section_by_name(id.name()).map(|section| section.data().unwrap());
            Ok::<_, Infallible>(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
        };
        let oracle = addr2line::Context::from_dwarf(Dwarf::load(section).unwrap()).unwrap();
        let functions = file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
        let offsets = BTreeSet::from_iter(functions.map(|it| it.address() + it.size() / 2));
        assert!(offsets.len() > 500);

        let id = file.build_id().unwrap().unwrap().iter().map(|byte| format!("{byte:02x}"));
        let id = String::from_iter(id);
        let stacks = offsets.iter().map(|it| json!({"frames": [{"build_id": id, "offset": it}]}));
        let report = json!({"version": 1, "stalls": [{"stacks": Vec::from_iter(stacks)}]});
        let mut report = Report::parse(report.to_string().as_bytes()).unwrap();
        report.symbolize(build).unwrap();

        for (&offset, stack) in offsets.iter().zip(&report.stalls[0].stacks) {
            let mut expected = oracle.find_frames(offset).skip_all_loads().unwrap();
            let expected = Vec::from_iter(std::iter::from_fn(|| expected.next().unwrap()));
            assert_eq!(stack.frames.len(), expected.len().max(1), "{offset:#x}");
            // The destructor of a future is given no line, on purpose.
            let pairs = stack.frames.iter().zip(expected);
            for (frame, expected) in pairs.filter(|it| !it.0.name().starts_with("dropping")) {
                let (file, line) = expected.location.map_or((None, None), |it| (it.file, it.line));
                assert_eq!(frame.line, line, "{offset:#x}: {frame}");
                let is_same =
                    file.zip(frame.file.as_deref()).is_some_and(|it| it.0.ends_with(it.1));
                assert!(is_same || line.is_none(), "{offset:#x}: {frame} is in {file:?}");
            }
        }
    }
}
