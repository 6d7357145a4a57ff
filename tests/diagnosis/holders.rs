//! Who held the lock: on tokio with no names and on our own loops, with perf and without.

use std::hint::black_box;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, RwLock, mpsc};
use std::thread::sleep;
use std::time::Duration;

use dashmap::DashMap;
use loopwatch::record::{Cause, Holder, Report, Stall, ThreadGroup, ThreadState};
use loopwatch::tokio::TokioWatch;
use loopwatch::{Runtime, Watch};

use crate::lookalikes::{KINDS, Kind, Lock, Lookalikes, Work};
use crate::process::*;
use crate::watching::*;

/// A crowded machine can keep the search from a short wait, so a test may make this many.
const MAX_WAITS: u32 = 100;

/// Watched loops. They are never dropped, since many tests leave them deadlocked.
#[derive(Clone, Copy)]
enum Loops {
    Tokio(&'static tokio::runtime::Runtime, &'static TokioWatch),
    Ours(&'static Runtime),
}

impl Loops {
    fn tokio(workers: usize) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(workers).enable_all().build().unwrap();
        let watch = TokioWatch::from(Watch::builder().build().unwrap());
        watch.attach(runtime.handle());
        Self::Tokio(Box::leak(runtime.into()), Box::leak(watch.into()))
    }

    /// Loop 0 is the test's own thread, and is not used.
    fn ours(loops: usize) -> Self {
        Self::Ours(Box::leak(builder().loops(loops + 1).build().unwrap().into()))
    }

    /// Runs `task`, on the loop of this index if there is a choice.
    fn spawn(self, index: usize, task: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Tokio(runtime, _) => drop(runtime.spawn(task)),
            Self::Ours(runtime) => {
                drop(runtime.handle().loops()[index + 1].spawn_with("task", || task))
            }
        }
    }

    fn report(self) -> Report {
        match self {
            Self::Tokio(_, watch) => watch.report(),
            Self::Ours(runtime) => runtime.watch().report(),
        }
    }

    /// Runs `handler` to its end, and gives its lock stall if it had one.
    fn stall_of(self, handler: impl FnOnce() + Send + 'static) -> Option<Arc<Stall>> {
        let newest = self.report().stalls.last().map_or(0, |stall| stall.id);
        let (done, has_ended) = mpsc::channel();
        self.spawn(0, async move {
            handler();
            done.send(()).unwrap();
        });
        has_ended.recv().unwrap();
        let stalls =
            wait_for(|| Some(self.report().stalls).filter(|all| all.iter().all(|it| !it.ongoing)));
        stalls.into_iter().rfind(|stall| stall.id > newest && stall.cause == Cause::Lock)
    }

    fn wait_for_stall(self, is_it: impl Fn(&Stall) -> bool) -> Arc<Stall> {
        wait_for(|| self.report().stalls.into_iter().find(|stall| is_it(stall)))
    }
}

/// Repeats a wait until its stall is as wanted. Each is given a length, from 58 ms up.
#[track_caller]
fn until(
    is_wanted: impl Fn(&Stall) -> bool,
    mut wait: impl FnMut(Duration) -> Option<Arc<Stall>>,
) -> Arc<Stall> {
    let found = (0..MAX_WAITS)
        .filter_map(|tries| wait(ms(58) + ms(40) * tries))
        .find(|stall| is_wanted(stall));
    found.expect("no stall was as wanted; the log has them all")
}

fn has_line(stall: &Stall) -> bool {
    stall.holder.as_ref().is_some_and(|holder| holder.line.is_some())
}

fn has_perf() -> bool {
    let breakpoint = perf_event::events::Breakpoint::write(4096, 1);
    perf_event::Builder::new(breakpoint).build().is_ok()
}

fn spawn_named<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> std::thread::JoinHandle<T> {
    std::thread::Builder::new().name(name.to_owned()).spawn(body).unwrap()
}

fn lines_of(deadlock: &[Holder]) -> Vec<u32> {
    let mut lines: Vec<_> = deadlock.iter().filter_map(|member| member.line).collect();
    lines.sort_unstable();
    lines
}

