//! The user's line is found through large frames, deep recursion and page faults.

mod library;

use std::hint::black_box;
use std::io::Write;
use std::net::UdpSocket;
use std::sync::Arc;

use loopwatch::record::{Cause, Stall};
use loopwatch::{Builder, Watch};
use memmap2::{Advice, Mmap};
use tempfile::NamedTempFile;

use crate::process::with_and_without_perf;
use crate::support::*;

/// One worker, as under `#[tokio::main]`, for which only this file is own code.
fn fixture() -> Fixture {
    fixture_with(|watch| watch)
}

fn fixture_with(settings: fn(Builder<Watch>) -> Builder<Watch>) -> Fixture {
    let flavor = Flavor::NoHooks(1);
    let mut builder = flavor.builder();
    builder.thread_stack_size(8 << 20);
    Fixture::build(flavor, builder, |watch| settings(watch).own_code([file!()]), |hooks| hooks)
}

/// Runs a task that gives the line on which it stalls, and requires that line to be blamed.
#[track_caller]
fn blamed(
    fixture: &Fixture,
    cause: Cause,
    task: impl Future<Output = u32> + Send + 'static,
) -> Stall {
    let line = fixture.runtime.block_on(fixture.runtime.spawn(task)).unwrap();
    let stall =
        fixture.recorder.take(|it| it.cause.blames_code() && it.first_stack_seconds.is_some());
    assert_eq!((stall.cause, &stall.note), (cause, &None), "{}", describe([&stall]));
    assert_site(&stall, file!(), line);
    let stack = stall.stacks.iter().find(|it| it.cause == cause && !it.truncated).unwrap();
    let depth = stack.frames.iter().filter(|frame| !frame.inlined).count();
    assert!(depth <= 256, "{depth} frames");
    stall
}

#[test]
fn a_compressor_with_very_large_frames() {
    use flate2::write::GzEncoder;
    with_and_without_perf(|| {
        blamed(&fixture(), Cause::Cpu, async {
            let compress = || drop(GzEncoder::new(Vec::new(), Default::default()).finish());
            library::repeat_for_a_stall(compress);
            line!() - 2
        });
    });
}

#[test]
fn a_large_frame_while_running_probing_or_blocked() {
    with_and_without_perf(|| {
        use library::{compute, sleep, sleep_often, under_frame};
        let fixture = fixture();
        blamed(&fixture, Cause::Cpu, async { line_of!(under_frame::<700_000>(compute)) });
        blamed(&fixture, Cause::Cpu, async { line_of!(library::probe_stack()) });
        blamed(&fixture, Cause::Sleep, async { line_of!(under_frame::<700_000>(sleep)) });
        blamed(&fixture, Cause::Sleep, async { line_of!(under_frame::<700_000>(sleep_often)) });
    });
}

#[test]
fn dropping_long_linked_lists() {
    struct Node(#[expect(dead_code, reason = "only dropped")] Option<Box<Node>>);
    with_and_without_perf(|| {
        let list = |_| (0..5000).fold(None, |next, _| Some(Box::new(Node(next))));
        let lists: Vec<_> = (0..800).map(list).collect();
        blamed(&fixture(), Cause::Cpu, async { line_of!(drop(black_box(lists))) });
    });
}

#[test]
fn mutual_recursion_while_running() {
    with_and_without_perf(|| {
        blamed(&fixture(), Cause::Cpu, async {
            line_of!(library::parse(100_000, library::compute))
        });
    });
}

#[test]
fn mutual_recursion_while_blocked() {
    with_and_without_perf(|| {
        let fixture = fixture_with(|watch| watch.on_stall_start(library::end_wait));
        blamed(&fixture, Cause::Sleep, async {
            line_of!(library::parse(2_000, library::sleep_often))
        });
        blamed(&fixture, Cause::Lock, async { line_of!(library::parse(100_000, library::wait)) });
    });
}

#[test]
fn a_line_in_the_middle_of_a_recursion() {
    const LINE: u32 = line!() + 2;
    fn callback() {
        library::parse(3_000, library::sleep);
        black_box(());
    }
    with_and_without_perf(|| {
        blamed(&fixture(), Cause::Sleep, async { (library::parse(3_000, callback), LINE).1 });
    });
}

/// A file on a disk, which `/tmp` may not be.
fn large_file() -> Arc<NamedTempFile> {
    let mut file = NamedTempFile::new_in("/var/tmp").unwrap();
    file.write_all(&vec![7; 32 << 20]).and_then(|()| file.as_file().sync_all()).unwrap();
    file.into()
}

/// Gives `read` the file with no page of it in memory, until that has made a stall on any disk.
#[expect(unsafe_code, reason = "nothing else has the file")]
fn read_cold(file: &NamedTempFile, read: impl Fn(&[u8]) -> u32) -> u32 {
    let end = cpu_time() + LONG / 3;
    loop {
        rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        // SAFETY: the file is ours, and is not changed again.
        let pages = unsafe { Mmap::map(file) }.unwrap();
        pages.advise(Advice::Random).unwrap();
        let line = read(&pages);
        if cpu_time() >= end {
            return line;
        }
    }
}

#[track_caller]
fn assert_names_faults(stall: &Stall, file: &NamedTempFile) {
    let start = format!("{} (at least ", file.path().display());
    let count = stall.resource.as_ref().and_then(|it| it.strip_prefix(&start)?.split(' ').next());
    // The tenth field after the name counts the major faults of the whole process.
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let all: u64 = stat.rsplit(") ").next().unwrap().split(' ').nth(9).unwrap().parse().unwrap();
    assert!(count.is_some_and(|it| (20..=all).contains(&it.parse().unwrap())), "{stall}");
}

#[test]
fn major_faults_are_memory_and_minor_ones_are_cpu() {
    with_and_without_perf(|| {
        let (file, fixture) = (large_file(), fixture());
        let cold = file.clone();
        let stall = blamed(&fixture, Cause::Memory, async move {
            read_cold(&cold, |pages| line_of!(black_box(pages.iter().step_by(4096).copied().max())))
        });
        assert_names_faults(&stall, &file);

        let stall = blamed(&fixture, Cause::Cpu, async {
            let fresh = || memmap2::MmapMut::map_anon(1 << 20).unwrap().fill(1);
            library::repeat_for_a_stall(fresh);
            line!() - 2
        });
        assert_eq!(stall.resource, None);
    });
}

#[test]
fn major_faults_inside_a_send_are_memory() {
    with_and_without_perf(|| {
        // A send of UDP never waits for its reader, so the faults are all that there is.
        let (file, socket) = (large_file(), UdpSocket::bind("127.0.0.1:0").unwrap());
        socket.connect(socket.local_addr().unwrap()).unwrap();
        let cold = file.clone();
        let stall = blamed(&fixture(), Cause::Memory, async move {
            read_cold(&cold, |all| line_of!(all.chunks(60_000).all(|it| socket.send(it).is_ok())))
        });
        assert_names_faults(&stall, &file);
    });
}
