//! Idle timeouts, a handler's timers, and tasks on a loop.

use std::cell::RefCell;
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::time::{Duration, Instant};

use loopwatch::channel::*;

use crate::support::*;

const MS: Duration = Duration::from_millis(1);

fn watched(timeout: IdleTimeout) -> (EmbeddedChannel, Log) {
    let (channel, log) = (only(timeout), Log::default());
    channel.pipeline().add_last("log", log.inbound()).unwrap();
    (channel, log)
}

fn idle_after(channel: &mut EmbeddedChannel, log: &Log, millis: u32) -> Vec<String> {
    channel.advance(MS * millis).unwrap();
    log.take_with("idle")
}

#[test]
fn an_idle_timer_fires_first_then_repeats_and_activity_moves_it() {
    let (mut channel, log) = watched(IdleTimeout::reading(SECOND));
    assert!(idle_after(&mut channel, &log, 999).is_empty());
    assert_eq!(idle_after(&mut channel, &log, 1), ["log.idle Reading true"]);
    assert_eq!(idle_after(&mut channel, &log, 2500), ["log.idle Reading false"; 2]);
    channel.write_inbound("x").unwrap();
    assert!(idle_after(&mut channel, &log, 999).is_empty());
    assert_eq!(idle_after(&mut channel, &log, 1), ["log.idle Reading true"]);
}

#[test]
fn each_kind_of_idle_timer_counts_its_own_kind_of_activity() {
    for (timeout, moved_by_reads, moved_by_writes) in [
        (IdleTimeout::reading as fn(_) -> _, true, false),
        (IdleTimeout::writing, false, true),
        (IdleTimeout::both, true, true),
    ] {
        for (reads, moved) in [(true, moved_by_reads), (false, moved_by_writes)] {
            let (mut channel, log) = watched(timeout(SECOND));
            channel.advance(500 * MS).unwrap();
            if reads { channel.write_inbound("x") } else { channel.write_outbound("x") }.unwrap();
            assert_eq!(idle_after(&mut channel, &log, 500).is_empty(), moved);
        }
    }
}

#[test]
fn a_slow_download_is_not_idle_and_a_stuck_one_is() {
    let (mut channel, log) = watched(IdleTimeout::writing(SECOND));
    channel.set_peer_room(0).unwrap();
    channel.write_outbound("0123456789").unwrap();
    for _ in 0..5 {
        assert!(idle_after(&mut channel, &log, 900).is_empty());
        channel.set_peer_room(1).unwrap();
    }
    assert_eq!(idle_after(&mut channel, &log, 1000), ["log.idle Writing true"]);
}

#[test]
fn a_peer_that_drips_a_header_is_closed_by_a_timeout_after_the_decoder() {
    let mut channel = only(Lines::new());
    channel.pipeline().add_last("idle", IdleTimeout::reading(SECOND).closing()).unwrap();
    for _ in 0..9 {
        channel.advance(100 * MS).unwrap();
        channel.write_inbound("x").unwrap();
    }
    assert_eq!(channel.advance(100 * MS).unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(channel.is_closed());
}

fn in_context<R>(channel: &EmbeddedChannel, visit: impl FnOnce(&Context<'_>) -> R) -> R {
    channel.pipeline().with_context("only", visit).unwrap()
}

#[test]
fn after_a_stall_a_fixed_rate_catches_up_and_a_fixed_delay_does_not() {
    for (fixed_rate, expected) in
        [(true, &[0, 401, 401, 401, 401, 500, 600][..]), (false, &[0, 401, 501, 601])]
    {
        let (mut channel, runs) = (only(echo()), Rc::new(RefCell::new(Vec::new())));
        let (start, seen) = (channel.now(), runs.clone());
        let task = move |ctx: &Context<'_>| {
            seen.borrow_mut().push((ctx.now() - start).as_millis());
            Ok(Continue(()))
        };
        in_context(&channel, |ctx| match fixed_rate {
            true => ctx.schedule_at_fixed_rate(Duration::ZERO, 100 * MS, task),
            false => ctx.schedule_with_fixed_delay(Duration::ZERO, 100 * MS, task),
        });
        channel.run().unwrap();
        channel.stall(401 * MS).unwrap();
        channel.advance(200 * MS).unwrap();
        assert_eq!(*runs.borrow(), expected);
    }
}

#[test]
fn a_handlers_timers_with_equal_deadlines_run_in_order_unless_cancelled() {
    let mut channel = only(echo());
    let timers: Vec<_> = (0..200_u8)
        .map(|number| {
            let task = move |ctx: &Context<'_>| {
                ctx.write_and_flush(&[number]);
                Ok(())
            };
            in_context(&channel, |ctx| ctx.schedule(SECOND, task))
        })
        .collect();
    assert!(timers[7].cancel() && !timers[7].cancel());
    channel.advance(SECOND).unwrap();
    assert_eq!(channel.outbound_bytes(), (0..200).filter(|&it| it != 7).collect::<Vec<u8>>());
    assert!(!timers[0].cancel());
}

