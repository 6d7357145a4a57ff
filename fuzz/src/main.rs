//! One program for every fuzz target. `FUZZ_TARGET` names the target, and its seeds are written to
//! `FUZZ_CORPUS` before libFuzzer reads that. Any panic is a finding, even one that would be caught,
//! since a service may abort on a panic.

#![no_main]

mod binaries;
mod codecs;
mod procfs;
mod reports;
mod stacks;

// What the library and the command keep private is compiled here from their own files.
#[allow(dead_code, unused_imports)]
#[path = "../../src/sys/mod.rs"]
mod sys;
#[allow(dead_code, unused_imports)]
#[path = "../../src/target/mod.rs"]
mod target;
#[path = "../../cli/src"]
mod cli {
    pub mod report {
        mod findings;
        pub mod markdown;
    }
    pub mod size;
}

use std::path::Path;
use std::sync::LazyLock;

type CommandResult = Result<(), Box<dyn std::error::Error>>;

/// Stands in for the command's `print`, and discards the output.
fn print(_: &str) -> CommandResult {
    Ok(())
}

struct Target {
    name: &'static str,
    seeds: fn() -> Vec<Vec<u8>>,
    run: fn(&[u8]),
}

const TARGETS: &[Target] = &[
    Target { name: "prologues", seeds: stacks::prologues, run: stacks::read_prologue },
    Target { name: "stacks", seeds: stacks::real_stacks, run: stacks::unwind },
    Target { name: "modules", seeds: binaries::subjects, run: binaries::read_as_loaded },
    Target { name: "symbols", seeds: binaries::subjects, run: binaries::read_symbols },
    Target { name: "proc", seeds: procfs::own_files, run: procfs::parse },
    Target { name: "codecs", seeds: codecs::streams, run: codecs::decode },
    Target { name: "reports", seeds: reports::real_reports, run: reports::summarise },
    Target { name: "size", seeds: reports::size_arguments, run: reports::size },
];

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = setting("FUZZ_TARGET");
    TARGETS.iter().find(|it| it.name == name).unwrap_or_else(|| panic!("no target is {name:?}"))
});

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/fuzz"))
}

fn write_seeds() {
    let corpus = setting("FUZZ_CORPUS");
    for (number, seed) in (TARGET.seeds)().iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.run)(input));
