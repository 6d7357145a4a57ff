//! The watch does no harm to the service.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};
use std::{io, ptr};

use loopwatch::Runtime;
use loopwatch::record::Cause;

use crate::assembly::{on_stack, spin};
use crate::compute;
use crate::process::{self, alone, with_and_without_perf};
use crate::watching::*;

type Call = Box<dyn Fn() -> i32>;

fn eager() -> Runtime {
    builder().threshold(ms(1)).log(false).build().unwrap()
}

/// Repeats `step` in one handler for about `length`, and checks that it was sampled. On a crowded
/// machine it goes on until it has had enough CPU time for that.
#[track_caller]
fn sampled_during(runtime: &Runtime, name: &str, length: Duration, step: impl Fn() + 'static) {
    run(runtime, name, move || {
        let (start, cpu_before) = (Instant::now(), cpu_time());
        while start.elapsed() < length || cpu_time() - cpu_before < length.min(ms(80)) {
            step();
        }
    });
    assert!(!the_stall_of(runtime, name).stacks.is_empty(), "{name}");
}

#[test]
fn raw_waits_with_no_retry_never_see_eintr() {
    with_and_without_perf(|| {
        let runtime = eager();
        let none = ptr::null_mut();
        let calls: [(&str, Call); 4] = [
            ("poll", Box::new(|| unsafe { libc::poll(ptr::null_mut(), 0, 1) })),
            (
                "select",
                Box::new(move || unsafe {
                    libc::select(0, none, none, none, &mut libc::timeval { tv_sec: 0, tv_usec: 50 })
                }),
            ),
            (
                "nanosleep",
                Box::new(|| unsafe {
                    libc::nanosleep(&libc::timespec { tv_sec: 0, tv_nsec: 50_000 }, ptr::null_mut())
                }),
            ),
            (
                "ppoll",
                Box::new(|| unsafe {
                    libc::ppoll(
                        ptr::null_mut(),
                        0,
                        &libc::timespec { tv_sec: 0, tv_nsec: 1 },
                        &std::mem::zeroed(),
                    )
                }),
            ),
        ];
        for (name, call) in calls {
            let call = std::rc::Rc::new(call);
            // Short stalls are sampled most densely.
            for _ in 0..30 {
                let call = call.clone();
                run(&runtime, name, move || {
                    for _ in 0..20 {
                        compute!(Duration::from_micros(400));
                        assert_eq!(call(), 0, "{name}: {}", io::Error::last_os_error());
                    }
                });
            }
            assert!(
                stalls_of(&runtime, name)
                    .iter()
                    .any(|stall| stall.stacks.iter().any(|stack| stack.cause == Cause::Cpu)),
                "{name}"
            );
        }
    });
}

#[test]
fn a_socket_timeout_fires_once_and_not_early() {
    with_and_without_perf(|| {
        let socket = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_read_timeout(Some(ms(300))).unwrap();
        let (error, waited) = run(&eager(), "timeout", move || {
            compute!(ms(10));
            let start = Instant::now();
            (socket.recv(&mut [0]).unwrap_err(), start.elapsed())
        });
        // The kernel counts it in ticks.
        assert!(
            error.kind() == io::ErrorKind::WouldBlock && waited > ms(290),
            "{error} after {waited:?}"
        );
    });
}

#[test]
fn sampling_is_safe_inside_the_allocator_the_loader_and_the_unwinder() {
    unsafe extern "C" fn dawdle(_: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        (compute!(ms(1)), sleep(ms(1)), 0).2
    }
    with_and_without_perf(|| {
        let runtime = eager();
        std::panic::set_hook(Box::new(|panic| {
            assert!(panic.payload_as_str() == Some("expected"), "{panic}")
        }));
        let steps: [(&str, fn()); 5] = [
            ("malloc", || {
                drop(black_box(Vec::from_iter((0..200).map(|size| vec![1u8; size * 997]))))
            }),
            ("dlopen", || {
                assert_eq!(
                    unsafe {
                        libc::dlclose(libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW))
                    },
                    0
                )
            }),
            ("dl_iterate_phdr", || {
                assert_eq!(unsafe { libc::dl_iterate_phdr(Some(dawdle), ptr::null_mut()) }, 0)
            }),
            ("backtrace", || drop(black_box(std::backtrace::Backtrace::force_capture()))),
            ("panics", || assert!(std::panic::catch_unwind(|| panic!("expected")).is_err())),
        ];
        // A static program has no `dlopen`.
        let is_absent = |name| name == "dlopen" && cfg!(target_feature = "crt-static");
        for (name, step) in steps.into_iter().filter(|step| !is_absent(step.0)) {
            sampled_during(&runtime, name, ms(300), step);
        }
    });
}

