//! Settings, from the builder and from the environment.

use loopwatch::Runtime;

use crate::process::alone;
use crate::watching::*;

/// The test's process has no other thread that reads the environment.
fn with_variable<T>(name: &str, value: &str, action: impl FnOnce() -> T) -> T {
    unsafe { std::env::set_var(name, value) };
    let result = action();
    unsafe { std::env::remove_var(name) };
    result
}

#[test]
fn the_variable_wins_however_it_is_typed() {
    alone(|| {
        for (typed, expected) in
            [("25ms", 0.025), (" 25 MS\r", 0.025), ("\"0.025s\"", 0.025), ("", 0.005)]
        {
            let runtime = with_variable("LOOPWATCH_THRESHOLD", typed, || {
                builder().threshold(ms(5)).build().unwrap()
            });
            assert_eq!(
                scrape(&runtime)[r#"loopwatch_threshold_seconds{loop="0"}"#],
                expected,
                "{typed:?}"
            );
        }
        assert_eq!(with_variable("LOOPWATCH_LOOPS", "3", runtime).handle().loops().len(), 3);
        assert_eq!(with_variable("LOOPWATCH_LISTEN", "Off", runtime).watch().endpoint(), None);
        assert!(
            with_variable("LOOPWATCH_LISTEN", " localhost:0\n", Runtime::new)
                .unwrap()
                .watch()
                .endpoint()
                .is_some()
        );
        let unwatched = with_variable("LOOPWATCH_WATCH", "FALSE", runtime);
        run(&unwatched, "unseen", || std::thread::sleep(ms(50)));
        assert_eq!(unwatched.watch().report().stalls, []);
        let watched = with_variable("LOOPWATCH_WATCH", "TRUE", runtime);
        run(&watched, "seen", || std::thread::sleep(ms(50)));
        the_stall_of(&watched, "seen");
    });
}

#[test]
fn a_bad_setting_names_itself_and_the_cause() {
    alone(|| {
        for (name, value, cause) in [
            ("LOOPWATCH_THRESHOLD", "10", "a duration needs a unit, as in 10ms or 10s"),
            ("LOOPWATCH_THRESHOLD", "500us", "the least is 1ms"),
            ("LOOPWATCH_LOOPS", "0", "there must be from 1 to 1024 loops"),
            ("LOOPWATCH_LOOPS", "two", "expected a whole number, in digits alone"),
            ("LOOPWATCH_LOG", "loud", "expected on or off"),
            ("LOOPWATCH_ABORT_AFTER", "5ms", "it is less than the threshold, 10ms"),
            (
                "LOOPWATCH_LISTEN",
                ":7117",
                "say where: 127.0.0.1:7117 for this host alone, or 0.0.0.0:7117 for every interface",
            ),
        ] {
            assert_eq!(
                with_variable(name, value, Runtime::new).unwrap_err().to_string(),
                format!("{name}={value:?}: {cause}")
            );
        }
        assert_eq!(
            builder().threshold(ms(0)).build().unwrap_err().to_string(),
            "threshold(0ns): the least is 1ms"
        );
    });
}

#[test]
fn a_misspelt_variable_fails_the_build_and_a_foreign_one_is_logged_once() {
    let log = alone(|| {
        assert_eq!(
            with_variable("LOOPWATCH_TRESHOLD", "5ms", Runtime::new).unwrap_err().to_string(),
            "LOOPWATCH_TRESHOLD: there is no such setting: did you mean LOOPWATCH_THRESHOLD?"
        );
        with_variable("LOOPWATCH_PORT", "tcp://127.0.0.1:80", || [runtime(), runtime()]);
    });
    let Some(log) = log else { return };
    assert_eq!(log.matches("ignoring LOOPWATCH_PORT: ").count(), 1, "{log}");
}

#[test]
fn a_test_is_not_failed_by_a_variable_that_does_not_apply_to_it() {
    alone(|| {
        let test = || loopwatch::testing::run(ms(60_000), async {});
        with_variable("LOOPWATCH_THRESHOLD", "10", test);
    });
}

#[test]
fn own_code_may_be_a_path_as_a_shell_completes_it_or_off() {
    alone(|| {
        let (here, caller) = (file!(), "tests/diagnosis/watching.rs");
        for (typed, file) in
            [(&*format!("./{caller}"), caller), ("./", here), (".", here), ("Off", here)]
        {
            let runtime = with_variable("LOOPWATCH_OWN_CODE", typed, runtime);
            run(&runtime, "nap", || std::thread::sleep(LONG));
            let site = the_stall_of(&runtime, "nap").site.clone().unwrap();
            assert_eq!(site.file.as_deref(), Some(file), "{typed}");
        }
    });
}

#[test]
fn a_port_in_use_fails_the_build_and_runtimes_share_their_own() {
    alone(|| {
        assert_eq!(Runtime::new().unwrap().watch().endpoint(), None);
        let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = taken.local_addr().unwrap();
        let error = builder().listen(address).build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::AddrInUse);
        let cause = std::io::Error::from_raw_os_error(libc::EADDRINUSE);
        assert!(
            error.to_string().starts_with(&format!("listen(\"{address}\"): {cause}")),
            "{error}"
        );
        drop(taken);
        let [first, second] = [(); 2].map(|()| builder().listen(address).build().unwrap());
        assert!(scrape(&first).contains_key(r#"loopwatch_stalls_total{loop="1"}"#));
        drop(first);
        assert_eq!(get(&second, "/healthz").0, 200);
        drop(second);
        std::net::TcpListener::bind(address).unwrap();
    });
}
