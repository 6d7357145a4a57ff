//! Tests the watch in the builds that users ship, and `loopwatch symbolize` on a stripped one.

mod build;
mod debug_files;
mod layouts;
mod oracle;
mod run;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use loopwatch::record::Report;

use build::*;
use run::{Run, SHAPES, run, succeed};

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn limited_debug_information_gives_every_line_and_full_path_in_a_dev_build() {
    let dev = run(&mut Command::new(&*LIMITED_DEV));
    dev.assert_every_line();
    dev.assert_full_paths();
    assert!(SHAPES.iter().all(|(name, _)| !dev.is_inlined(name)));
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn limited_debug_information_gives_every_line_and_full_path_with_and_without_lto() {
    for build in [&LIMITED, &LIMITED_LTO] {
        let optimised = run(&mut Command::new(&**build));
        optimised.assert_every_line();
        optimised.assert_full_paths();
        optimised.assert_inlined_as_named();
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn line_tables_give_every_line_and_part_of_each_path_with_and_without_lto() {
    for build in [&LINES, &LINES_LTO] {
        let lines = run(&mut Command::new(&**build));
        lines.assert_every_line();
        lines.assert_inlined_as_named();
        for (name, function) in [
            ("inlined async fn", "program::shapes::{async fn}"),
            ("inlined async block", "program::shapes::{async block}"),
            ("inlined closure", "program::shapes::{closure}"),
            ("called async fn", "program::shapes::refund"),
        ] {
            assert_eq!(&*lines.site(name).function, function);
        }
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn site_ids_survive_an_edit_above_them() {
    for (original, edited) in [(&LIMITED, &LIMITED_EDITED), (&LINES, &LINES_EDITED)] {
        let original = run(&mut Command::new(&**original));
        let edited =
            run(Command::new(&**edited).env("LOOPWATCH_PERF", "off").env("SWAP_TWINS", "1"));
        edited.assert_every_line();
        assert_eq!(original.ids(), edited.ids());
        assert_ne!(original.site("first twin").id, original.site("second twin").id);
        assert_eq!(original.site("sorting").line.map(|it| it + 2), edited.site("sorting").line);
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_plain_release_build_names_functions_and_says_once_how_to_get_lines() {
    let plain = run(&mut Command::new(&*PLAIN));
    for (name, cause, _) in &plain.planted {
        let function = format!("program::faults::{}", name.replace("deep_stack", "recurse"));
        assert!(plain.site(name).function.starts_with(&function), "{}", plain.stall(name));
        assert_eq!((plain.stall(name).cause, plain.site(name).line), (*cause, None));
    }
    assert_eq!(&*plain.site("called async fn").function, "program::shapes::refund::{closure}");
    assert_eq!(plain.log.matches(r#"debug = "limited""#).count(), 1, "{}", plain.log);
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_binary_replaced_while_it_runs_keeps_its_own_names() {
    let running = copy(&LIMITED, LIMITED.with_extension("running"));
    let next = copy(&LIMITED_EDITED, LIMITED.with_extension("next"));
    run(Command::new(running).arg(next)).assert_every_line();
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_stripped_build_gives_offsets_that_resolve_with_its_own_binary_and_no_other() {
    let (whole, other) = (LIMITED.clone(), LIMITED_EDITED.clone());
    let [stripped, debug, saved] =
        ["stripped", "debug", "json"].map(|extension| whole.with_extension(extension));
    succeed(Command::new("strip").arg(&whole).arg("-o").arg(&stripped));
    succeed(Command::new("objcopy").arg("--only-keep-debug").args([&whole, &debug]));
    let addresses = run(&mut Command::new(&stripped));
    let Run { planted, report, log } = &addresses;
    // The line at the start says it, and so does the first stall.
    assert_eq!(log.matches("loopwatch symbolize").count(), 2, "{log}");
    let is_ours = |frame: &&Arc<loopwatch::record::Frame>| frame.build_id == report.build_id;
    let frames =
        report.stalls.iter().flat_map(|stall| &stall.stacks).flat_map(|stack| &stack.frames);
    assert!(frames.filter(is_ours).all(|frame| frame.function.is_none() && frame.offset > 0));

    // The report is saved as a Windows editor would save it, with a byte-order mark and CRLF.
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
        let offline = Run { planted: planted.clone(), report, log: String::new() };
        offline.assert_every_line();
        offline.assert_full_paths();
        for (name, id) in addresses.ids() {
            assert_eq!(offline.site(name).live_id.as_deref(), Some(id), "{name}");
        }
        assert_eq!(offline.ids(), live.ids());
        for name in ["std_mutex", "parking_lot_mutex", "command_output", "tcp_read"] {
            let [offline, live] = [offline.stall(name), live.stall(name)];
            assert!(live.call.is_some(), "{live}");
            assert_eq!(offline.call, live.call, "{offline}");
        }
    }

    let of_a_dependency =
        |binary| run(Command::new(binary).env("LOOPWATCH_OWN_CODE", "parking_lot"));
    let (live, mut offline) = (of_a_dependency(&whole), of_a_dependency(&stripped));
    offline.report.symbolize(&whole).unwrap();
    assert!(live.site("parking_lot_mutex").location().starts_with("parking_lot"));
    let [offline, live] = [&offline, &live].map(|run| run.site("parking_lot_mutex"));
    assert_eq!((&offline.id, offline.location()), (&live.id, live.location()));

    for (binary, why) in
        [(&other, "its build id is"), (&stripped, "it is stripped"), (&saved, "not a 64-bit ELF")]
    {
        let refused = symbolize(binary).output().unwrap();
        assert!(!refused.status.success() && refused.stdout.is_empty());
        assert!(String::from_utf8_lossy(&refused.stderr).contains(why), "{refused:?}");
    }
}

#[test]
#[ignore = "makes a release build; scripts/test-slow runs it"]
fn a_stripped_build_gives_each_bug_in_an_unnamed_task_one_id_with_and_without_lto() {
    for build in [&LIMITED, &LIMITED_LTO] {
        let stripped = build.with_extension("tokio");
        succeed(Command::new("strip").arg(&**build).arg("-o").arg(&stripped));
        let ids = ["on", "off"].map(|perf| {
            let run = run(Command::new(&stripped).env("ON_TOKIO", "1").env("LOOPWATCH_PERF", perf));
            let sites = run.report.stalls.iter().map(|it| it.site.as_ref().expect(&run.log));
            Vec::from_iter(sites.map(|site| site.id.clone()))
        });
        let first = &ids[0][..6];
        assert_eq!(BTreeSet::from_iter(first).len(), 6, "{ids:?}");
        assert_eq!(ids.concat(), [first; 6].concat());
    }
}
