//! Debug information that is in another file, compressed or split: live, and through `symbolize`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use loopwatch::record::{Report, Site};

use crate::build::*;
use crate::run::{Run, SHAPES, run, succeed, symbolize};

/// The sites that an ordinary build gives, and that every other form of it must give too.
static EXPECTED: LazyLock<Vec<Site>> = LazyLock::new(|| sites(&run(&mut shapes(&LIMITED))));

fn shapes(binary: &Path) -> Command {
    let mut command = Command::new(binary);
    command.env("ONLY_SHAPES", "1");
    command
}

fn sites(run: &Run) -> Vec<Site> {
    let without_live_id = |mut site: Site| (site.live_id.take(), site).1;
    SHAPES.iter().map(|(name, _)| without_live_id(run.site(name).clone())).collect()
}

/// Runs a shell script in a new directory, with `$1` as `binary`.
fn prepare(name: &str, binary: &Path, script: &str) -> PathBuf {
    let directory = root().join(format!("{name}-files"));
    let _ = fs::remove_dir_all(&directory);
    fs::create_dir_all(&directory).unwrap();
    succeed(Command::new("sh").current_dir(&directory).args(["-ec", script, "sh"]).arg(binary));
    directory
}

#[track_caller]
fn assert_lines(command: &mut Command) {
    let live = run(command);
    assert_eq!(sites(&live), *EXPECTED, "{}", live.log);
    assert!(!live.log.contains("note:") && !live.log.contains("debug"), "{}", live.log);
}

/// Runs `stripped`, which must find no names, and resolves its report with `binary`.
#[track_caller]
fn assert_lines_offline(stripped: &Path, binary: &Path) {
    let mut saved = run(&mut shapes(stripped));
    assert_eq!(saved.site(SHAPES[0].0).line, None);
    let output = succeed(symbolize(&saved.report, stripped).arg("--binary").arg(binary));
    saved.report = Report::parse(&output.stdout).unwrap();
    assert_eq!(sites(&saved), *EXPECTED);
}

#[track_caller]
fn assert_refused(command: &mut Command, why: &str) {
    let live = run(command);
    assert_eq!(live.log.matches(why).count(), 1, "{}", live.log);
    assert!(sites(&live).iter().all(|site| site.function.contains("+0x")), "{}", live.log);
}

const SEPARATE: &str = "objcopy --only-keep-debug $1 shop.debug; strip -o bare $1
    objcopy --add-gnu-debuglink=shop.debug bare shop";

/// Makes `libnap.so`, which links to a compressed debug file, and `away/libnap.so`, which has none.
const LIBRARY: &str = "echo '#[no_mangle] pub extern \"C\" fn nap() {
        std::thread::sleep(std::time::Duration::from_millis(150)); std::hint::black_box(0);
    }' > nap.rs
    rustc -g --crate-type=cdylib nap.rs; mkdir away; strip -o away/libnap.so libnap.so
    objcopy --only-keep-debug --compress-debug-sections libnap.so nap.debug
    objcopy --add-gnu-debuglink=nap.debug away/libnap.so libnap.so";

