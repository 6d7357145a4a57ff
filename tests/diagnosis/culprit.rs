//! The right cause, handler, file and line.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::{Arc, Barrier, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use loopwatch::record::{Cause, Stall, ThreadGroup, ThreadState};

use crate::process::{self, alone, with_and_without_perf};
use crate::watching::*;
use crate::{compute, faults};

/// The frames outside the fault's function must be those of the thread's own trace.
fn check_against_own_trace(stall: &Stall, trace: &[usize]) {
    let offset = |&address: &usize| {
        let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
        // A static program has no loader to ask, and its headers are in its first page.
        let base = match unsafe { libc::dladdr(address as *const _, &mut info) } {
            0 => (unsafe { libc::getauxval(libc::AT_PHDR) }) & !0xfff,
            _ => info.dli_fbase.addr() as u64,
        };
        address as u64 - 1 - base
    };
    let expected: Vec<_> = trace[1..].iter().map(offset).collect();
    let stack = stall.stacks.iter().find(|stack| stack.cause == stall.cause).unwrap();
    let found: Vec<_> =
        stack.frames.iter().filter(|frame| !frame.inlined).map(|frame| frame.offset).collect();
    // The thread's own trace ends where the tables do, short of the frames in which musl starts it.
    let untraced = if cfg!(target_env = "musl") { 0..=2 } else { 0..=0 };
    let mut traced = untraced.map(|count| &found[..found.len().saturating_sub(count)]);
    assert!(
        expected.len() > 5 && !stack.truncated && traced.any(|it| it.ends_with(&expected)),
        "{stall}\n{found:x?}\n{expected:x?}"
    );
}

#[test]
fn each_kind_of_stall_has_its_cause_its_line_and_the_threads_own_stack() {
    with_and_without_perf(|| {
        let runtime = runtime();
        for fault in faults::ALL {
            let (stall, planted) = check_fault(&runtime, fault);
            check_against_own_trace(&stall, &planted.trace);
            assert_eq!(
                stall.syscall.is_some(),
                ![Cause::Cpu, Cause::Memory].contains(&stall.cause),
                "{stall}"
            );
            assert!(
                stall.site.as_ref().unwrap().function.contains("faults::") && !stall.fix.is_empty(),
                "{stall}"
            );
        }
    });
}

#[test]
fn code_with_no_unwind_tables_is_crossed_whatever_earlier_calls_left_in_its_frame() {
    is_crossed("without_tables", crate::assembly::without_tables);
}

#[test]
#[cfg(target_arch = "aarch64")]
fn a_frame_whose_return_address_is_signed_is_crossed() {
    is_crossed("signed", crate::assembly::signed);
}

/// Blocked and running stacks must go from `function` straight to the line that called it.
fn is_crossed(function_name: &str, function: extern "C" fn(extern "C" fn())) {
    extern "C" fn sleeps() {
        sleep(LONG);
    }
    extern "C" fn computes() {
        compute!(ms(80));
    }
    #[inline(never)]
    fn leave_return_addresses(depth: u32) {
        std::hint::black_box((depth > 0).then(|| leave_return_addresses(depth - 1)));
    }
    with_and_without_perf(|| {
        let runtime = runtime();
        for (name, work) in [("sleeps", sleeps as extern "C" fn()), ("computes", computes)] {
            let line = run(&runtime, name, move || {
                leave_return_addresses(40);
                (function(work), line!()).1
            });
            let stall = the_stall_of(&runtime, name);
            let stack = &stall.stacks[0];
            let mut frames =
                stack.frames.iter().skip_while(|it| !it.name().ends_with(function_name));
            let caller = frames.nth(1).and_then(|frame| frame.line);
            assert_eq!((caller, stack.truncated), (Some(line), false), "{stack:#?}");
        }
    });
}

#[test]
fn println_to_a_full_pipe_is_named() {
    with_and_without_perf(|| {
        let runtime = runtime();
        let (restore, mut reader) = (process::restore_later(1), process::fill(1));
        let watch = runtime.watch().clone();
        let drain = std::thread::spawn(move || {
            wait_for(|| {
                watch.report().stalls.iter().find(|stall| stall.duration_seconds > 0.1).cloned()
            });
            (reader.read(&mut [0; 8192]).unwrap(), reader)
        });
        let line = run(&runtime, "print", || (println!("one more line"), line!()).1);
        drop((restore, drain.join()));
        let stall = the_stall_of(&runtime, "print");
        assert_eq!(
            (stall.cause, site_line(&stall), stall.syscall.as_deref()),
            (Cause::Pipe, Some(line), Some("write"))
        );
        assert!(stall.resource.as_ref().unwrap().starts_with("stdout"), "{stall}");
    });
}

