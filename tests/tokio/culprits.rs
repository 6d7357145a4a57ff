//! The right cause, handler and line, whether or not the task was wrapped.

use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, sleep};
use std::time::Duration;

use axum::Router;
use loopwatch::record::{Cause, Stall};

use crate::compute;
use crate::faults;
use crate::support::*;

/// Runs `work` wrapped and unwrapped on each flavour, and hands each stall to `check` with what
/// `work` returned.
fn on_each<T: Send + 'static>(cause: Cause, work: fn() -> T, check: impl Fn(&Stall, T) + Sync) {
    for_each_case(FLAVORS, |flavor| {
        let fixture = Fixture::new(flavor);
        for name in [Some("wrapped"), None] {
            println!("{flavor:?}, {name:?}");
            let result = fixture.run(name, work);
            let stall = fixture.recorder.take_of(cause);
            let handler = stall.handler.as_deref().unwrap();
            if name.is_some() || flavor.is_exact() {
                assert!(handler.starts_with(name.unwrap_or("tests/tokio/support.rs:")), "{stall}");
                assert!(!stall.suspected, "{stall}");
            } else {
                assert_eq!(handler, "(unnamed)");
                assert!(stall.suspected || cause != Cause::Cpu, "{stall}");
            }
            check(&stall, result);
        }
    });
}

/// `work` returns the line on which it blocks in one call.
fn is_proved(cause: Cause, work: fn() -> u32) {
    on_each(cause, work, |stall, line| {
        assert_site(stall, file!(), line);
        assert!(!stall.suspected, "{stall}");
    });
}

fn is_cpu_in(function: &str, work: fn()) {
    on_each(Cause::Cpu, work, |stall, ()| {
        assert!(stall.site.as_ref().is_some_and(|it| it.function.contains(function)), "{stall}");
    });
}

/// Runs `release` on another thread, after a while.
fn later<T>(release: impl FnOnce() -> T + Send + 'static) {
    thread::spawn(|| {
        sleep(LONG);
        release();
    });
}

/// Returns once another thread has called `lock`, whose guard that thread keeps for a while.
fn hold<M: Send + Sync + 'static>(mutex: &Arc<M>, lock: fn(&M, &dyn Fn())) {
    let (mutex, (held, is_held)) = (mutex.clone(), mpsc::channel());
    thread::spawn(move || lock(&mutex, &|| held.send(()).map(|()| sleep(LONG)).unwrap()));
    loopwatch::expect_blocking("setting up", || is_held.recv().unwrap());
}

#[test]
fn a_sleep() {
    is_proved(Cause::Sleep, || line_of!(sleep(LONG)));
}

#[test]
fn a_std_mutex() {
    is_proved(Cause::Lock, || {
        let mutex = Arc::new(Mutex::new(()));
        hold(&mutex, |mutex, wait| drop((mutex.lock(), wait())));
        line_of!(mutex.lock().is_ok())
    });
}

#[test]
fn a_parking_lot_mutex() {
    is_proved(Cause::Lock, || {
        let mutex = Arc::new(parking_lot::Mutex::new(0));
        hold(&mutex, |mutex, wait| drop((mutex.lock(), wait())));
        line_of!(black_box(*mutex.lock()))
    });
}

#[test]
fn a_channel() {
    is_proved(Cause::Lock, || {
        let (sender, receiver) = mpsc::channel();
        later(move || sender.send(()));
        line_of!(receiver.recv())
    });
}

#[test]
fn joining_a_thread() {
    is_proved(Cause::Lock, || line_of!(thread::spawn(|| sleep(LONG)).join()));
}

#[test]
fn a_blocking_read_of_a_socket() {
    is_proved(Cause::Network, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        later(move || listener.accept());
        line_of!(stream.read(&mut [0]))
    });
}

#[test]
fn a_write_to_a_full_pipe() {
    is_proved(Cause::Pipe, || {
        let (reader, mut writer) = std::io::pipe().unwrap();
        later(|| drop(reader));
        line_of!(writer.write_all(&vec![0; 4 << 20]))
    });
}