fn has_library_line(run: &Run) -> bool {
    let mut frames = run.stall("library").stacks[0].frames.iter();
    frames.any(|frame| frame.to_string().ends_with("nap.rs:2)"))
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_debug_file_is_found_by_its_link_or_by_the_setting() {
    let script =
        format!("{SEPARATE}; mkdir -p moved/.debug; cp shop moved; cp shop.debug moved/.debug");
    let files = prepare("linked", &LIMITED, &script);
    assert_lines(&mut shapes(&files.join("shop")));
    assert_lines(&mut shapes(&files.join("moved/shop")));
    let bare = files.join("bare");
    assert_lines(shapes(&bare).current_dir(&files).env("LOOPWATCH_DEBUG_FILE", "shop.debug"));
    assert_lines_offline(&bare, &files.join("shop"));

    let mut saved = run(&mut shapes(&bare));
    for arguments in [&[][..], &["--binary", "bare"]] {
        let mut command = symbolize(&saved.report, &bare);
        command.current_dir(&files).args(arguments).env("LOOPWATCH_DEBUG_FILE", "shop.debug");
        saved.report = Report::parse(&succeed(&mut command).stdout).unwrap();
        assert_eq!(sites(&saved), *EXPECTED);
    }
}

#[test]
#[ignore = "needs root for a mount, and makes a release build; scripts/test-slow runs it"]
fn a_debug_file_is_found_by_its_build_id() {
    let files = prepare("build-id", &LIMITED, SEPARATE);
    let id = run(&mut shapes(&files.join("bare"))).report.build_id.unwrap();
    let script = "mkdir -p /usr/lib/debug; mount -t tmpfs none /usr/lib/debug
        install -D shop.debug /usr/lib/debug/.build-id/$1/$2.debug; exec ./bare";
    let mut command = shapes("unshare".as_ref());
    assert_lines(command.current_dir(files).args([
        "-m",
        "sh",
        "-ec",
        script,
        "sh",
        &id[..2],
        &id[2..],
    ]));
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_wrong_debug_file_gets_one_warning_and_gives_no_names() {
    let script = format!("{SEPARATE}; cp {} shop.debug; echo > text", LIMITED_EDITED.display());
    let files = prepare("wrong", &LIMITED, &script);
    assert_refused(&mut shapes(&files.join("shop")), "shop.debug: its build id is");
    for (file, why) in [
        ("shop.debug", "shop.debug: its build id is"),
        ("text", "text: it is not a 64-bit ELF"),
        ("missing", "missing: No such file"),
        ("shop", "shop: it is stripped"),
    ] {
        let mut command = shapes(&files.join("bare"));
        assert_refused(command.env("LOOPWATCH_DEBUG_FILE", files.join(file)), why);
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn with_no_build_id_a_debug_file_is_matched_by_its_checksum() {
    let script = format!("objcopy -R .note.gnu.build-id $1 whole; set whole; {SEPARATE}");
    let files = prepare("checksum", &LIMITED, &script);
    assert_lines(&mut shapes(&files.join("shop")));
    let mut unlinked = shapes(&files.join("bare"));
    assert_refused(unlinked.env("LOOPWATCH_DEBUG_FILE", files.join("shop.debug")), "no build id");
    fs::copy(&*LIMITED_EDITED, files.join("shop.debug")).unwrap();
    assert_refused(&mut shapes(&files.join("shop")), "its checksum is not");
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_librarys_debug_file_is_found_too() {
    let files = prepare("library", &LIMITED, LIBRARY);
    let with = |library| run(shapes(&LIMITED).env("LIBRARY", files.join(library)));
    let mut saved = with("away/libnap.so");
    assert!(has_library_line(&with("libnap.so")) && !has_library_line(&saved));
    saved.report.symbolize(&files.join("libnap.so")).unwrap();
    assert!(has_library_line(&saved));
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn compressed_sections_give_their_lines_and_stay_off_the_heap() {
    let heap = |command: &mut Command| {
        let log = run(command.env("SHOW_MEMORY", "1")).log;
        let line = log.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap()
    };
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let script =
            format!("objcopy --compress-debug-sections={format} $1 shop; strip -o bare $1");
        let files = prepare(format, &LIMITED, &script);
        let shop = files.join("shop");
        assert!(fs::metadata(&shop).unwrap().len() < fs::metadata(&*LIMITED).unwrap().len() / 2);
        assert_lines(shapes(&shop).env("TMPDIR", &files));
        assert!(heap(shapes(&shop).env("TMPDIR", &files)) < heap(&mut shapes(&LIMITED)) + 4096);
        assert_eq!(fs::read_dir(&files).unwrap().count(), 2);
        assert_lines_offline(&files.join("bare"), &shop);
    }
}

#[test]
#[ignore = "needs root for a mount, and makes a release build; scripts/test-slow runs it"]
fn with_no_disk_to_write_to_small_sections_give_lines_and_large_ones_say_why_not() {
    let script = format!("objcopy --compress-debug-sections $1 shop; {LIBRARY}");
    let files = prepare("no-disk", &LIMITED, &script);
    let script = "mount -t tmpfs -o ro none /var/tmp; TMPDIR=/dev/shm exec ./shop";
    let mut command = shapes("unshare".as_ref());
    command.current_dir(&files).args(["-m", "sh", "-ec", script]);
    let live = run(command.env("LIBRARY", files.join("libnap.so")));
    assert!(has_library_line(&live), "{}", live.log);
    assert_eq!(live.log.matches("set TMPDIR to a writable").count(), 1, "{}", live.log);
    assert!(live.stall(SHAPES[0].0).note.as_ref().unwrap().contains("could not be inflated"));
}

/// No site may have a line, and each must say what is missing.
#[track_caller]
fn assert_split_part_is_missed(run: &Run) {
    for stall in SHAPES.map(|(name, _)| run.stall(name)) {
        assert!(stall.note.as_ref().is_some_and(|note| note.contains(".dwp")), "{stall}");
        let is_own_function = |it: &Site| it.function.starts_with("program::") && it.file.is_none();
        assert!(stall.site.as_ref().is_none_or(is_own_function), "{stall}");
    }
    assert!(run.site("called async fn").function.starts_with("program::shapes::refund"));
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn packed_split_debug_information_gives_its_lines_or_says_that_it_is_missing() {
    for (name, build) in [("packed", &PACKED), ("packed-5", &PACKED_DWARF_5)] {
        let whole = run(&mut Command::new(&**build));
        whole.assert_every_line();
        assert_eq!(sites(&whole), *EXPECTED);
        let script = format!("{SEPARATE}; cp $1.dwp shop.dwp; cp $1 alone");
        let files = prepare(name, build, &script);
        let [bare, alone, package] = ["bare", "alone", "shop.dwp"].map(|name| files.join(name));
        assert_lines(&mut shapes(&files.join("shop")));
        assert_lines(shapes(&alone).env("LOOPWATCH_DEBUG_FILE", &package));
        assert_lines_offline(&bare, build);
        assert_lines_offline(&bare, &files.join("shop.debug"));
        assert_split_part_is_missed(&run(&mut shapes(&alone)));

        let mut saved = run(&mut shapes(&bare));
        let refused =
            symbolize(&saved.report, &bare).arg("--binary").arg(package).output().unwrap();
        assert!(
            String::from_utf8_lossy(&refused.stderr).contains("give the binary"),
            "{refused:?}"
        );
        saved.report.symbolize(&alone).unwrap();
        assert_split_part_is_missed(&saved);
    }
    let other = format!("{}.dwp", PACKED_DWARF_5.display());
    let alone = root().join("packed-files/alone");
    let live = run(shapes(&alone).env("LOOPWATCH_DEBUG_FILE", other));
    assert_split_part_is_missed(&live);
    assert_eq!(live.log.matches("lacks parts of this build").count(), 1, "{}", live.log);
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn unpacked_split_debug_information_gives_its_lines() {
    let files = prepare("unpacked", &UNPACKED, "strip -o bare $1");
    assert_lines(&mut shapes(&UNPACKED));
    assert_lines_offline(&files.join("bare"), &UNPACKED);
}