#[test]
fn the_function_that_took_longest_is_the_site_and_both_show() {
    #[inline(never)]
    fn first() {
        compute!(ms(130));
    }
    #[inline(never)]
    fn second() {
        compute!(ms(900));
    }
    with_and_without_perf(|| {
        let runtime = runtime();
        run(&runtime, "both", || (first(), second()));
        let stall = the_stall_of(&runtime, "both");
        assert!(stall.site.as_ref().unwrap().function.ends_with("::second"), "{stall}");
        let seconds_in = |name: &str| -> f64 {
            let is_in = |frame: &Arc<loopwatch::record::Frame>| {
                frame.function.as_ref().is_some_and(|it| it.ends_with(name))
            };
            stall
                .stacks
                .iter()
                .filter(|stack| stack.frames.iter().any(is_in))
                .map(|stack| stack.seconds)
                .sum()
        };
        assert!(
            0.0 < seconds_in("::first") && seconds_in("::first") * 2.0 < seconds_in("::second"),
            "{:#?}",
            stall.stacks
        );
        assert_eq!(runtime.watch().sites().len(), 1);
    });
}

#[test]
fn time_is_split_between_computing_and_sleeping() {
    with_and_without_perf(|| {
        let runtime = runtime();
        for name in ["a", "b", "c", "d", "e"] {
            // After half a threshold the loop reads its clocks anew. Otherwise a wait for a CPU at the
            // end of the last round could be taken off this one's CPU time.
            sleep(ms(5));
            let usage = run_measured(&runtime, name, || (compute!(ms(20)), sleep(ms(80))).1);
            let stall = the_stall_of(&runtime, name);
            let (time, context) = (stall.time, format!("{:?}\n{usage:?}", stall.time));
            let sum = time.cpu + time.blocked + time.run_queue + time.paused;
            assert_eq!(stall.cause, Cause::Sleep, "{context}");
            assert!((sum - stall.duration_seconds).abs() < 1e-6, "{context}");
            let cpu = usage.cpu.as_secs_f64();
            assert!((0.9 * cpu..1.1 * cpu).contains(&time.cpu), "{context}");
            // A late timer makes the sleep itself longer.
            let slept = usage.blocked().max(ms(80)).as_secs_f64();
            assert!((0.9 * 0.08..1.1 * slept).contains(&time.blocked), "{context}");
        }
    });
}

