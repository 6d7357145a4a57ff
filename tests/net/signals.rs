use std::os::unix::process::ExitStatusExt;

use loopwatch::net::{Shutdown, Signal, Signals};

use crate::support::*;

#[test]
fn every_listener_hears_a_signal_even_one_from_before_it_waited() {
    in_own_process(|| {
        let both = Signals::new([Signal::USER_1, Signal::HANGUP]).unwrap();
        let one = Signals::new([Signal::USER_1]).unwrap();
        signal_self("USR1");
        run(async {
            assert_eq!(both.recv().await.unwrap(), Signal::USER_1);
            assert_eq!(one.recv().await.unwrap(), Signal::USER_1);
            for _ in 0..2 {
                assert!(stays_pending(both.recv()).await);
                signal_self("HUP");
                assert_eq!(both.recv().await.unwrap(), Signal::HANGUP);
            }
            assert!(stays_pending(one.recv()).await);
        });
    });
}

#[test]
fn tokio_hears_the_same_signal() {
    in_own_process(|| {
        use tokio::signal::unix::{SignalKind, signal};
        let tokio = tokio::runtime::Runtime::new().unwrap();
        let mut theirs = tokio.block_on(async { signal(SignalKind::user_defined2()).unwrap() });
        let ours = Signals::new([Signal::USER_2]).unwrap();
        signal_self("USR2");
        assert_eq!(run(ours.recv()).unwrap(), Signal::USER_2);
        assert_eq!(off_loop(theirs.recv()), Some(()));
    });
}

#[test]
fn a_signal_that_cannot_be_caught_is_an_error() {
    for number in [libc::SIGKILL, libc::SIGSEGV, 0, -1, 65] {
        let error = Signals::new([Signal(number)]).unwrap_err();
        assert_eq!(error.to_string(), format!("signal {number} cannot be caught"));
    }
}

#[test]
fn the_first_signal_begins_a_shutdown_and_the_second_kills() {
    if role().is_some() {
        let shutdown = Shutdown::on_signals(FOREVER).unwrap();
        assert!(!shutdown.has_begun());
        signal_self("TERM");
        off_loop(shutdown.begun());
        std::thread::sleep(ms(600));
        signal_self("INT");
        return std::thread::sleep(TEST_TIMEOUT);
    }
    let child = end_of(this_test("signalled").spawn().unwrap());
    assert_eq!(child.status.signal(), Some(libc::SIGINT), "{child:?}");
}

#[allow(unsafe_code)]
fn raise(signal: i32) {
    // SAFETY: the call takes only a number.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

/// `timeout` signals both its child and the child's group, and a wrapper may pass on a Ctrl-C that
/// the terminal has sent already.
#[test]
fn one_request_to_end_that_arrives_twice_kills_nothing() {
    in_own_process(|| {
        let shutdown = Shutdown::on_signals(FOREVER).unwrap();
        raise(libc::SIGTERM);
        raise(libc::SIGTERM);
        off_loop(shutdown.begun());
    });
}

/// The kernel spares process 1 the default effect of any signal.
#[test]
#[ignore = "needs unshare; scripts/test runs it"]
fn the_second_signal_ends_the_first_process_of_a_container_too() {
    if std::process::id() == 1 {
        let _shutdown = Shutdown::on_signals(FOREVER).unwrap();
        raise(libc::SIGINT);
        std::thread::sleep(ms(600));
        return raise(libc::SIGINT);
    }
    let child = std::process::Command::new("unshare")
        .args(["--pid", "--fork", "--map-root-user"])
        .arg(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--ignored"])
        .output()
        .unwrap();
    assert_eq!(child.status.code(), Some(128 + libc::SIGINT), "{child:?}");
}