#[test]
fn a_garbage_frame_pointer_cuts_the_trace_short() {
    with_and_without_perf(|| {
        let runtime = eager();
        for garbage in [8, 0xdead_beef_0000, u64::MAX - 3] {
            sampled_during(&runtime, &garbage.to_string(), ms(100), move || {
                spin(garbage, 20_000_000)
            });
            assert!(the_stall_of(&runtime, &garbage.to_string()).stacks[0].truncated);
        }
    });
}

/// A page of stack with nothing mapped on either side.
fn lone_page() -> *mut u8 {
    let page = rustix::param::page_size();
    unsafe {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let middle =
            libc::mmap(ptr::null_mut(), 3 * page, libc::PROT_NONE, flags, -1, 0).byte_add(page);
        assert_eq!(libc::mprotect(middle, page, libc::PROT_READ | libc::PROT_WRITE), 0);
        middle.cast()
    }
}

#[test]
fn a_switched_stack_with_no_room_for_a_signal_is_sampled_and_marked() {
    extern "C" fn work() {
        (compute!(ms(60)), sleep(ms(60)));
        black_box(());
    }
    with_and_without_perf(|| {
        let runtime = eager();
        run(&runtime, "switched", || on_stack(lone_page().wrapping_add(1536), work));
        let stall = the_stall_of(&runtime, "switched");
        assert!(stall.site.as_ref().unwrap().function.ends_with("::work"), "{stall}");
        // A last sample may find the thread back on its own stack.
        let mut whole = stall.stacks.iter().filter(|it| !it.truncated).flat_map(|it| &it.frames);
        assert!(whole.all(|frame| !frame.name().ends_with("::work")), "{:#?}", stall.stacks);
        assert!([true, false].iter().all(|&blocked| {
            stall.stacks.iter().any(|stack| (stack.cause != Cause::Cpu) == blocked)
        }));
    });
}

fn handle(signal: i32, handler: extern "C" fn(i32)) {
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) =
            (handler as usize, libc::SA_ONSTACK | libc::SA_RESTART);
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

#[test]
fn sampling_nests_inside_the_applications_handler_on_the_alternate_stack() {
    extern "C" fn slow_handler(_: i32) {
        black_box(&[0u8; 2048]);
        compute!(ms(80));
    }
    with_and_without_perf(|| {
        handle(libc::SIGUSR1, slow_handler);
        sampled_during(&eager(), "nested", ms(1), || {
            assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0)
        });
    });
}

#[test]
fn the_applications_signal_handlers_and_its_profiler_keep_working() {
    static RECEIVED: [AtomicU64; 65] = [const { AtomicU64::new(0) }; 65];
    extern "C" fn count(signal: i32) {
        RECEIVED[signal as usize].fetch_add(1, Ordering::Relaxed);
    }
    with_and_without_perf(|| {
        // Some of the real-time signals are taken before the watch starts, and some after.
        let (before, after) =
            (libc::SIGRTMAX() - 6..=libc::SIGRTMAX(), libc::SIGRTMAX() - 9..libc::SIGRTMAX() - 6);
        before.clone().chain([libc::SIGPROF]).for_each(|signal| handle(signal, count));
        let runtime = eager();
        after.clone().for_each(|signal| handle(signal, count));
        let every = libc::timeval { tv_sec: 0, tv_usec: 1_000 };
        let profiler = libc::itimerval { it_interval: every, it_value: every };
        assert_eq!(
            unsafe { libc::syscall(libc::SYS_setitimer, libc::ITIMER_PROF, &profiler, 0) },
            0
        );
        sampled_during(&runtime, "profiled", ms(1), || compute!(ms(200)));
        assert!(RECEIVED[libc::SIGPROF as usize].load(Ordering::Relaxed) > 5);
        for signal in before.chain(after) {
            assert_eq!(unsafe { libc::raise(signal) }, 0);
            assert_eq!(RECEIVED[signal as usize].load(Ordering::Relaxed), 1, "signal {signal}");
        }
    });
}

