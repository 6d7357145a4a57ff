//! The heartbeat API for any thread.

use std::thread::sleep;

use loopwatch::record::Cause;

use crate::compute;
use crate::support::*;

#[test]
fn a_handler_is_named_and_idleness_is_no_stall() {
    let recorder = Recorder::default();
    let thread = recorder.watch().build().unwrap().register_thread().unwrap();
    sleep(LONG);
    // Marks out of order are harmless.
    thread.end();
    thread.idle();
    thread.begin("quick");
    thread.begin("slow");
    let line = line_of!(sleep(LONG));
    thread.idle();
    // Had the idle sleep been a stall, it would have been recorded first.
    let stall = recorder.take_of(Cause::Sleep);
    assert_eq!((stall.handler.as_deref(), stall.loop_number), (Some("slow"), thread.loop_number()));
    assert_site(&stall, file!(), line);
}

#[test]
fn work_between_handlers_is_the_loops_own() {
    let recorder = Recorder::default();
    let watch = recorder.watch().build().unwrap();
    let thread = watch.register_thread().unwrap();
    thread.begin("quick");
    thread.end();
    sleep(LONG);
    drop(thread);
    assert_eq!(recorder.take_of(Cause::Sleep).handler.as_deref(), Some("(event loop)"));
}

#[test]
fn handlers_with_no_idleness_between_them_are_a_backlog() {
    let recorder = Recorder::default();
    let thread = recorder.watch().build().unwrap().register_thread().unwrap();
    for _ in 0..200 {
        thread.begin("small");
        compute!(ms(1) / 2);
    }
    thread.idle();
    assert!(recorder.take(|stall| stall.handler.is_none()).site.is_none());
}

#[test]
fn a_thread_for_each_connection() {
    let recorder = Recorder::default();
    let watch = recorder.watch().build().unwrap();
    std::thread::scope(|scope| {
        for number in 0..200 {
            let watch = &watch;
            scope.spawn(move || {
                let thread = watch.register_thread().unwrap();
                thread.begin(format!("connection {number}"));
                if number == 150 {
                    sleep(LONG);
                }
            });
        }
    });
    assert_eq!(recorder.take_of(Cause::Sleep).handler.as_deref(), Some("connection 150"));
}

#[test]
fn a_thread_is_registered_once_at_a_time() {
    let watch = Recorder::default().watch().build().unwrap();
    let thread = watch.register_thread().unwrap();
    let error = watch.register_thread().unwrap_err();
    assert_eq!(error.to_string(), "register_thread(): this thread is watched already");
    drop(thread);
    assert!(watch.register_thread().is_ok());
}

#[test]
fn a_thread_that_has_long_been_idle_is_caught_while_a_slower_one_keeps_the_watchdog_up() {
    let (recorder, (release, released)) = (Recorder::default(), std::sync::mpsc::channel::<()>());
    let patient = Recorder::default().watch().threshold(ms(600_000)).build().unwrap();
    let busy = std::thread::spawn(move || {
        let thread = patient.register_thread().unwrap();
        thread.begin("patient");
        released.recv().unwrap_err();
    });
    let thread = recorder.watch().build().unwrap().register_thread().unwrap();
    std::thread::sleep(LONG);
    thread.begin("at last");
    let line = line_of!(std::thread::sleep(LONG));
    thread.idle();
    assert_site(&recorder.take_of(Cause::Sleep), file!(), line);
    drop(release);
    busy.join().unwrap();
}

#[test]
fn with_the_watch_off_the_marks_do_nothing() {
    let thread =
        Recorder::default().watch().watch(false).build().unwrap().register_thread().unwrap();
    thread.begin("anything");
    assert_eq!(thread.loop_number(), None);
}
