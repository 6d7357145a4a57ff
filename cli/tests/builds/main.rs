//! The watch in the builds that users ship, and `loopwatch symbolize` on the stripped one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use loopwatch::record::{Cause, Report, Site, Stall};

const MANIFEST: &str = r#"
[package]
name = "subject"
edition = "2024"
[workspace]
[dependencies]
backtrace = "0.3"
libc = "0.2"
loopwatch = { path = "LIBRARY" }
parking_lot = "0.12"
serde_json = "1"
[profile.lines]
inherits = "release"
debug = "line-tables-only"
[profile.lto]
inherits = "lines"
lto = "fat"
codegen-units = 1
"#;

fn succeed(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}

/// Builds the subject, with `preface` added above each of its files, and keeps it as `name`.
fn build(name: &str, profile: &str, preface: &str) -> PathBuf {
    static PROJECT: Mutex<()> = Mutex::new(());
    let _only_user = PROJECT.lock();
    let library = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("subject");
    fs::create_dir_all(project.join("src")).unwrap();
    fs::write(project.join("Cargo.toml"), MANIFEST.replace("LIBRARY", library.to_str().unwrap()))
        .unwrap();
    fs::copy(library.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    let faults = fs::read_to_string(library.join("tests/diagnosis/faults.rs")).unwrap();
    fs::write(project.join("src/faults.rs"), format!("{preface}{faults}")).unwrap();
    fs::write(project.join("src/main.rs"), format!("{preface}{}", include_str!("subject.rs")))
        .unwrap();
    succeed(
        Command::new("cargo")
            .args(["build", "--profile", profile, "--target-dir", "target"])
            .current_dir(&project),
    );
    let kept = project.join("target").join(format!("subject-{name}"));
    succeed(
        Command::new("cp").arg(project.join("target").join(profile).join("subject")).arg(&kept),
    );
    kept
}

struct Run {
    planted: Vec<(String, Cause, u32)>,
    report: Report,
    log: String,
}

fn run(command: &mut Command) -> Run {
    let output = succeed(command);
    let (planted, report) = serde_json::from_slice(&output.stdout).unwrap();
    Run { planted, report, log: String::from_utf8(output.stderr).unwrap() }
}

impl Run {
    fn stall(&self, handler: &str) -> &Stall {
        self.report.stalls.iter().find(|stall| stall.handler.as_deref() == Some(handler)).unwrap()
    }

    #[track_caller]
    fn site(&self, handler: &str) -> &Site {
        self.stall(handler).site.as_ref().unwrap_or_else(|| panic!("{}", self.stall(handler)))
    }

    #[track_caller]
    fn has_every_line(self) -> Self {
        assert!(self.planted.len() > 20);
        for (name, cause, line) in &self.planted {
            let found = (self.stall(name).cause, self.site(name).location());
            assert_eq!(found, (*cause, format!("src/faults.rs:{line}")), "{}", self.stall(name));
        }
        assert_eq!(self.site("async").file.as_deref(), Some("src/main.rs"));
        self
    }

    fn ids(&self) -> BTreeMap<&str, &str> {
        let planted = self.planted.iter().map(|planted| &planted.0[..]);
        planted
            .chain(["first twin", "second twin", "async"])
            .map(|name| (name, &self.site(name).id[..]))
            .collect()
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_release_build_has_every_line_and_its_site_ids_outlast_an_edit() {
    let first = run(&mut Command::new(build("first", "lines", ""))).has_every_line();
    assert_eq!(&*first.site("async").function, "subject::checkout");
    let mut edited = Command::new(build("edited", "lines", "// One more line,\n// and another.\n"));
    let edited = run(edited.env("LOOPWATCH_PERF", "off").env("SWAP_TWINS", "1")).has_every_line();
    assert_eq!(first.ids(), edited.ids());
    assert_ne!(first.site("first twin").id, first.site("second twin").id);
    assert_eq!(first.site("sorting").line.unwrap() + 2, edited.site("sorting").line.unwrap());
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_build_with_lto_has_every_line() {
    run(&mut Command::new(build("lto", "lto", ""))).has_every_line();
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_plain_release_build_names_functions_and_says_once_how_to_get_lines() {
    let plain = run(&mut Command::new(build("plain", "release", "")));
    for (name, cause, _) in &plain.planted {
        let function = format!("subject::faults::{}", name.replace("deep_stack", "recurse"));
        assert!(plain.site(name).function.starts_with(&function), "{}", plain.stall(name));
        assert_eq!((plain.stall(name).cause, plain.site(name).line), (*cause, None));
    }
    assert!(plain.site("async").function.starts_with("subject::checkout"));
    assert_eq!(plain.log.matches(r#"debug = "limited""#).count(), 1, "{}", plain.log);
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_binary_replaced_while_it_runs_keeps_its_own_names() {
    let (running, next) = (build("running", "lines", ""), build("next", "lines", "\n\n\n"));
    run(Command::new(running).arg(next)).has_every_line();
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_stripped_build_gives_offsets_that_resolve_with_its_own_binary_and_no_other() {
    let (whole, other) = (build("whole", "lines", ""), build("other", "lines", "\n"));
    let [stripped, debug, saved] =
        ["stripped", "debug", "json"].map(|extension| whole.with_extension(extension));
    succeed(Command::new("strip").arg(&whole).arg("-o").arg(&stripped));
    succeed(Command::new("objcopy").arg("--only-keep-debug").args([&whole, &debug]));
    let Run { planted, report, log } = run(&mut Command::new(&stripped));
    assert!(log.contains("loopwatch symbolize") && report.build_id.is_some(), "{log}");
    let is_ours = |frame: &&Arc<loopwatch::record::Frame>| frame.build_id == report.build_id;
    let frames =
        report.stalls.iter().flat_map(|stall| &stall.stacks).flat_map(|stack| &stack.frames);
    assert!(frames.filter(is_ours).all(|frame| frame.function.is_none() && frame.offset > 0));
    assert!(report.stalls.iter().all(|stall| stall.site.is_none()));

    // As a Windows editor saves it.
    fs::write(
        &saved,
        format!("\u{feff}{}", serde_json::to_string_pretty(&report).unwrap().replace('\n', "\r\n")),
    )
    .unwrap();
    let symbolize = |binary: &Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_loopwatch"));
        command.arg("symbolize").arg(&saved).arg("--binary").arg(binary);
        command
    };
    let live = run(&mut Command::new(&whole));
    for binary in [&whole, &debug] {
        let report = Report::parse(&succeed(&mut symbolize(binary)).stdout).unwrap();
        assert_eq!(
            Run { planted: planted.clone(), report, log: String::new() }.has_every_line().ids(),
            live.ids()
        );
    }

    let of_a_dependency =
        |binary| run(Command::new(binary).env("LOOPWATCH_OWN_CODE", "parking_lot"));
    let (live, mut offline) = (of_a_dependency(&whole), of_a_dependency(&stripped));
    offline.report.symbolize(&whole).unwrap();
    assert!(live.site("parking_lot_mutex").location().starts_with("parking_lot"));
    assert_eq!(offline.site("parking_lot_mutex"), live.site("parking_lot_mutex"));

    for (binary, why) in
        [(&other, "its build id is"), (&stripped, "it is stripped"), (&saved, "not a 64-bit ELF")]
    {
        let refused = symbolize(binary).output().unwrap();
        assert!(!refused.status.success() && refused.stdout.is_empty());
        assert!(String::from_utf8_lossy(&refused.stderr).contains(why), "{refused:?}");
    }
}