#[test]
fn of_twenty_routes_on_one_connection_the_one_that_blocks_is_named() {
    with_and_without_perf(|| {
        let runtime = builder().loops(2).build().unwrap();
        let listener = loopwatch::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        runtime.handle().spawn(loopwatch::http::serve(listener, |request| async move {
            loopwatch::set_handler_name(format!("GET {}", request.uri().path()));
            if request.uri().path() == "/13" {
                loopwatch::yield_now().await;
                sleep(LONG);
            }
            hyper::Response::new(String::new())
        }));
        let mut stream = std::net::TcpStream::connect(address).unwrap();
        let requests: String =
            (0..19).map(|route| format!("GET /{route} HTTP/1.1\r\nHost: a\r\n\r\n")).collect();
        stream.write_all((requests + "GET /19 HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        assert_eq!(std::io::read_to_string(stream).unwrap().matches("200 OK").count(), 20);
        let slept: Vec<_> = runtime
            .watch()
            .report()
            .stalls
            .into_iter()
            .filter(|it| it.cause == Cause::Sleep)
            .collect();
        assert_eq!(
            Vec::from_iter(slept.iter().map(|stall| stall.handler.as_deref())),
            [Some("GET /13")]
        );
    });
}

#[test]
fn stalls_just_over_the_threshold_are_all_counted_and_short_handlers_are_no_site() {
    with_and_without_perf(|| {
        let (runtime, finish) = collecting(builder().threshold(ms(40)).log(false));
        let (mut halves, watchdog_wait, mut waits) = (HashMap::new(), watchdog_wait(), Vec::new());
        for round in 0..30 {
            let work: fn(Duration) = if round % 2 == 0 { |time| compute!(time) } else { sleep };
            waits.push(watchdog_wait());
            run(&runtime, "over", move || work(ms(48)));
            let name = format!("half {round}");
            halves.insert(name.clone(), run_measured(&runtime, &name, move || work(ms(20))));
        }
        let counted = stalls_counted(&runtime);
        waits.extend([watchdog_wait(); 2]);
        let stalls = finish(runtime);
        let over = stalls.iter().filter(|stall| stall.handler.as_deref() == Some("over"));
        assert_eq!((over.clone().count(), counted), (30, stalls.len() as u64));
        // Only a watchdog that had no CPU may miss a stack. Its wait is reported once it has ended,
        // which may be in the next round.
        for (stall, waits) in over.clone().zip(waits.windows(3)) {
            assert!(stall.site.is_some() || waits[2] - waits[0] > ms(20), "{stall:#?}\n{waits:?}");
        }
        assert!(over.filter(|stall| stall.site.is_some()).count() >= 20, "{stalls:#?}");
        for stall in stalls.iter().filter(|stall| stall.site.is_some()) {
            // A sleep whose timer the machine delays is no longer short.
            let half = stall.handler.as_ref().and_then(|name| halves.get(name));
            assert!(half.is_none_or(|it| it.own_time() > ms(30)), "{stall:#?}\n{half:?}");
        }
    });
}

#[test]
fn a_sleep_on_a_saturated_loop_is_blocked_from_its_start() {
    alone(|| {
        let (runtime, finish) = collecting(builder().threshold(ms(40)).log(false));
        let (cpu_waits, mut naps) = (cpu_waits(), Vec::new());
        runtime.block_on(async {
            // Each sleep begins at another point between two of the watchdog's looks.
            for polls in 25..45 {
                let mut waits_so_far = Vec::new();
                for _ in 0..polls {
                    waits_so_far.push((Instant::now(), cpu_waits()));
                    compute!(ms(1));
                    loopwatch::yield_now().await;
                }
                // The watchdog looks twice per threshold, so earlier waits do not matter.
                let before = waits_so_far.iter().rfind(|(at, _)| at.elapsed() > ms(20)).unwrap().1;
                let usage = loopwatch::named("nap", async { measure(|| sleep(ms(44))) }).await;
                loopwatch::yield_now().await;
                naps.push((usage, cpu_waits() - before));
            }
        });
        let mut stalls = finish(runtime);
        stalls.retain(|stall| stall.handler.as_deref() == Some("nap"));
        assert_eq!(stalls.len(), naps.len(), "{stalls:#?}");
        for (stall, (usage, waited)) in stalls.iter().zip(naps) {
            // Waits for a CPU that may have been the handler's are never held against it.
            let least = (ms(44) * 9 / 10).saturating_sub(waited).as_secs_f64();
            assert!(stall.time.blocked >= least, "{:?}\n{usage:?}\n{waited:?}", stall.time);
        }
    });
}

#[test]
fn a_loop_that_hangs_shows_everywhere_while_it_hangs() {
    with_and_without_perf(|| {
        let (log, writer) = std::io::pipe().unwrap();
        let _restore = process::restore_later(2);
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&writer), 2) };
        let runtime = builder().loops(4).hang_after(ms(1500)).build().unwrap();
        assert_eq!(get(&runtime, "/healthz").0, 200);
        let (release, line) = hang(&runtime, 2, "stuck");
        let mut lines = std::io::BufRead::lines(std::io::BufReader::new(log)).map(Result::unwrap);
        assert!(lines.find(|line| line.contains("stuck")).unwrap().contains("so far"));
        assert!(lines.next().unwrap().contains(&format!("watching.rs:{line}")));
        let stall = served_report(&runtime)
            .stalls
            .into_iter()
            .find(|stall| stall.loop_number == Some(2) && stall.handler.as_deref() == Some("stuck"))
            .unwrap();
        assert!(stall.ongoing && site_line(&stall) == Some(line) && !stall.stacks.is_empty());
        assert!(scrape(&runtime)[r#"loopwatch_stalled_seconds{loop="2"}"#] >= 1.0);
        wait_for(|| (get(&runtime, "/healthz").0 == 503).then_some(()));
        drop(release);
        wait_for(|| {
            stalls_of(&runtime, "stuck")
                .pop()
                .filter(|ended| !ended.ongoing && ended.id == stall.id)
        });
        // The loop may wait for a CPU between ending the stall and going idle.
        wait_for(|| {
            (scrape(&runtime)[r#"loopwatch_stalled_seconds{loop="2"}"#] == 0.0).then_some(())
        });
        assert_eq!(get(&runtime, "/healthz").0, 200);
    });
}

fn has_line(group: &ThreadGroup, line: u32) -> bool {
    group.frames.iter().any(|frame| frame.own && frame.line == Some(line))
}

fn thread_dump(runtime: &loopwatch::Runtime) -> Vec<ThreadGroup> {
    let body = wait_for(|| Some(get(runtime, "/api/threads")).filter(|reply| reply.0 == 200)).1;
    serde_json::from_value(
        serde_json::from_str::<serde_json::Value>(&body).unwrap()["groups"].take(),
    )
    .unwrap()
}

#[test]
fn two_deadlocked_loops_both_show_and_the_thread_dump_answers() {
    static LOCKS: [Mutex<()>; 2] = [const { Mutex::new(()) }; 2];
    static BOTH_HOLD: Barrier = Barrier::new(2);
    const LINE: u32 = line!() + 4;
    async fn lock_both(first: usize) {
        let _held = LOCKS[first].lock();
        BOTH_HOLD.wait();
        drop(LOCKS[1 - first].lock());
    }
    with_and_without_perf(|| {
        // Dropping it must leave the two loops behind, and not wait for ever.
        let runtime = builder().loops(4).build().unwrap();
        for first in 0..2 {
            runtime.handle().loops()[first + 1].spawn_with("deadlock", move || lock_both(first));
        }
        wait_for(|| {
            let shows_other = |stall: &Arc<Stall>| {
                site_line(stall) == Some(LINE)
                    && stall.other_threads.iter().any(|it| has_line(it, LINE))
            };
            (stalls_of(&runtime, "deadlock").into_iter().filter(shows_other).count() == 2)
                .then_some(())
        });
        let groups = thread_dump(&runtime);
        let group_of = |number| {
            groups
                .iter()
                .find(|group| group.threads.iter().any(|it| it.loop_number == Some(number)))
                .unwrap()
        };
        assert!(
            has_line(group_of(1), LINE)
                && group_of(1) == group_of(2)
                && group_of(1).state == ThreadState::Blocked
        );
        assert_eq!(
            (group_of(3).state, group_of(3).syscall.as_deref()),
            (ThreadState::Idle, Some(EPOLL_WAIT))
        );
    });
}

#[test]
fn a_long_lock_wait_shows_a_holder_that_computes() {
    with_and_without_perf(|| {
        static LOCK: Mutex<()> = Mutex::new(());
        let runtime = builder().loops(2).build().unwrap();
        let held = LOCK.lock();
        runtime.handle().loops()[1].spawn_with("waiter", || async { drop(LOCK.lock()) });
        let line = (compute!(ms(700)), line!()).1;
        drop(held);
        let stall = wait_for(|| stalls_of(&runtime, "waiter").pop().filter(|stall| !stall.ongoing));
        let holder = stall.other_threads.iter().find(|group| has_line(group, line));
        assert_eq!(
            holder.map(|group| group.state),
            Some(ThreadState::Running),
            "{:#?}",
            stall.other_threads
        );
    });
}

#[test]
fn stalls_are_grouped_by_line_and_closures_are_told_apart() {
    alone(|| {
        let runtime = runtime();
        let mut seconds = Vec::new();
        for round in 1..=3 {
            let first = move || (sleep(ms(40) * round), std::hint::black_box(1)).0;
            let second = || (sleep(ms(40)), std::hint::black_box(2)).0;
            seconds.push(run_until_sampled(&runtime, "first", first).wall.as_secs_f64());
            run_until_sampled(&runtime, "second", second);
        }
        let sites = runtime.watch().sites();
        let [first, second] =
            ["first", "second"].map(|name| sites.iter().find(|site| site.handler == name).unwrap());
        assert!(
            first.site.id != second.site.id
                && first.site.line.unwrap() + 1 == second.site.line.unwrap()
        );
        assert!(
            first.count == 3
                && first.total_seconds >= seconds.iter().sum::<f64>() - 0.001
                && seconds.iter().all(|it| first.worst_seconds >= it - 0.001)
                && first.first_seen < first.last_seen,
            "{first:#?}\n{seconds:?}"
        );
        assert!(get(&runtime, "/api/sites").1.contains(&first.site.id));
    });
}

#[test]
fn a_task_with_no_name_has_its_spawn_site_and_an_async_function_its_own_name() {
    async fn checkout() {
        sleep(LONG);
        std::hint::black_box(());
    }
    alone(|| {
        let runtime = runtime();
        let line = runtime.block_on(async { (loopwatch::spawn(checkout()).await, line!()).1 });
        let stall = the_stall_of(&runtime, &format!("{}:{line}", file!()));
        assert!(stall.site.as_ref().unwrap().function.contains("::checkout"), "{stall}");
    });
}