#[test]
fn a_child_process() {
    is_proved(Cause::Process, || line_of!(Command::new("sleep").arg("0.3").output().unwrap()));
}

#[test]
fn fsync() {
    let work = || {
        let fault = faults::ALL.iter().find(|fault| fault.name == "fsync").unwrap();
        // The fault loops by the wall clock, so on a crowded machine one run of it blocks little.
        let (mut line, mut own_time) = (0, Duration::ZERO);
        while own_time < LONG / 2 {
            own_time += measure(|| line = (fault.plant)(LONG).line).own_time();
        }
        line
    };
    on_each(Cause::File, work, |stall, line| {
        let site = stall.site.as_ref().map(|site| site.location()).unwrap_or_default();
        assert!(site.ends_with(&format!("faults.rs:{line}")), "{stall}");
    });
}

#[test]
fn a_busy_loop() {
    #[inline(never)]
    fn spin() {
        compute!(ms(100));
    }
    is_cpu_in("spin", spin);
}

/// Repeats `step` for a tenth of a second of CPU time.
fn repeat(mut step: impl FnMut()) {
    let end = cpu_time() + ms(100);
    while cpu_time() < end {
        step();
    }
}

#[test]
fn sorting() {
    #[inline(never)]
    fn sort_it(numbers: &[u32]) {
        black_box(numbers.to_vec()).sort();
    }
    is_cpu_in("sort_it", || {
        let numbers: Vec<_> = (0..5_000u32).map(|it| it.wrapping_mul(2_654_435_761)).collect();
        repeat(|| sort_it(&numbers));
    });
}

#[test]
fn an_allocation_storm() {
    #[inline(never)]
    fn allocate() {
        black_box(vec![vec![1u8; 100]; 5_000]);
    }
    is_cpu_in("allocate", || repeat(allocate));
}

#[test]
fn a_system_call_that_computes() {
    #[inline(never)]
    fn read_random(buffer: &mut [u8]) {
        std::fs::File::open("/dev/urandom").unwrap().read_exact(buffer).unwrap();
    }
    is_cpu_in("read_random", || {
        let mut buffer = vec![0; 4 << 20];
        repeat(|| read_random(&mut buffer));
    });
}

#[test]
fn the_longer_of_two_parts_is_the_site_and_both_show() {
    let work = || {
        let first = line_of!(sleep(ms(130)));
        let second = line_of!(sleep(ms(900)));
        [first, second]
    };
    on_each(Cause::Sleep, work, |stall, [first, second]| {
        assert_site(stall, file!(), second);
        let mut frames = stall.stacks.iter().flat_map(|stack| &stack.frames);
        assert!(frames.any(|frame| frame.own && frame.line == Some(first)), "{stall:?}");
    });
}

#[test]
fn one_route_of_twenty_on_one_connection() {
    let fixture = Fixture::new(Flavor::Workers(2));
    let line = Arc::new(Mutex::new(0));
    let app = (0..20).fold(Router::new(), |app, number| {
        let (line, time) = (line.clone(), if number == 13 { LONG } else { Duration::ZERO });
        let handler = async move || *line.lock().unwrap() = line_of!(sleep(time));
        app.route(&format!("/{number}/{{id}}"), axum::routing::get(handler))
    });
    let app = app.layer(loopwatch::http::NameLayer::by_route());
    let listener = fixture.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    fixture.runtime.spawn(axum::serve(listener, app).into_future());
    for number in 0..20 {
        let close = if number == 19 { "connection: close\r\n" } else { "" };
        write!(stream, "GET /{number}/7 HTTP/1.1\r\nhost: a\r\n{close}\r\n").unwrap();
    }
    assert_eq!(std::io::read_to_string(stream).unwrap().matches("200 OK").count(), 20);
    let stall = fixture.recorder.take_of(Cause::Sleep);
    assert_eq!(stall.handler.as_deref(), Some("GET /13/{id}"));
    assert_site(&stall, file!(), *line.lock().unwrap());
}

