//! Damaged binaries: as files with symbols, and as modules in memory.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use loopwatch::record::Report;
use object::{Object, ObjectSection};
use serde_json::json;

use crate::target::unwind::Module;

const BUILD_ID: &str = "0123456789abcdef";

/// Where the fuzzer's own files go.
fn scratch(name: &str) -> PathBuf {
    Path::new(&crate::setting("FUZZ_CORPUS")).with_extension(name)
}

/// Builds `subject/lib.rs`, and gives the library's path.
pub fn build_subject(flags: &[&str]) -> PathBuf {
    let built = Command::new("rustc")
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/subject"))
        .args(["lib.rs", "--crate-name=shop", "--edition=2024", "--crate-type=cdylib"])
        .args(["-O", "-Clto", "-Cpanic=abort", "-Cforce-unwind-tables", "-Clink-arg=-nostartfiles"])
        .arg(format!("-Clink-arg=-Wl,--build-id=0x{BUILD_ID}"))
        .args(flags)
        .arg("-o")
        .arg(scratch("so"))
        .status();
    assert!(built.unwrap().success());
    scratch("so")
}

pub fn subjects() -> Vec<Vec<u8>> {
    let builds: [&[&str]; 4] = [
        &["-Cdebuginfo=line-tables-only"],
        &["-Cdebuginfo=limited", "-Cdwarf-version=5"],
        &["-Cdebuginfo=full", "-Csymbol-mangling-version=v0"],
        &["-Cstrip=debuginfo"],
    ];
    builds.map(|flags| std::fs::read(build_subject(flags)).unwrap()).into()
}

/// Addresses all through a binary's code, and at the ends of the range.
fn addresses_in(binary: &[u8]) -> impl Iterator<Item = u64> {
    let file = object::File::parse(binary).ok();
    let start = file.and_then(|file| Some(file.section_by_name(".text")?.address())).unwrap_or(0);
    (0..24).map(move |step| start.wrapping_add(step * 9)).chain([0, u64::MAX])
}

/// A report from a stripped copy of `binary`.
pub fn report_on(binary: &[u8]) -> Vec<u8> {
    let frames = addresses_in(binary).map(|offset| json!({"build_id": BUILD_ID, "offset": offset}));
    let frames = Vec::from_iter(frames);
    let stack = json!({"seconds": 1, "cause": "cpu", "handler_frames": 20, "frames": frames});
    let stall = json!({"loop": 0, "cause": "cpu", "duration_seconds": 1, "stacks": [stack]});
    json!({"version": 1, "build_id": BUILD_ID, "stalls": [stall]}).to_string().into()
}

pub fn read_symbols(binary: &[u8]) {
    static FILE: LazyLock<(PathBuf, std::fs::File)> =
        LazyLock::new(|| (scratch("input"), std::fs::File::create(scratch("input")).unwrap()));
    FILE.1.write_all_at(binary, 0).and_then(|()| FILE.1.set_len(binary.len() as u64)).unwrap();
    let mut report = Report::parse(&report_on(binary)).unwrap();
    if report.symbolize(&FILE.0).is_ok() {
        let frames = &report.stalls[0].stacks[0].frames;
        let called = frames.iter().filter(|frame| !frame.inlined).map(|frame| frame.offset);
        assert!(called.eq(addresses_in(binary)), "a frame was lost or doubled");
    }
}

/// Treats the file's bytes as a loaded module. That works since the subject's headers and tables
/// are in its first segment, where file offsets and addresses agree.
pub fn read_as_loaded(binary: &[u8]) {
    let base = binary.as_ptr().expose_provenance() as u64;
    let target = crate::stacks::this_process();
    let Some(module) = Module::read(&*target, base, PathBuf::new(), 0) else { return };
    let Some(tables) = module.tables(&*target) else { return };
    crate::sys::arch::Unwinder::new().add_module(&tables);
    for address in addresses_in(binary) {
        assert!(tables.function_extent(address).is_none_or(|function| function.start <= address));
    }
}
