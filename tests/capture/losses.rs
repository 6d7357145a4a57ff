//! Where the machine withholds something, one line at the start says what, and how to restore it.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread::sleep;

use loopwatch::record::Cause;

use crate::compute;
use crate::process::{self, NOBODY, alone, run_in};
use crate::service::*;
use crate::shared::{ms, role, this_test, this_test_in, wait_for};

fn lines_at_start(log: &str) -> Vec<&str> {
    log.lines().filter(|line| line.contains("stalls are timed and counted, but")).collect()
}

#[track_caller]
fn assert_one_line(log: &str, words: &[&str]) {
    let lines = lines_at_start(log);
    assert!(lines.len() == 1 && words.iter().all(|it| lines[0].contains(it)), "{log}");
}

/// The calling test, started by another program with these arguments.
fn through(program: &str, arguments: &[&str], test: Command) -> Command {
    let mut command = Command::new(program);
    command.args(arguments).arg(test.get_program()).args(test.get_args());
    command.envs(test.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    command
}

#[test]
fn refusing_perf_alone_loses_nothing_and_so_says_nothing() {
    let log = alone(|| {
        process::refuse(&[libc::SYS_perf_event_open]);
        Service::tokio().diagnose(Cause::Cpu, || line_of!(compute!(ms(80))));
    });
    log.inspect(|log| {
        assert!(log.contains("computing") && lines_at_start(log).is_empty(), "{log}")
    });
}

#[test]
fn a_filter_that_takes_the_running_stacks_is_told_of_once_and_on_the_page() {
    let log = alone(|| {
        let calls = [libc::SYS_perf_event_open, libc::SYS_timer_create];
        process::filter(&calls, libc::SECCOMP_RET_KILL_PROCESS);
        drop(Service::tokio());
        let runtime = loopwatch::Runtime::builder().loops(1).listen("127.0.0.1:0").build().unwrap();
        let overview =
            crate::shared::http_get(runtime.watch().endpoint().unwrap(), "/api/overview");
        assert!(overview.1.contains(r#""what":"running stacks""#), "{overview:?}");
    });
    log.inspect(|log| assert_one_line(log, &["no running stacks", "seccomp", "timer_create"]));
}

#[test]
#[ignore = "needs root and setcap; scripts/test-slow runs it"]
fn a_file_capability_is_told_of_and_both_remedies_work() {
    match role().as_deref() {
        Some("as it is") => {
            let service = Service::tokio();
            service.diagnose(Cause::Cpu, || line_of!(compute!(ms(80))));
            service.run(|| sleep(ms(150)));
            let stall = wait_for("the sleep", || {
                service.watch().report().stalls.into_iter().find(|it| it.time.blocked > 0.1)
            });
            assert!(
                stall.note.as_ref().is_some_and(|it| it.contains("PR_SET_DUMPABLE")),
                "{stall}"
            );
            return;
        }
        Some(remedy) => {
            if remedy == "dumpable" {
                assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 1) }, 0);
            }
            return drop(Service::tokio().diagnose(Cause::Sleep, || line_of!(sleep(ms(150)))));
        }
        None => {}
    }
    let directory = tempfile::tempdir().unwrap();
    let copy = directory.path().join("service");
    let run = |command: &mut Command| assert!(command.status().unwrap().success(), "{command:?}");
    run(Command::new("chmod").arg("755").arg(directory.path()));
    run(Command::new("cp").arg(std::env::current_exe().unwrap()).arg(&copy));
    let log_of = |mut command: Command| {
        command.current_dir("/");
        run_in(command, || ()).unwrap().passed().stderr
    };
    let capability = "+net_bind_service";
    let ambient = [
        &format!("--reuid={NOBODY}")[..],
        &format!("--inh-caps={capability}"),
        &format!("--ambient-caps={capability}"),
    ];
    let log = log_of(through("setpriv", &ambient, this_test_in(&copy, "ambient")));
    assert!(lines_at_start(&log).is_empty(), "{log}");

    run(Command::new("setcap").arg("cap_net_bind_service=ep").arg(&copy));
    let [as_it_is, dumpable] = ["as it is", "dumpable"].map(|role| {
        let mut command = this_test_in(&copy, role);
        command.uid(NOBODY).gid(NOBODY);
        log_of(command)
    });
    assert_one_line(&as_it_is, &["no blocked stacks", "PR_SET_DUMPABLE", "ambient"]);
    assert!(lines_at_start(&dumpable).is_empty(), "{dumpable}");
}

#[test]
#[ignore = "needs root and runsc; scripts/test-slow runs it"]
fn gvisor_is_told_of_and_no_stall_gets_a_wrong_cause() {
    let sandbox = ["--network=none", "--ignore-cgroups", "do"];
    let ended = run_in(through("runsc", &sandbox, this_test("gVisor")), || {
        on_each_runtime(|service| {
            let causes_of = |handler: fn()| {
                let known = service.watch().report().stalls.len();
                (0..3).for_each(|_| (service.run(handler), sleep(ms(100))).0);
                let stalls = service.watch().report().stalls.split_off(known);
                stalls.iter().for_each(|it| println!("{it} {:?}", it.time));
                let long = stalls.iter().filter(|stall| stall.duration_seconds > 0.2);
                Vec::from_iter(long.map(|stall| stall.cause))
            };
            assert_eq!(causes_of(|| compute!(ms(300))), [Cause::Cpu; 3]);
            assert_eq!(causes_of(|| sleep(ms(300))), [Cause::Wait; 3]);
        });
    });
    if let Some(ended) = ended {
        assert_one_line(&ended.passed().stderr, &["no blocked stacks", "gVisor", "running stacks"]);
    }
}