/// Has a thread called "refresh" hold a mutex during `work`, while a handler waits for it.
fn wait_behind(loops: Loops, work: impl FnOnce() + Send + 'static) -> Option<Arc<Stall>> {
    let (lock, (go, may_go), (held, is_held)) =
        (Arc::new(Mutex::new(0)), mpsc::channel(), mpsc::channel());
    let shared = lock.clone();
    spawn_named("refresh", move || {
        may_go.recv().unwrap();
        let _guard = shared.lock().unwrap();
        held.send(()).unwrap();
        work();
    });
    loops.stall_of(move || {
        go.send(()).unwrap();
        while is_held.try_recv().is_err() {}
        *lock.lock().unwrap() += 1;
    })
}

#[test]
fn each_kind_of_lock_has_its_holder_among_lookalikes() {
    with_and_without_perf(|| {
        let (loops, mut lookalikes) = (Loops::tokio(2), Lookalikes::start(4));
        let cases = KINDS.map(|kind| (kind, Work::Sleep)).into_iter();
        for (kind, work) in
            cases.chain([(Kind::StdMutex, Work::Compute), (Kind::DashMap, Work::Read)])
        {
            let can_prove = has_perf() || kind == Kind::Pthread;
            let is_found =
                |it: &Stall| has_line(it) && it.holder.as_ref().unwrap().certain == can_prove;
            until(is_found, |time| {
                let (lock, round) = lookalikes.begin(kind, work, time);
                let stall = loops.stall_of(move || lock.with(false, || ()));
                round.finish();
                let is_certain = stall.as_ref()?.holder.as_ref()?.certain;
                let stall = stall?;
                assert!(
                    !is_certain || (can_prove && round.has_right_thread(&stall)),
                    "{round:?} {stall}"
                );
                round.has_right_line(&stall).then_some(stall)
            });
        }
    });
}

#[test]
fn a_wait_of_58_ms_has_its_holder_what_it_read_and_the_fix() {
    with_and_without_perf(|| {
        const LINE: u32 = line!() + 2;
        fn reload(path: &std::path::Path) {
            std::fs::File::open(path).unwrap().read_to_end(&mut Vec::new()).unwrap();
        }
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("stock.csv");
        rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
        for loops in [Loops::tokio(2), Loops::ours(1)] {
            let stall = until(has_line, |_| {
                let (writer, path) =
                    (std::fs::File::options().read(true).write(true).open(&path), path.clone());
                wait_behind(loops, move || {
                    std::thread::spawn(move || (sleep(ms(58)), drop(writer)));
                    reload(&path);
                })
            });
            let rest = format!(
                "::reload (tests/diagnosis/holders.rs:{LINE}), which was reading {}\n     \
                 fix: read the file before taking the lock",
                path.display()
            );
            let text = stall.to_string();
            assert!(
                text.contains("held by thread \"refresh\" at ") && text.contains(&rest),
                "{text}"
            );
        }
    });
}

#[test]
fn a_wait_of_450_ms_has_the_line_from_before_the_release() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(2);
        let (work, line) = (|more| sleep(ms(392) + more), line!());
        let stall =
            until(has_line, |time| wait_behind(loops, move || (work(time), black_box(())).0));
        let holder = stall.holder.as_ref().unwrap();
        assert_eq!(
            (&*holder.thread, holder.line, holder.doing.as_deref()),
            ("refresh", Some(line), Some("sleeping"))
        );
        assert_eq!(stall.fix, "release the lock before sleeping");
        let saved = serde_json::to_vec(&loops.report()).unwrap();
        assert!(
            Report::parse(&saved)
                .unwrap()
                .stalls
                .iter()
                .any(|it| it.holder.as_ref().is_some_and(|it| it.line == Some(line)))
        );
    });
}

#[test]
fn another_loop_that_computes_is_the_holder_for_every_waiter_in_the_queue() {
    with_and_without_perf(|| {
        let loops = Loops::ours(3);
        until(has_line, |time| {
            let (lock, (held, is_held)) = (Arc::new(parking_lot::Mutex::new(())), mpsc::channel());
            let [for_holder, for_first] = [lock.clone(), lock.clone()];
            loops.spawn(1, async move {
                let _guard = for_holder.lock();
                held.send(line!() + 1).unwrap();
                crate::compute!(time);
            });
            let line = is_held.recv().unwrap();
            loops.spawn(2, async move { drop(for_first.lock()) });
            let stall = loops.stall_of(move || (sleep(ms(2)), drop(lock.lock())).0)?;
            let holder = stall.holder.as_ref()?;
            assert_eq!(holder.thread, "loopwatch-2", "{stall}");
            let is_right = holder.line == Some(line) && stall.fix.starts_with("compute before");
            (is_right && stall.loop_number.is_some()).then_some(stall)
        });
    });
}

