//! A handler may hold a lock in the kernel: a pipe's, or the address space's.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::ptr::null_mut;
use std::sync::Barrier;

use loopwatch::Runtime;
use loopwatch::record::Cause;

use crate::compute;
use crate::process::{self, alone, with_and_without_perf};
use crate::service::*;
use crate::shared::{ms, wait_for, wait_until};

/// Gives a call that blocks with a pipe's lock held, until the socket is read.
fn blocked_splice() -> (impl FnOnce() -> u32 + Send, UnixStream) {
    let ((reader, mut writer), (mut full, peer)) =
        (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    writer.write_all(b"more").unwrap();
    full.set_nonblocking(true).unwrap();
    while full.write(&[0; 4096]).is_ok() {}
    full.set_nonblocking(false).unwrap();
    let splice = move || {
        let (from, to) = (reader.as_raw_fd(), full.as_raw_fd());
        line_of!(unsafe { libc::splice(from, null_mut(), to, null_mut(), 4, 0) })
    };
    (splice, peer)
}

#[test]
fn a_splice_is_reported_while_it_holds_its_pipe() {
    with_and_without_perf(|| {
        on_each_runtime(|service| {
            let ((splice, mut peer), watch) = (blocked_splice(), service.watch().clone());
            let reader = std::thread::spawn(move || {
                let stall = wait_for("the stall", || {
                    let mut stalls = watch.report().stalls.into_iter();
                    stalls.find(|it| it.ongoing && it.syscall.as_deref() == Some("splice"))
                });
                peer.read_to_end(&mut Vec::new()).unwrap();
                stall
            });
            let (line, stall) = (service.run(splice), reader.join().unwrap());
            assert_eq!((stall.cause, stall.site.as_ref().unwrap().line), (Cause::Pipe, Some(line)));
        });
    });
}

#[test]
fn a_splice_that_hangs_is_aborted() {
    let mut command = process::unprivileged("hung");
    command.env("LOOPWATCH_ABORT_AFTER", "300ms");
    let hang = || {
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }) };
        let (splice, _peer) = blocked_splice();
        Service::tokio().run(splice);
    };
    let Some(ended) = process::run_in(command, hang) else { return };
    assert_eq!(ended.status.signal(), Some(libc::SIGABRT), "{}", ended.stderr);
}

fn perf_rings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches("[perf_event]").count()
}

fn has_perf(watch: &loopwatch::Watch) -> bool {
    let (_, metrics) = crate::shared::http_get(watch.endpoint().unwrap(), "/metrics");
    metrics.contains("loopwatch_capture_source_up{source=\"perf\"} 1")
}

#[test]
fn freeing_much_memory_has_its_line() {
    const LENGTH: usize = 4 << 30;
    with_and_without_perf(|| {
        // Small pages take long to free. Pages that are only read share one frame, and so cost
        // the machine nothing.
        let map = || unsafe {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            let pages = libc::mmap(null_mut(), LENGTH, libc::PROT_READ, flags, -1, 0);
            libc::madvise(pages, LENGTH, libc::MADV_NOHUGEPAGE);
            (0..LENGTH).step_by(4096).for_each(|at| _ = pages.cast::<u8>().add(at).read_volatile());
            pages.expose_provenance()
        };
        on_each_runtime(|service| {
            let mut last_id = None;
            let mut has_its_line = || {
                let pages = map();
                let line =
                    service.run(move || line_of!(unsafe { libc::munmap(pages as _, LENGTH) }));
                std::thread::sleep(ms(50));
                let id = service.stall_at(file!(), line).map(|stall| stall.id);
                std::mem::replace(&mut last_id, id) < id
            };
            // One may be luck, and on a crowded machine any one may be missed.
            wait_until("three in a row have their line", || (0..3).all(|_| has_its_line()));
        });
    });
}

#[test]
fn under_a_short_threshold_sixteen_loops_have_a_ring_before_any_stall_and_no_more_than_32_ever_do()
{
    const LOOPS: usize = 40;
    static ALL_SAMPLED: Barrier = Barrier::new(LOOPS);
    alone(|| {
        let runtime = Runtime::builder()
            .loops(LOOPS + 1)
            .threshold(ms(5))
            .log(false)
            .listen("127.0.0.1:0")
            .build()
            .unwrap();
        let memlock = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
        if !has_perf(runtime.watch()) || memlock.is_some_and(|limit| limit < 8 << 20) {
            return;
        }
        wait_until("the loops have their rings", || perf_rings() >= 16);
        for each in &runtime.handle().loops()[1..] {
            each.spawn(async { (compute!(ms(40)), ALL_SAMPLED.wait()) });
        }
        let mut most = 0;
        wait_until("the other rings are released", || {
            let rings = perf_rings();
            most = most.max(rings);
            let stalls = runtime.watch().report().stalls;
            rings == 16 && stalls.len() >= LOOPS && stalls.iter().all(|stall| !stall.ongoing)
        });
        assert!(most <= 32, "{most} rings");
    });
}