#[test]
fn fork_and_exec_work_in_the_middle_of_a_stall() {
    with_and_without_perf(|| {
        const COUNT: &str = "ls -l /proc/self/fd | grep -cE 'anon_inode|socket|/task/'";
        let inherited =
            std::process::Command::new("sh").args(["-c", COUNT]).output().unwrap().stdout;
        let inherited = String::from_utf8(inherited).unwrap();
        let runtime = eager();
        sampled_during(&runtime, "forking", ms(400), || unsafe {
            compute!(ms(5));
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                compute!(ms(5));
                libc::execl(c"/bin/true".as_ptr(), c"true".as_ptr(), ptr::null::<libc::c_char>());
                libc::_exit(1);
            }
            assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
        });
        // The new program must find no timer, signal or descriptor of ours.
        let spin = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); done";
        let script = format!("{spin}; [ $({COUNT}) = {} ] && echo 1 passed", inherited.trim());
        let error = run(&runtime, "exec", move || {
            compute!(ms(30));
            std::os::unix::process::CommandExt::exec(
                std::process::Command::new("sh").args(["-c", &script]),
            )
        });
        panic!("{error}");
    });
}

/// Two more stalls must be recorded, and the endpoint must answer.
#[track_caller]
fn detection_goes_on(runtime: &Runtime) {
    for name in ["next", "last"] {
        run_until_sampled(runtime, name, || sleep(ms(60)));
        assert_eq!(the_stall_of(runtime, name).cause, Cause::Sleep);
    }
    assert!(stalls_counted(runtime) >= 2);
}

#[test]
fn a_callback_that_panics_or_blocks_stops_nothing() {
    alone(|| {
        static PANICS: AtomicU64 = AtomicU64::new(0);
        let panicking = builder()
            .on_stall_start(|_| panic!("expected {}", PANICS.fetch_add(1, Ordering::Relaxed)))
            .build()
            .unwrap();
        detection_goes_on(&panicking);
        wait_for(|| (PANICS.load(Ordering::Relaxed) >= 2).then_some(()));
        drop(panicking);
        detection_goes_on(&builder().on_stall_end(|_| sleep(Duration::MAX)).build().unwrap());
    });
}

#[test]
fn a_full_or_closed_stderr_stops_nothing() {
    alone(|| {
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let (_restore, reader) = (process::restore_later(2), process::fill(2));
        detection_goes_on(&runtime());
        drop(reader);
        detection_goes_on(&runtime());
    });
}

#[test]
fn a_handler_that_holds_the_stderr_lock_is_logged_all_the_same() {
    let Some(log) = alone(|| {
        let runtime = runtime();
        run(&runtime, "holder", || (std::mem::forget(io::stderr().lock()), sleep(LONG)));
        detection_goes_on(&runtime);
    }) else {
        return;
    };
    assert!(log.contains("in handler \"holder\""), "{log}");
}

#[test]
fn a_scraper_that_never_reads_stops_nothing() {
    alone(|| {
        let runtime = runtime();
        let mut scraper =
            std::net::TcpStream::connect(runtime.watch().endpoint().unwrap()).unwrap();
        scraper.set_write_timeout(Some(ms(200))).unwrap();
        // Far more replies than the sockets can hold. The write itself may or may not fit.
        let _ = io::Write::write_all(
            &mut scraper,
            "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(5_000).as_bytes(),
        );
        detection_goes_on(&runtime);
    });
}