#[test]
fn one_worker_of_four_hangs_while_the_others_work() {
    for name in [Some("hangs"), None] {
        let (started, starts) = mpsc::channel();
        let tell = move |stall: &Stall| _ = started.send(stall.clone());
        let fixture = Fixture::with(
            Flavor::Workers(4),
            |watch| watch.listen("127.0.0.1:0").hang_after(LONG).on_stall_start(tell),
            |hooks| hooks,
        );
        let (release, is_released) = mpsc::channel::<()>();
        let hang = async move { line_of!(is_released.recv()) };
        let task = match name {
            Some(name) => fixture.runtime.spawn(loopwatch::named(name, hang)),
            None => fixture.runtime.spawn(hang),
        };
        let endpoint = fixture.watch.endpoint().unwrap();
        let during = loop {
            let id = starts.recv_timeout(Duration::from_secs(60)).unwrap().id;
            let settled = |stall: &Arc<Stall>| {
                stall.id == id && (!stall.ongoing || stall.duration_seconds > 0.4)
            };
            let stall = wait_for("its record", || {
                fixture.run(None, || compute!(ms(1)));
                fixture.watch.report().stalls.into_iter().find(settled)
            });
            if stall.ongoing {
                break stall;
            }
        };
        assert_eq!((during.cause, during.suspected), (Cause::Lock, false), "{during}");
        assert!(metric(endpoint, "loopwatch_stalled_seconds", &during) > 0.4);
        assert!(metric(endpoint, "loopwatch_stalls_total", &during) >= 1.0);
        assert_eq!(http_get(endpoint, "/healthz").0, 503);
        drop(release);
        assert_site(&during, file!(), fixture.runtime.block_on(task).unwrap());
    }
}

fn metric(endpoint: std::net::SocketAddr, name: &str, stall: &Stall) -> f64 {
    crate::metrics::value(&http_get(endpoint, "/metrics").1, name, stall.loop_number.unwrap(), "")
}

#[test]
fn a_sleep_among_the_short_polls_of_a_saturated_worker() {
    for flavor in ONE_THREAD {
        let fixture = Fixture::new(flavor);
        let line = fixture.runtime.block_on(fixture.runtime.spawn(async {
            crate::innocent::saturate(2_000, Duration::from_micros(20)).await;
            let line = line_of!(sleep(LONG));
            crate::innocent::saturate(2_000, Duration::from_micros(20)).await;
            line
        }));
        let stall = fixture.recorder.take_of(Cause::Sleep);
        assert_site(&stall, file!(), line.unwrap());
        assert!(!stall.suspected, "{stall}");
    }
}

#[test]
fn the_first_poll_of_a_current_thread_runtimes_own_future() {
    let fixture = Fixture::new(Flavor::CurrentThread);
    // With no name, a caller that is slow to get here is rightly taken to be elsewhere.
    let line = fixture.runtime.block_on(loopwatch::named("main", async { line_of!(sleep(LONG)) }));
    assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
    let line = fixture.runtime.block_on(async {
        tokio::time::sleep(ms(5)).await;
        line_of!(sleep(LONG))
    });
    assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
}

#[test]
fn the_thread_that_takes_over_from_block_in_place_is_watched() {
    let fixture = Fixture::new(Flavor::Workers(1));
    let (release, is_released) = mpsc::channel::<()>();
    let (entered, has_entered) = mpsc::channel();
    fixture.runtime.spawn(async move {
        tokio::task::block_in_place(|| entered.send(()).map(|()| is_released.recv()))
    });
    has_entered.recv().unwrap();
    let task = fixture.runtime.spawn(async {
        // Until the new thread has parked once, or has been asked, it is not known.
        tokio::time::sleep(LONG).await;
        line_of!(sleep(LONG))
    });
    let line = fixture.runtime.block_on(task).unwrap();
    assert_site(&fixture.recorder.take_of(Cause::Sleep), file!(), line);
    drop(release);
}

#[test]
fn short_turns_prove_a_computation() {
    for flavor in [Flavor::Workers(2), Flavor::CurrentThread] {
        let fixture = Fixture::with(flavor, |watch| watch, |hooks| hooks.short_turns());
        fixture.run(None, || compute!(ms(200)));
        let stall = fixture.recorder.take_of(Cause::Cpu);
        assert!(!stall.suspected && stall.site.is_some(), "{stall}");
    }
}

