//! The metrics tell the truth.

use std::collections::BTreeMap;
use std::thread::sleep;

use loopwatch::record::Cause;

use crate::process::alone;
use crate::watching::*;

type Scrape = BTreeMap<String, f64>;

/// Observations of a loop's lag between two scrapes: those above `bound`, and all.
fn above(before: &Scrape, after: &Scrape, number: usize, bound: &str) -> (f64, f64) {
    let within = |bound: &str| {
        let series = format!("loopwatch_lag_seconds_bucket{{loop=\"{number}\",le=\"{bound}\"}}");
        after[&series] - before[&series]
    };
    (within("+Inf") - within(bound), within("+Inf"))
}

#[test]
fn every_series_starts_at_zero_and_an_idle_loop_has_no_lag_at_all() {
    alone(|| {
        let runtime = builder().loops(2).threshold(ms(500)).build().unwrap();
        runtime.handle().spawn(loopwatch::time::sleep(ms(600_000)));
        sleep(ms(300));
        let before = scrape(&runtime);
        assert!(
            Cause::ALL.iter().all(|cause| before
                [&format!("loopwatch_stall_seconds_total{{cause=\"{cause}\"}}")]
                == 0.0)
        );
        sleep(ms(500));
        let after = scrape(&runtime);
        for number in 0..2 {
            let of_loop = |name: &str| format!("loopwatch_{name}{{loop=\"{number}\"}}");
            let (lagging, all) = above(&before, &after, number, "0");
            // Each count is rounded down to a whole millisecond.
            assert!(lagging.abs() <= 1.0 && all >= 499.0, "{lagging} of {all}");
            assert_eq!(
                [after[&of_loop("stalls_total")], after[&of_loop("stalled_seconds")]],
                [0.0; 2]
            );
            assert!(
                ["lag_seconds_sum", "busy_seconds_total"]
                    .iter()
                    .all(|name| after[&of_loop(name)] == before[&of_loop(name)])
            );
        }
        // The same series move once the loop blocks.
        run(&runtime, "guilty", || sleep(ms(600)));
        assert_eq!(stalls_counted(&runtime), 1);
        assert!(above(&after, &scrape(&runtime), 0, "0").0 >= 598.0);
    });
}

#[test]
fn blocking_half_of_the_time_puts_the_ninetieth_percentile_above_two_seconds() {
    alone(|| {
        let runtime = runtime();
        let before = scrape(&runtime);
        runtime.block_on(async { (sleep(ms(3_000)), loopwatch::time::sleep(ms(3_000)).await) });
        let after = scrape(&runtime);
        let (slow, all) = above(&before, &after, 0, "2");
        assert!(slow >= 998.0 && slow > all / 10.0 && all >= 5_999.0, "{slow} of {all}");
        let busy = r#"loopwatch_busy_seconds_total{loop="0"}"#;
        assert!(
            after[busy] - before[busy] >= 2.999 && after[busy] - before[busy] < all / 1e3 - 2.9
        );
    });
}

#[test]
fn two_scrapers_see_the_same_spike_and_no_counter_ever_falls() {
    alone(|| {
        let (first, done) = (runtime(), std::sync::atomic::AtomicBool::new(false));
        let follow = || {
            let (start, mut last) = (scrape(&first), scrape(&first));
            loop {
                let (is_last, now) =
                    (done.load(std::sync::atomic::Ordering::SeqCst), scrape(&first));
                let is_counter = |name: &&String| {
                    name.contains("_total") || name.starts_with("loopwatch_lag_seconds")
                };
                for name in now.keys().filter(is_counter) {
                    assert!(last.get(name).is_none_or(|&last| now[name] >= last), "{name} fell");
                }
                last.extend(now);
                if is_last {
                    return above(&start, &last, 0, "0.25").0;
                }
            }
        };
        let spikes = std::thread::scope(|scope| {
            let scrapers = [scope.spawn(follow), scope.spawn(follow)];
            // Each of these takes over the last one's number, and with it the series.
            for _ in 0..5 {
                run(&runtime(), "other", || sleep(ms(60)));
            }
            run(&first, "spike", || sleep(ms(500)));
            done.store(true, std::sync::atomic::Ordering::SeqCst);
            scrapers.map(|scraper| scraper.join().unwrap())
        });
        assert!(spikes[0] >= 248.0 && (spikes[0] - spikes[1]).abs() <= 2.0, "{spikes:?}");
    });
}

#[test]
fn a_hung_loops_gauge_rises_and_its_histogram_and_counters_move() {
    alone(|| {
        let runtime = builder().loops(2).build().unwrap();
        let (_release, line) = hang(&runtime, 1, "stuck");
        let gauge = r#"loopwatch_stalled_seconds{loop="1"}"#;
        let before = wait_for(|| Some(scrape(&runtime)).filter(|scrape| scrape[gauge] > 0.5));
        sleep(ms(300));
        let after = scrape(&runtime);
        let (slow, all) = above(&before, &after, 1, "0.25");
        assert!(
            after[gauge] >= before[gauge] + 0.299 && all >= 299.0 && slow >= all - 2.0,
            "{slow} of {all}"
        );
        // The count moves once the symbols have been read.
        wait_for(|| (scrape(&runtime)[r#"loopwatch_stalls_total{loop="1"}"#] >= 1.0).then_some(()));
        assert!(after[r#"loopwatch_handler_stalled_seconds{loop="1"}"#] > before[gauge]);
        let (by_cause, location) =
            (r#"loopwatch_stall_seconds_total{cause="lock"}"#, format!("watching.rs:{line}\""));
        wait_for(|| {
            let now = scrape(&runtime);
            let by_site = now.iter().find(|series| series.0.contains(&location))?;
            (now[by_cause] > after[by_cause] && *by_site.1 > 0.8).then_some(())
        });
    });
}

#[test]
fn a_thread_that_has_exited_still_counts_and_only_for_the_time_that_it_was_watched() {
    alone(|| {
        let runtime = builder().threshold(ms(200)).build().unwrap();
        let watch = runtime.watch().clone();
        let visit = move || {
            (0..1_000).for_each(|_| sleep(ms(1) / 20));
            let thread = watch.register_thread().unwrap();
            thread.begin("visitor");
            std::thread::sleep(ms(250));
        };
        std::thread::spawn(visit).join().unwrap();
        the_stall_of(&runtime, "visitor");
        assert_eq!(stalls_counted(&runtime), 1);
        let of_visitor = |name: &str| {
            wait_for(|| scrape(&runtime).remove(&format!("loopwatch_{name}{{loop=\"1\"}}")))
        };
        assert!(of_visitor("busy_seconds_total") >= 0.249);
        assert!(of_visitor("lag_seconds_count") >= 249.0);
        assert!(of_visitor("context_switches_total") < 500.0);
    });
}
