//! The log of stalls.

use std::thread::sleep;

use crate::process::{self, alone};
use crate::watching::*;

#[test]
fn without_a_subscriber_a_stall_is_one_record_on_stderr_even_just_before_exit() {
    let (stall, line) = (|| (sleep(LONG), std::hint::black_box(1)), line!());
    let Some(log) =
        alone(|| _ = run(&builder().threshold(ms(100)).build().unwrap(), "POST /checkout", stall))
    else {
        return;
    };
    let lines: Vec<_> = log.lines().collect();
    assert_eq!(lines.len(), 3, "{log}");
    assert!(
        lines[0].starts_with("WARN loop 0 blocked ")
            && lines[0].contains(r#"in handler "POST /checkout": sleeping ("#)
            && lines[0].ends_with("nanosleep)"),
        "{log}"
    );
    assert!(
        lines[1].contains(&format!("({}:{line}), in thread::sleep    site ", file!()))
            && lines[2].starts_with("     fix: "),
        "{log}"
    );
}

#[test]
fn with_a_subscriber_the_record_goes_there_alone() {
    let ended = process::run_in(process::unprivileged("tracing"), || {
        let runtime = runtime();
        tracing_subscriber::fmt().with_ansi(false).init();
        run(&runtime, "traced", || sleep(LONG));
    });
    let Some(ended) = ended.map(process::Ended::passed) else { return };
    assert!(
        ended.stdout.contains("WARN loopwatch: loop 0 blocked")
            && ended.stdout.contains("cause=\"sleep\""),
        "{}",
        ended.stdout
    );
    assert_eq!(ended.stderr, "");
}

#[test]
fn in_a_storm_records_stay_whole_and_logged_plus_suppressed_is_counted() {
    let ended = process::run_in(process::unprivileged("storm"), || {
        let runtime = builder().loops(9).threshold(ms(1)).build().unwrap();
        let storm = || async {
            for _ in 0..1_250 {
                sleep(ms(2));
                loopwatch::yield_now().await;
            }
        };
        let tasks: Vec<_> =
            runtime.handle().loops()[1..].iter().map(|each| each.spawn(storm())).collect();
        wait_for(|| tasks.iter().all(loopwatch::JoinHandle::is_finished).then_some(()));
        runtime.watch().set_threshold(ms(60_000)).unwrap();
        sleep(ms(200));
        // On a crowded machine the analyst may have thousands of stalls still to count.
        let mut last = 0;
        wait_for(|| {
            let before = std::mem::replace(&mut last, stalls_counted(&runtime));
            (before == last && last >= 10_000).then_some(())
        });
        println!("the counter reads {last} ");
    });
    let Some(ended) = ended.map(process::Ended::passed) else { return };
    let number_after = |text: &str, word: &str| {
        text.split_once(word).and_then(|it| it.1.split(' ').next()?.parse::<u64>().ok())
    };
    let (mut logged, mut suppressed) = (0, 0);
    for record in ended.stderr.split("WARN ").skip(1) {
        match number_after(record, "suppressed ") {
            Some(count) => suppressed += count,
            None => {
                assert!(
                    record.starts_with("loop ")
                        && record.matches("\n     fix: ").count() == 1
                        && record.ends_with('\n'),
                    "{record}"
                );
                logged +=
                    u64::from(!record.contains("went on after") && !record.contains("still stuck"));
            }
        }
    }
    let counted = number_after(&ended.stdout, "the counter reads ").unwrap();
    assert!(logged < 200, "{counted} counted, {logged} logged");
    assert_eq!(logged + suppressed, counted);
}

#[test]
fn a_hostile_name_stays_text_in_the_log_the_json_and_the_metrics() {
    const NAME: &str = "a\"b\\c\n<script>\x1b[2J\rWARN";
    let Some(log) = alone(|| {
        let runtime = runtime();
        run(&runtime, NAME, || sleep(LONG));
        let id = the_stall_of(&runtime, NAME).id;
        assert!(
            served_report(&runtime)
                .stalls
                .iter()
                .any(|stall| stall.id == id && stall.handler.as_deref() == Some(NAME))
        );
        let label = r#"handler="a\"b\\c\n<script>\\u{1b}[2J\\rWARN""#;
        assert!(
            scrape(&runtime).keys().any(|series| series.contains(label)),
            "{:#?}",
            scrape(&runtime)
        );
    }) else {
        return;
    };
    assert!(
        log.contains(r#""a\"b\\c\n<script>\u{1b}[2J\rWARN""#) && !log.contains(['\x1b', '\r']),
        "{log}"
    );
}
