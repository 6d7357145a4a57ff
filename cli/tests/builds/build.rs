//! Builds the program in `program/` in each of the ways that the tests need.
//!
//! Each build is made once, by the first test that asks for it. All of them link the same compiled
//! dependencies and differ only in the flags of the program's own crate, which holds every site.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use crate::run::succeed;

pub type Build = LazyLock<PathBuf>;

pub static LIMITED: Build = Build::new(|| build("limited", &[], ""));
pub static LIMITED_EDITED: Build = Build::new(|| build("limited-edited", &[], EDIT));
pub static LIMITED_DEV: Build = Build::new(|| build("limited-dev", &[DEV], ""));
pub static LIMITED_LTO: Build = Build::new(|| build("limited-lto", &[FAT_LTO], ""));
pub static LINES: Build = Build::new(|| build("lines", &[LINE_TABLES], ""));
pub static LINES_EDITED: Build = Build::new(|| build("lines-edited", &[LINE_TABLES], EDIT));
pub static LINES_LTO: Build = Build::new(|| build("lines-lto", &[LINE_TABLES, FAT_LTO], ""));
pub static PLAIN: Build = Build::new(|| build("plain", &[NO_DEBUG], ""));
pub static PACKED: Build = Build::new(|| build("packed", &[PACK], ""));
pub static PACKED_DWARF_5: Build = Build::new(|| build("packed-5", &[PACK, DWARF_5], ""));
pub static UNPACKED: Build = Build::new(|| build("unpacked", &["-Csplit-debuginfo=unpacked"], ""));

/// An edited build has these two lines above each of its files.
const EDIT: &str = "// One more line,\n// and another.\n";

// These are the flags that cargo passes for the profile settings of the same meaning.
const DEV: &str = "-Copt-level=0 -Cdebug-assertions=on -Cincremental=incremental";
const FAT_LTO: &str = "-Clto=fat -Ccodegen-units=1";
const LINE_TABLES: &str = "-Cdebuginfo=line-tables-only";
const PACK: &str = "-Csplit-debuginfo=packed";
const DWARF_5: &str = "-Cdwarf-version=5";
const NO_DEBUG: &str = "-Cdebuginfo=0 -Cstrip=debuginfo";

const MANIFEST: &str = r#"
[package]
name = "program"
edition = "2024"
[workspace]
[dependencies]
backtrace = "0.3"
libc = "0.2"
loopwatch = { path = "LIBRARY", features = ["tokio"] }
parking_lot = "0.12"
serde_json = "1"
tokio = { version = "1", features = ["rt-multi-thread"] }
[profile.release]
debug = "limited"
"#;

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("builds")
}

fn build(name: &str, flags: &[&str], preface: &str) -> PathBuf {
    let files = [
        ("src/main.rs", include_str!("program/main.rs")),
        ("src/shapes.rs", include_str!("program/shapes.rs")),
        ("src/tasks.rs", include_str!("program/tasks.rs")),
        ("src/faults.rs", include_str!("../../../tests/diagnosis/faults.rs")),
    ];
    let files = files.map(|(file, text)| (file, format!("{preface}{text}")));
    build_from(name, &files, |_| {
        flags.iter().flat_map(|it| it.split(' ')).map(Into::into).collect()
    })
}

/// Returns the path of the executable. Its sources are deleted, as they are in production. `flags`
/// is given the project's directory.
pub fn build_from(
    name: &str,
    files: &[(&str, String)],
    flags: impl FnOnce(&Path) -> Vec<String>,
) -> PathBuf {
    let library = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let root = root();
    let (project, target) = (root.join(format!("{name}-source")), root.join("target"));

    // Every build writes the same file in the target directory, so only one may run at a time.
    static TARGET_LOCK: Mutex<()> = Mutex::new(());
    let _guard = TARGET_LOCK.lock();
    fs::create_dir_all(project.join("src")).unwrap();
    fs::write(project.join("Cargo.toml"), MANIFEST.replace("LIBRARY", library.to_str().unwrap()))
        .unwrap();
    fs::copy(library.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    for (file, text) in files {
        fs::write(project.join(file), text).unwrap();
    }
    let mut cargo = Command::new("cargo");
    cargo.current_dir(&project).args(["rustc", "--release", "--target-dir"]).arg(&target);
    cargo.arg("--").args(flags(&project));
    // With bitcode in them, the same dependencies serve the LTO builds too.
    succeed(cargo.env("RUSTFLAGS", "-Cembed-bitcode=yes"));
    fs::remove_dir_all(project).unwrap();
    // cargo does not know of a `.dwp` that only the flags asked for, and leaves it in `deps`.
    for file in fs::read_dir(target.join("release/deps")).unwrap().map(|it| it.unwrap().path()) {
        if file.extension().is_some_and(|extension| extension == "dwp") {
            fs::rename(file, root.join(format!("{name}.dwp"))).unwrap();
        }
    }
    copy(&target.join("release/program"), root.join(name))
}

/// Copies an executable in another process. If this one had the copy open for writing, a child that
/// another test forks could inherit the descriptor, and running the copy would fail with `ETXTBSY`.
pub fn copy(from: &Path, to: PathBuf) -> PathBuf {
    succeed(Command::new("cp").arg(from).arg(&to));
    to
}