#[test]
fn a_channel_has_its_sender_and_a_join_its_thread_and_both_keep_their_advice() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(2);
        let (work, line) = (|time| (sleep(time), black_box(())).0, line!());
        let channel = until(has_line, |time| {
            loops.stall_of(move || {
                let (sender, receiver) = mpsc::channel();
                spawn_named("sender", move || {
                    work(time);
                    sender.send(())
                });
                receiver.recv().unwrap();
            })
        });
        let join = until(has_line, |time| {
            loops.stall_of(move || spawn_named("joined", move || work(time)).join().unwrap())
        });
        for (stall, name) in [(&channel, "sender"), (&join, "joined")] {
            let holder = stall.holder.as_ref().unwrap();
            assert_eq!((&*holder.thread, holder.line, holder.awaited), (name, Some(line), true));
            assert!(!stall.fix.contains("release the lock"), "{stall}");
        }
        assert!(join.to_string().contains("\n     waiting for thread \"joined\" at "), "{join}");
    });
}

#[test]
fn the_holder_of_an_earlier_wait_is_not_given_to_the_sites() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(1);
        let two_waits = |first: Duration, second: Duration| {
            loops.stall_of(move || {
                spawn_named("first", move || sleep(first)).join().unwrap();
                let (_sender, receiver) = mpsc::channel::<()>();
                receiver.recv_timeout(second).unwrap_err();
            })
        };
        until(|it| it.holder.is_some(), |time| two_waits(time * 3, time * 2));
        let is_second = |it: &Stall| it.call.as_ref().is_some_and(|it| it.contains("recv_timeout"));
        let stall = until(is_second, |time| two_waits(time * 2, time * 3));
        assert_eq!(stall.holder, None, "{stall}");
    });
}

#[test]
fn a_wait_that_times_out_and_a_nested_executor_blame_no_thread_and_no_guard() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(2);
        spawn_named("bystander", || (0..10_000).for_each(|_| sleep(ms(15))));
        let nested = || {
            let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
            let runtime = tokio::runtime::Handle::current();
            let thread = std::thread::current();
            spawn_named("starter", move || {
                runtime.spawn(async move {
                    (tokio::time::sleep(ms(400)).await, drop(sender), thread.unpark()).0
                })
            });
            let (mut receiver, waker) = (std::pin::pin!(receiver), std::task::Waker::noop());
            while receiver.as_mut().poll(&mut std::task::Context::from_waker(waker)).is_pending() {
                std::thread::park_timeout(ms(500));
            }
        };
        let timeout = || std::thread::park_timeout(ms(60));
        for stall in [
            until(|_| true, |_| loops.stall_of(timeout)),
            until(|_| true, |_| loops.stall_of(nested)),
        ] {
            assert!(
                stall.holder.is_none() && !stall.held_by_task && !stall.fix.contains("guard"),
                "{stall}"
            );
        }
        let guilty =
            until(has_line, |time| wait_behind(loops, move || (sleep(time), black_box(())).0));
        assert_eq!(guilty.holder.as_ref().unwrap().thread, "refresh");
    });
}

/// Starts a task that keeps a guard of the returned map while it awaits the sender.
fn hold_across_await(loops: Loops) -> (Arc<DashMap<u32, u32>>, tokio::sync::oneshot::Sender<()>) {
    let (map, (held, is_held)) = (Arc::new(DashMap::from_iter([(1, 1)])), mpsc::channel());
    let (shared, (release, released)) = (map.clone(), tokio::sync::oneshot::channel());
    loops.spawn(0, async move {
        let mut entry = shared.get_mut(&1).unwrap();
        held.send(()).unwrap();
        released.await.unwrap();
        *entry += 1;
    });
    is_held.recv().unwrap();
    (map, release)
}

#[test]
fn a_guard_across_an_await_that_hangs_the_only_worker_is_held_by_no_thread() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(1);
        let (map, _release) = hold_across_await(loops);
        loops.spawn(0, async move { _ = black_box(map.get(&1).map(|entry| *entry)) });
        let stall = loops.wait_for_stall(|stall| stall.held_by_task);
        assert!(stall.holder.is_none() && stall.fix.starts_with("drop the guard before awaiting"));
        assert!(stall.to_string().contains("\n     no thread holds it, so a suspended task does"));
    });
}

