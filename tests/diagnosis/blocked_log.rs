//! The log, the warnings and the abort's message, when what they are written to is blocked.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::{Barrier, Mutex};

use tracing_subscriber::fmt::MakeWriter;

use crate::hosts::{Host, on_each_host};
use crate::process::fill;
use crate::shared::{ms, read_line, wait_until};

fn subscribe(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    tracing_subscriber::fmt().with_ansi(false).with_writer(writer).init();
}

/// Reads up to and including the first line that has `wanted`.
#[track_caller]
fn read_until(mut stream: impl Read, wanted: &str) -> String {
    let mut text = String::new();
    loop {
        let line = read_line(&mut stream);
        assert!(!line.is_empty(), "no {wanted:?} in:\n{text}");
        text += &line;
        if line.contains(wanted) {
            return text;
        }
    }
}

#[track_caller]
fn stderr_until(process: &mut Child, wanted: &str) -> String {
    read_until(process.stderr.as_mut().unwrap(), wanted)
}

/// Blocks until the test closes this process's input.
fn wait_for_the_test() {
    io::stdin().read_line(&mut String::new()).unwrap();
}

#[test]
fn a_stall_in_the_subscribers_full_pipe_reaches_stderr() {
    static READY: Barrier = Barrier::new(2);
    let (log, line) = (|| tracing::info!("served"), line!());
    let service = || {
        let (unread, host) = (fill(1), Host::start(3));
        // The log's record of a starved wake-up must not take the lock before a handler has it.
        host.begin(move || (io::stdout().lock(), subscribe(io::stdout), READY.wait(), log()).3);
        READY.wait();
        (0..2).for_each(|_| host.begin(log));
        (unread, host)
    };
    on_each_host(&[], service, |process| {
        stderr_until(process, "waiting on a pipe (write on stdout");
        let site = stderr_until(process, "     at ");
        assert!(site.contains(&format!("{}:{line})", file!())), "{site}");
    });
}

#[test]
fn a_stall_that_holds_the_writers_lock_reaches_stderr_and_then_the_subscriber_is_used_again() {
    static WRITER: std::sync::LazyLock<Mutex<io::Stdout>> =
        std::sync::LazyLock::new(|| io::stdout().into());
    let service = || {
        subscribe(|| WRITER.make_writer());
        let host = Host::start(2);
        host.begin(|| (WRITER.lock(), wait_for_the_test()).1);
        wait_until("the stall's end", || {
            host.watch().report().stalls.iter().any(|it| !it.ongoing && it.duration_seconds > 1.0)
        });
        host.begin(|| std::thread::sleep(ms(300)));
        host
    };
    on_each_host(&[], service, |process| {
        stderr_until(process, "so far");
        process.stdin = None;
        read_until(process.stdout.as_mut().unwrap(), "sleeping");
    });
}

#[test]
fn a_subscriber_on_a_locked_stderr_does_not_log_a_record_there_again() {
    let service = || {
        subscribe(io::stderr);
        let host = Host::start(1);
        host.begin(|| (io::stderr().lock(), wait_for_the_test()).1);
        host
    };
    on_each_host(&[], service, |process| {
        stderr_until(process, "so far");
        process.stdin = None;
        let rest = stderr_until(process, "went on after");
        assert!(!rest.contains("so far"), "{rest}");
    });
}

#[test]
fn a_subscriber_on_a_full_stderr_does_not_log_a_record_there_again() {
    let service = || {
        let mut real = std::fs::File::from(io::stderr().as_fd().try_clone_to_owned().unwrap());
        let mut full = fill(2);
        // This descriptor is not behind std's lock.
        subscribe(Mutex::new(std::fs::File::from(
            io::stderr().as_fd().try_clone_to_owned().unwrap(),
        )));
        let host = Host::start(1);
        host.begin(|| tracing::info!("served"));
        wait_until("the log has had time to give up", || {
            host.watch().report().stalls.iter().any(|stall| stall.duration_seconds > 3.0)
        });
        std::thread::spawn(move || {
            let mut lines = io::BufRead::lines(io::BufReader::new(&mut full)).map(Result::unwrap);
            lines.try_for_each(|line| match line.is_empty() {
                true => Ok(()),
                false => io::Write::write_all(&mut real, format!("{line}\n").as_bytes()),
            })
        });
        host
    };
    on_each_host(&[], service, |process| {
        let log = stderr_until(process, "went on after");
        assert_eq!(log.matches("so far").count(), 1, "{log}");
    });
}

#[test]
fn an_abort_leads_with_the_pipe_and_lists_those_that_wait_for_its_lock() {
    static ALL_THERE: Barrier = Barrier::new(4);
    let service = || {
        // The processes take turns. An unoptimised analyst that shared a CPU with three others could
        // be so late that the abort would not wait for it.
        wait_for_the_test();
        let (unread, host) = (fill(1), Host::start(4));
        subscribe(io::stdout);
        // The victims' handlers begin first, so one of them reaches the limit first.
        for _ in 0..3 {
            host.begin(|| (ALL_THERE.wait(), tracing::info!("second")).1);
        }
        std::thread::sleep(ms(150));
        host.begin(|| (io::stdout().lock(), ALL_THERE.wait(), tracing::info!("first")).2);
        (unread, host)
    };
    // The log's own record of a victim would take the lock before the handler could.
    on_each_host(
        &[("LOOPWATCH_ABORT_AFTER", "3s"), ("LOOPWATCH_LOG", "off")],
        service,
        |process| {
            process.stdin = None;
            let log = io::read_to_string(process.stderr.take().unwrap()).unwrap();
            assert_eq!(process.wait().unwrap().signal(), Some(libc::SIGABRT), "{log}");
            let message = log.split_once("ERROR aborting").unwrap().1;
            assert!(message.lines().next().unwrap().contains("waiting on a pipe"), "{message}");
            let victims = message.lines().filter(|line| line.starts_with("also: loop "));
            assert_eq!(victims.filter(|line| line.contains("on a lock")).count(), 3, "{message}");
        },
    );
}

#[test]
fn an_unknown_variable_does_not_hold_up_a_build_on_a_full_stderr() {
    for has_subscriber in ["", "yes"] {
        let service = || {
            let full = fill(2);
            if std::env::var("HAS_SUBSCRIBER").unwrap() == "yes" {
                subscribe(io::stderr);
            }
            let host = Host::start(1);
            println!("built");
            println!("{}", read_until(full, "LOOPWATCH_PORT").trim());
            host
        };
        let variables = [("LOOPWATCH_PORT", "80"), ("HAS_SUBSCRIBER", has_subscriber)];
        on_each_host(&variables, service, |process| {
            read_until(process.stdout.as_mut().unwrap(), "built");
            read_until(process.stdout.as_mut().unwrap(), "ignoring LOOPWATCH_PORT");
        });
    }
}
