//! A child of `fork` that drops its copies of the parent's values.

use std::future::pending;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread::sleep;

use loopwatch::Watch;
use loopwatch::net::AsyncFd;
use loopwatch::pool::Pool;
use loopwatch::tokio::Hooks;

use crate::process::alone;
use crate::shared::{OnDrop, http_get};
use crate::watching::*;

/// Forks a child that runs `action` on its copy of `value`, and exits. Gives the parent's back.
///
/// The child is killed if it waits for a lock or a thread, or starts one.
fn in_child<T>(value: T, action: impl FnOnce(T)) -> T {
    in_child_without(&[libc::SYS_futex, libc::SYS_clone, libc::SYS_clone3], value, action)
}

fn in_child_without<T>(calls: &[libc::c_long], value: T, action: impl FnOnce(T)) -> T {
    let (child, mut status) = (unsafe { libc::fork() }, -1);
    if child == 0 {
        // A child that waits for the watchdog gives up only after this.
        unsafe { libc::alarm(28) };
        crate::process::filter(calls, libc::SECCOMP_RET_KILL_PROCESS);
        action(value);
        // Unlike `_exit`, this runs the exit handlers and the thread's destructors.
        unsafe { libc::exit(0) };
    }
    assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
    value
}

#[test]
fn a_child_drops_a_runtime_at_once_and_the_parent_goes_on() {
    alone(|| {
        let (runtime, parent) = (builder().loops(2).build().unwrap(), std::process::id());
        let ((mut client, server), (mut other, mine)) =
            (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        let [server, mine] = [server, mine].map(|it| AsyncFd::new(it).unwrap());
        runtime.block_on(async {
            loopwatch::spawn(async move {
                let _guard = OnDrop::new(move || {
                    if std::process::id() != parent {
                        std::process::abort()
                    }
                });
                server.read(&mut [0]).await.unwrap();
                server.write(b"!").await.unwrap();
                pending::<()>().await;
            });
            assert!(loopwatch::time::timeout(ms(5), mine.read(&mut [0])).await.is_err());
            loopwatch::spawn_blocking(|| ()).await.unwrap();
        });
        let (runtime, mine) = in_child((runtime, mine), drop);

        std::thread::spawn(move || {
            client.write_all(b"?").unwrap();
            client.read_exact(&mut [0]).unwrap();
            other.write_all(b"!").unwrap();
        });
        let read = async { loopwatch::time::timeout(ms(60_000), mine.read(&mut [0])).await };
        assert_eq!(runtime.block_on(read).unwrap().unwrap(), 1);
        run(&runtime, "after", || sleep(ms(50)));
        assert!(!stalls_of(&runtime, "after").is_empty());
        assert_eq!(http_get(runtime.watch().endpoint().unwrap(), "/healthz").0, 200);
    });
}

#[test]
fn a_child_drops_a_watch_and_a_registered_thread_and_logs_nothing() {
    let log = alone(|| {
        let watch = Watch::builder().listen("127.0.0.1:0").build().unwrap();
        let thread = watch.register_thread().unwrap();
        thread.begin("forks");
        sleep(ms(50));
        let (watch, thread) = in_child((watch, thread), |(watch, _thread)| {
            assert!(watch.report().stalls.is_empty());
        });
        thread.idle();
        assert!(!watch.report().stalls.is_empty());
    });
    let is_first = |line: &&str| line.contains("blocked") || line.contains("stalled");
    let count =
        |log: &str| log.lines().filter(is_first).filter(|it| it.contains("\"forks\"")).count();
    assert!(log.as_deref().is_none_or(|log| count(log) == 1), "{log:?}");
}

#[test]
fn a_child_drops_a_pool_and_wakes_none_of_its_threads() {
    alone(|| {
        let (pool, (done, is_done)) = (Pool::builder("shared").build().unwrap(), mpsc::channel());
        let run_job = |pool: &Pool| {
            let done = done.clone();
            pool.spawn(move || done.send(()));
            is_done.recv().unwrap();
        };
        run_job(&pool);
        // By now the thread has as a rule parked, and closing the pool would wake it.
        sleep(ms(100));
        run_job(&in_child(pool, drop));
    });
}

#[test]
fn a_child_drops_a_watched_tokio_runtime() {
    alone(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let watch = Hooks::new(Watch::builder().build().unwrap()).install(&mut builder);
        let runtime = builder.build().unwrap();
        watch.attach(runtime.handle());
        runtime.spawn(pending::<()>());
        runtime.block_on(tokio::task::yield_now());
        // tokio's own shutdown wakes a futex.
        let calls = [libc::SYS_clone, libc::SYS_clone3];
        let (runtime, watch) = in_child_without(&calls, (runtime, watch), drop);
        runtime.block_on(loopwatch::named("after", async { sleep(ms(50)) }));
        assert!(watch.report().stalls.iter().any(|it| it.handler.as_deref() == Some("after")));
    });
}