/// Makes 2,000 named tasks of 500 µs ready together, and checks that none is blamed. Gives the
/// overloads, and what the tasks measured, in the order in which they ran.
fn run_many_short_handlers(fixture: Fixture, threshold: Duration) -> (Vec<Stall>, Vec<Usage>) {
    let spawn = |number| {
        let name = if number % 4 == 0 { "few" } else { "many" };
        tokio::spawn(loopwatch::named(name, async {
            measure(|| compute!(Duration::from_micros(500)))
        }))
    };
    let tasks = async { futures_util::future::try_join_all((0..2_000).map(spawn)).await };
    let mut handlers = fixture.runtime.block_on(tasks).unwrap();
    handlers.sort_by(|a, b| a.started_at.total_cmp(&b.started_at));
    let mut stalls = fixture.finish(|| async move { guilty(|| sleep(LONG.max(threshold * 2))) });
    for stall in stalls.iter().filter(|stall| stall.cause.blames_code()) {
        assert!(stall.cause != Cause::Cpu || stall.suspected, "{}", describe([stall]));
        // Any handler may really block for a while on the memory map that the tests share.
        let has_blocked = handlers.iter().any(|it| it.overlaps(stall) && it.blocks > 0);
        let is_named = matches!(stall.handler.as_deref(), Some("few" | "many"));
        assert!(!is_named || has_blocked, "{}", describe([stall]));
    }
    stalls.retain(|stall| stall.cause == Cause::Overload);
    assert!(stalls.iter().all(|stall| stall.handler.is_none() && stall.site.is_none()));
    (stalls, handlers)
}

#[test]
fn many_short_handlers_are_an_overload() {
    // No wait for a CPU is this long, so a crowded machine does not cut the backlog into pieces.
    const THRESHOLD: Duration = ms(200);
    for flavor in ONE_THREAD {
        // The scheduler must run enough tasks between two looks for I/O to pass that threshold.
        let mut builder = flavor.builder();
        builder.event_interval(1_000);
        let fixture = Fixture::build(flavor, builder, |watch| watch.threshold(THRESHOLD), |it| it);
        let (overloads, _) = run_many_short_handlers(fixture, THRESHOLD);
        let longest = overloads.iter().max_by(|a, b| a.time.cpu.total_cmp(&b.time.cpu));
        let longest = longest.unwrap_or_else(|| panic!("{flavor:?}: there was no overload"));
        // Waits for a CPU between two named polls are listed too, and may be of any length.
        let names = longest.contributors.iter().map(|it| &it.handler[..]);
        let names: Vec<_> = names.filter(|name| ["many", "few"].contains(name)).collect();
        assert_eq!(names, ["many", "few"], "{flavor:?}: {longest:#?}");
    }
}

#[test]
fn with_tokios_own_turns_each_unbroken_run_of_short_handlers_is_an_overload() {
    const THRESHOLD: Duration = ms(10);
    for flavor in ONE_THREAD {
        let fixture =
            Fixture::with(flavor, |watch| watch.threshold(THRESHOLD).abort_after(ms(900)), |it| it);
        let (overloads, handlers) = run_many_short_handlers(fixture, THRESHOLD);
        // A handler that waits for a CPU past the threshold is a stall of its own, and ends a run.
        let is_unbroken =
            |a: &Usage, b: &Usage| b.ended_at() - a.started_at < THRESHOLD.as_secs_f64() * 0.75;
        // A run this long has at least half of one of tokio's turns of 61 tasks, which is 15 ms.
        for run in handlers.chunk_by(is_unbroken).filter(|run| run.len() > 64) {
            let is_reported = |handler: &Usage| overloads.iter().any(|it| handler.overlaps(it));
            let (count, first) = (run.len(), run[0]);
            let context = format!("{flavor:?}: {count} from {first:?}\n{}", describe(&overloads));
            assert!(run.iter().any(is_reported), "{context}");
        }
    }
}