#[test]
fn a_handlers_timers_are_dropped_when_it_is_removed() {
    let (mut channel, held) = (only(echo()), Rc::new(()));
    for delay in [SECOND, Duration::MAX] {
        let held = held.clone();
        in_context(&channel, |ctx| ctx.schedule(delay, move |_| Err(format!("{held:?}").into())));
    }
    channel.pipeline().remove("only").unwrap();
    assert_eq!(Rc::strong_count(&held), 1);
    channel.advance(SECOND).unwrap();
}

#[test]
fn a_timers_error_goes_to_its_handler_and_ends_the_repeats() {
    let log = Log::default();
    let mut channel = only(log.errors());
    in_context(&channel, |ctx| ctx.schedule_at_fixed_rate(MS, MS, |_| Err("broken".into())));
    channel.advance(SECOND).unwrap();
    assert_eq!(log.take(), ["Other"]);
}

#[test]
fn an_idle_timeout_closes_a_real_connection_and_never_early() {
    let server = Server::start(|it| it.add_last("idle", IdleTimeout::reading(30 * MS).closing()));
    let start = Instant::now();
    let (client, channel) = server.connect();
    assert_eq!(read_line(&client), "");
    assert!(start.elapsed() >= 30 * MS);
    assert_eq!(wait(channel.closed()).unwrap_err().kind(), ErrorKind::TimedOut);
}

#[test]
fn loop_tasks_with_equal_deadlines_run_in_the_order_submitted() {
    let (runtime, log) = (runtime(), Log::default());
    let (event_loop, deadline) = (&runtime.handle().loops()[0], Instant::now() + 5 * MS);
    let push = |number: usize| {
        let log = log.clone();
        move || log.push(number.to_string())
    };
    (0..50).for_each(|number| drop(event_loop.execute(push(number))));
    let last = (50..100).map(|it| event_loop.schedule_at(deadline, push(it))).reduce(|_, it| it);
    runtime.block_on(last.unwrap()).unwrap();
    assert!(Instant::now() >= deadline);
    assert_eq!(log.take(), (0..100).map(|it| it.to_string()).collect::<Vec<_>>());
}

#[test]
fn a_cancelled_loop_task_never_runs() {
    let runtime = runtime();
    let event_loop = &runtime.handle().loops()[0];
    let tasks = [Duration::ZERO, Duration::MAX].map(|it| event_loop.schedule(it, || panic!("ran")));
    for task in tasks {
        task.abort();
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
    }
}

#[test]
fn a_fixed_rate_on_a_loop_makes_up_for_a_first_run_of_401_ms() {
    let (runtime, log) = (runtime(), Log::default());
    let event_loop = runtime.handle().loops()[0].clone();
    let (seen, same_loop, mut runs) = (log.clone(), event_loop.clone(), 0);
    let task = event_loop.schedule_at_fixed_rate(Duration::ZERO, 100 * MS, move || {
        runs += 1;
        seen.push(format!("run {runs}"));
        if runs == 1 {
            loopwatch::expect_blocking("a slow first run", || std::thread::sleep(401 * MS));
        }
        // A run that is being made up is already due, so it comes before a timer that is set now.
        let seen = seen.clone();
        same_loop.schedule(Duration::ZERO, move || seen.push(format!("after {runs}")));
        if runs < 5 { Continue(()) } else { Break(()) }
    });
    runtime.block_on(task).unwrap();
    runtime.block_on(event_loop.schedule(MS, || ())).unwrap();
    let log = log.take();
    let position = |entry: String| log.iter().position(|it| *it == entry).unwrap();
    for run in 1..5 {
        assert!(position(format!("run {}", run + 1)) < position(format!("after {run}")), "{log:?}");
    }
}

#[test]
fn a_fixed_delay_on_a_loop_counts_from_the_end_of_each_run() {
    let (runtime, mut ends) = (runtime(), Vec::<Instant>::new());
    let task = runtime.handle().loops()[0].schedule_with_fixed_delay(MS, 5 * MS, move || {
        assert!(ends.last().is_none_or(|end| end.elapsed() >= 5 * MS));
        loopwatch::expect_blocking("a slow run", || std::thread::sleep(12 * MS));
        ends.push(Instant::now());
        if ends.len() < 3 { Continue(()) } else { Break(()) }
    });
    runtime.block_on(task).unwrap();
}