#[test]
fn a_guard_across_an_await_is_not_held_by_the_worker_that_drops_it() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(3);

        let stall = until(
            |stall| stall.held_by_task,
            |time| {
                let (map, release) = hold_across_await(loops);
                let stall = loops.stall_of(move || {
                    // A task that this worker spawned itself would wait for this worker.
                    let runtime = tokio::runtime::Handle::current();
                    std::thread::spawn(move || {
                        runtime.spawn(async move {
                            (tokio::time::sleep(time).await, release.send(()).unwrap()).0
                        })
                    });
                    black_box(map.get(&1).map(|entry| *entry));
                    // The test's thread would be a suspect too, if it woke as the lock was released.
                    sleep(time / 4);
                })?;
                assert!(stall.holder.as_ref().is_none_or(|holder| !holder.certain), "{stall}");
                Some(stall)
            },
        );
        assert!(stall.fix.starts_with("drop the guard before awaiting"), "{stall}");
    });
}

#[test]
fn a_second_read_behind_a_writer_is_a_probable_deadlock_with_both_lines() {
    with_and_without_perf(|| {
        macro_rules! check {
            ($lock:expr, $has_writer:expr, $read_line:expr, $write_line:expr, $read:expr, $write:expr) => {{
                let (loops, lock, (held, is_held)) =
                    (Loops::tokio(2), Arc::new($lock), mpsc::channel());
                let shared = lock.clone();
                loops.spawn(0, async move {
                    let _first = shared.read();
                    held.send(()).unwrap();
                    wait_for(|| $has_writer(&*shared).then_some(()));
                    $read(&*shared);
                });
                is_held.recv().unwrap();
                loops.spawn(1, async move { $write(&*lock) });
                let wanted = [$read_line, $write_line];
                for line in wanted {
                    let stall = loops.wait_for_stall(|it| {
                        site_line(it) == Some(line) && !it.deadlock.is_empty()
                    });
                    assert_eq!(lines_of(&stall.deadlock), wanted, "{stall}");
                    assert!(
                        stall.to_string().contains("probable deadlock")
                            && stall.fix.contains("second read"),
                        "{stall}"
                    );
                }
            }};
        }
        type Parking = parking_lot::RwLock<u8>;
        let line = line!();
        let read = |lock: &RwLock<u8>| drop(lock.read());
        let write = |lock: &RwLock<u8>| drop(lock.write());
        let read_parking = |lock: &Parking| drop(lock.read());
        let write_parking = |lock: &Parking| drop(lock.write());
        check!(
            RwLock::new(0),
            |it: &RwLock<u8>| it.try_read().is_err(),
            line + 1,
            line + 2,
            read,
            write
        );
        check!(
            Parking::new(0),
            |it: &Parking| it.try_read().is_none(),
            line + 3,
            line + 4,
            read_parking,
            write_parking
        );
    });
}

#[test]
fn two_mutexes_taken_in_two_orders_are_a_deadlock_with_every_line() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static BOTH_HOLD: Barrier = Barrier::new(2);
    const LINE: u32 = line!() + 3;
    fn forwards() {
        let _held = (LOCKS[0].lock(), BOTH_HOLD.wait());
        drop(LOCKS[1].lock());
    }
    fn backwards() {
        let _held = (LOCKS[1].lock(), BOTH_HOLD.wait());
        drop(LOCKS[0].lock());
    }
    with_and_without_perf(|| {
        let loops = Loops::tokio(2);
        spawn_named("backwards", backwards);
        loops.spawn(0, async { forwards() });
        let stall = loops.wait_for_stall(|stall| !stall.deadlock.is_empty());
        assert_eq!(lines_of(&stall.deadlock), [LINE, LINE + 4], "{stall}");
        assert_eq!(stall.holder.as_ref().unwrap().thread, "backwards");
        assert!(stall.fix.contains("in one order"), "{stall}");
    });
}