/// Memory and series after a warm-up that fills every table must not grow with the rest of the work.
fn stays_flat(tasks: usize, names: usize, stalls: usize) {
    const LOOPS: usize = 16;
    let runtime = builder().loops(LOOPS + 1).threshold(ms(1)).log(false).build().unwrap();
    let work = |round: usize| {
        let stalling = runtime.handle().loops()[1..].iter().map(|each| {
            each.spawn(async move {
                for stall in 0..stalls / 4 / LOOPS {
                    loopwatch::named(format!("stall {round} {stall}"), async { sleep(ms(2)) })
                        .await;
                    loopwatch::time::sleep(ms(8)).await;
                }
            })
        });
        runtime.block_on(async {
            for task in stalling.collect::<Vec<_>>() {
                task.await.unwrap();
            }
            for number in 0..tasks / 4 {
                let task = match number < names / 4 {
                    true => loopwatch::spawn_named(format!("name {round} {number}"), async {}),
                    false => loopwatch::spawn(async {}),
                };
                task.await.unwrap();
            }
        });
        runtime.watch().report();
        (scrape(&runtime).len(), process::anonymous_kilobytes())
    };
    let [warm, .., last] = [0, 1, 2, 3].map(work);
    assert!(stalls_counted(&runtime) as usize >= stalls / 4 / LOOPS * 4 * LOOPS);
    assert!(
        last.0 <= warm.0 + 64 && last.1 < warm.1 + 4096,
        "series and kilobytes went from {warm:?} to {last:?}"
    );
}

#[test]
fn many_tasks_names_and_stalls_leave_memory_and_series_flat() {
    alone(|| stays_flat(400_000, 100_000, 4_000));
}

#[test]
#[ignore = "takes minutes; scripts/test-slow runs it"]
fn ten_million_tasks_and_a_million_names_leave_memory_and_series_flat() {
    alone(|| stays_flat(10_000_000, 1_000_000, 100_000));
}

#[test]
fn many_runtimes_leak_no_thread_descriptor_timer_or_mapping() {
    runtimes_leak_nothing(120, 3);
}

#[test]
#[ignore = "takes minutes; scripts/test-slow runs it"]
fn a_thousand_runtimes_leak_no_thread_descriptor_timer_or_mapping() {
    runtimes_leak_nothing(1_000, 10);
}

/// Starts and drops `count` runtimes, of which one in `stall_every` stalls.
fn runtimes_leak_nothing(count: usize, stall_every: usize) {
    with_and_without_perf(|| {
        // Threads that come and go would otherwise each leave an arena of the allocator's mapped.
        #[cfg(target_env = "gnu")]
        let _ = unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
        let entries = |path| std::fs::read_dir(path).unwrap().count();
        let lines = |path| std::fs::read_to_string(path).unwrap().lines().count();
        let cycle = |number: usize| {
            let runtime = builder()
                .loops(2)
                .threshold(ms(1))
                .log(false)
                .on_stall_end(|_| ())
                .build()
                .unwrap();
            runtime.block_on(loopwatch::spawn_blocking(|| ())).unwrap();
            runtime.block_on(loopwatch::net::lookup_host("localhost:80")).unwrap();
            // Only a stall opens a perf event, maps its ring and makes a CPU timer. Were each to
            // leak one mapping, there would be more than the bound below allows.
            run(&runtime, "stall", move || {
                compute!(ms(if number.is_multiple_of(stall_every) { 6 } else { 0 }))
            });
        };
        let (threads, descriptors) = (entries("/proc/self/task"), entries("/proc/self/fd"));
        (0..stall_every * 2).for_each(cycle);
        let mappings = lines("/proc/self/maps");
        (0..count).for_each(cycle);
        wait_for(|| (entries("/proc/self/task") == threads).then_some(()));
        assert_eq!((entries("/proc/self/fd"), lines("/proc/self/timers")), (descriptors, 0));
        // libc keeps the stacks of a few threads for later ones.
        assert!(lines("/proc/self/maps") <= mappings + 32);
    });
}
