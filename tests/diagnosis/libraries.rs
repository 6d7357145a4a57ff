//! Libraries that come and go while the process runs.

use std::ffi::CString;
use std::path::Path;
use std::process::Command;

use loopwatch::Runtime;
use loopwatch::record::{Cause, Frame, Stack};

use crate::process::{self, with_and_without_perf};
use crate::watching::*;

/// The sleep is on line 5 and the spin on line 7.
const PLUGIN: &str = "#[unsafe(no_mangle)]
pub extern \"C\" fn stall(sleep: bool) -> u8 { std::hint::black_box(NAME(sleep)) }
#[inline(never)] fn NAME(sleep: bool) -> u8 {
    let (start, length) = (std::time::Instant::now(), std::time::Duration::from_millis(200));
    if sleep { std::thread::sleep(length) }
    // If it slept, there is nothing left to spin for.
    while start.elapsed() < length {}
    std::hint::black_box(1)
}";

/// Builds the plugins before the test's own process starts, since that may not be able to.
fn with_plugins(body: impl FnOnce(&Path)) {
    const DIRECTORY: &str = "TEST_PLUGINS";
    if process::role().is_some() {
        return with_and_without_perf(|| body(std::env::var(DIRECTORY).unwrap().as_ref()));
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o777))
        .unwrap();
    for name in ["first", "other"] {
        std::fs::write(directory.path().join(format!("{name}.rs")), PLUGIN.replace("NAME", name))
            .unwrap();
        let flags = ["--edition=2024", "--crate-type=cdylib", "-O", "-Cdebuginfo=line-tables-only"];
        assert!(
            Command::new("rustc")
                .args(flags)
                .arg(directory.path().join(format!("{name}.rs")))
                .arg("--out-dir")
                .arg(directory.path())
                .status()
                .unwrap()
                .success()
        );
    }
    for role in ["perf", "no perf"] {
        process::end_of(
            process::unprivileged(role).env(DIRECTORY, directory.path()).spawn().unwrap(),
        )
        .passed();
    }
}

/// Stalls in the library at `path`, and gives the frames of the heaviest stack that lie in it.
fn stall_in(runtime: &Runtime, path: &Path, sleep: bool, once_loaded: impl FnOnce()) -> Vec<Frame> {
    let library = unsafe {
        libc::dlopen(CString::new(path.to_str().unwrap()).unwrap().as_ptr(), libc::RTLD_NOW)
    };
    let stall: extern "C" fn(bool) -> u8 =
        unsafe { std::mem::transmute(libc::dlsym(library, c"stall".as_ptr())) };
    once_loaded();
    let line = run(runtime, "plugin", move || (stall(sleep), line!()).1);
    assert_eq!(unsafe { libc::dlclose(library) }, 0);
    let stall = stalls_of(runtime, "plugin").pop().unwrap();
    assert_eq!(
        (stall.cause, site_line(&stall)),
        (if sleep { Cause::Sleep } else { Cause::Cpu }, Some(line)),
        "{stall}"
    );
    // A record cuts its lightest stacks back to the site, and together those may be the heaviest.
    let in_library = |stack: &Stack| {
        let frames = stack.frames.iter().map(|frame| (**frame).clone());
        Vec::from_iter(
            frames.filter(|it| it.module.as_deref() == path.file_name().unwrap().to_str()),
        )
    };
    stall.stacks.iter().map(in_library).find(|frames| !frames.is_empty()).unwrap_or_default()
}

#[test]
fn code_in_a_library_loaded_later_has_its_names_and_lines() {
    with_plugins(|directory| {
        let runtime = runtime();
        // The second is likely to be loaded where the first was.
        for (name, sleep, line) in
            [("first", true, 5), ("other", false, 7), ("first", false, 7), ("other", true, 5)]
        {
            let frames = stall_in(&runtime, &directory.join(format!("lib{name}.so")), sleep, || ());
            let frame = frames
                .iter()
                .find(|frame| frame.function.as_deref() == Some(&format!("{name}::{name}")));
            assert_eq!(frame.and_then(|frame| frame.line), Some(line), "{frames:#?}");
        }
    });
}

#[test]
fn a_library_replaced_on_disk_gives_no_names_rather_than_wrong_ones() {
    with_plugins(|directory| {
        let [path, next] = ["live", "next"]
            .map(|name| directory.join(format!("{name}-{}.so", std::process::id())));
        std::fs::copy(directory.join("libfirst.so"), &path).unwrap();
        std::fs::copy(directory.join("libother.so"), &next).unwrap();
        let frames = stall_in(&runtime(), &path, true, || std::fs::rename(&next, &path).unwrap());
        assert!(
            !frames.is_empty()
                && frames.iter().all(|frame| frame.function.is_none() && frame.build_id.is_some()),
            "{frames:#?}"
        );
    });
}