#[test]
fn a_thread_that_locks_twice_is_a_deadlock_and_one_that_waits_for_a_sleeper_is_not() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(3);
        for (kind, is_proved) in [(Kind::StdMutex, false), (Kind::Pthread, true)] {
            loops.spawn(0, async move {
                let lock = Lock::new(kind);
                lock.with(true, || lock.with(false, || ()));
            });
            let stall =
                loops.wait_for_stall(|it| it.deadlock.iter().any(|it| it.certain == is_proved));
            assert!(
                stall.deadlock.len() == 1 && stall.holder.is_none() && !stall.held_by_task,
                "{stall}"
            );
            assert!(stall.fix.starts_with("drop the first guard"), "{stall}");
        }
        let (lock, (held, is_held)) = (Lock::new(Kind::ParkingMutex), mpsc::channel());
        let shared = lock.clone();
        spawn_named("sleeper", move || {
            shared.with(true, || (held.send(()).unwrap(), sleep(Duration::MAX)).0)
        });
        is_held.recv().unwrap();
        loops.spawn(0, async move { lock.with(false, || ()) });
        let stall = loops.wait_for_stall(|it| it.holder.is_some() && it.duration_seconds > 0.5);
        assert!(
            stall.holder.as_ref().unwrap().thread == "sleeper" && stall.deadlock.is_empty(),
            "{stall}"
        );
    });
}

#[test]
fn the_holder_is_found_among_500_threads() {
    with_and_without_perf(|| {
        let loops = Loops::tokio(2);
        for _ in 0..500 {
            std::thread::spawn(|| sleep(Duration::MAX));
        }
        let stall =
            until(has_line, |time| wait_behind(loops, move || (sleep(time), black_box(())).0));
        assert_eq!(stall.holder.as_ref().unwrap().thread, "refresh");
    });
}

#[test]
fn a_holder_in_a_stripped_binary_gets_its_line_from_symbolize() {
    let (work, line) = (|time| (sleep(time), black_box(())).0, line!());
    if role().is_some() {
        let loops = Loops::ours(1);
        let has_stack =
            |it: &Stall| it.holder.as_ref().is_some_and(|it| !it.stack.frames.is_empty());
        assert!(!has_line(&until(has_stack, |time| wait_behind(loops, move || work(time)))));
        return println!("\n{}", serde_json::to_string(&loops.report()).unwrap());
    }
    let (directory, executable) = (tempfile::tempdir().unwrap(), std::env::current_exe().unwrap());
    let (stripped, mut strip) =
        (directory.path().join("stripped"), std::process::Command::new("strip"));
    crate::shared::output_of(strip.arg("-o").arg(&stripped).arg(&executable), b"");
    let output =
        end_of(crate::shared::this_test_in(&stripped, "stripped").spawn().unwrap()).passed().stdout;
    let mut report =
        Report::parse(output.lines().find(|it| it.starts_with('{')).unwrap().as_bytes()).unwrap();
    report.symbolize(&executable).unwrap();
    let holder = report.stalls.iter().rev().find_map(|stall| stall.holder.as_ref()).unwrap();
    assert_eq!((&*holder.thread, holder.line), ("refresh", Some(line)));
}

#[test]
fn a_dump_of_a_busy_process_shows_no_idle_thread_in_a_handler() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    // aarch64 is tested under emulation, where such short naps would leave no loop idle.
    const NAP: Duration =
        Duration::from_micros(if cfg!(target_arch = "aarch64") { 10_000 } else { 300 });
    #[inline(never)]
    fn busy_handler() {
        sleep(NAP);
        black_box(());
    }
    alone(|| {
        let runtime = builder().loops(9).log(false).build().unwrap();
        for handle in &runtime.handle().loops()[1..] {
            handle.spawn_with("busy", || async {
                while !IS_DONE.load(SeqCst) {
                    busy_handler();
                    loopwatch::time::sleep(NAP).await;
                }
            });
        }
        let (mut in_handler, mut idle) = (0, 0);
        while in_handler < 20 || idle < 20 {
            let body = wait_for(|| Some(get(&runtime, "/api/threads")).filter(|it| it.0 == 200)).1;
            let groups = serde_json::from_str::<serde_json::Value>(&body).unwrap()["groups"].take();
            for group in serde_json::from_value::<Vec<ThreadGroup>>(groups).unwrap() {
                let is_in_handler =
                    group.frames.iter().any(|it| it.name().ends_with("busy_handler"));
                if is_in_handler && group.state != ThreadState::Running {
                    assert_eq!(group.state, ThreadState::Blocked);
                    assert!(group.threads.iter().all(|it| it.handler.as_deref() == Some("busy")));
                    in_handler += group.threads.len();
                }
                idle += if group.state == ThreadState::Idle { group.threads.len() } else { 0 };
            }
        }
        IS_DONE.store(true, SeqCst);
    });
}
