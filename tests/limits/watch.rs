//! Threads, names, labels, frames and callbacks.

use std::hint::black_box;

use loopwatch::net::TcpListener;
use loopwatch::{HandlerName, Runtime, Watch, spawn, yield_now};

use crate::support::*;

fn serving(loops: usize) -> Runtime {
    Runtime::builder().loops(loops).log(false).listen("127.0.0.1:0").build().unwrap()
}

fn series(watch: &Watch, name: &str) -> Vec<String> {
    let (_, text) = http_get(watch.endpoint().unwrap(), "/metrics");
    text.lines().filter_map(|line| line.strip_prefix(name)).map(String::from).collect()
}

#[test]
fn a_runtime_has_1024_loops_under_257_labels_and_refuses_more() {
    in_own_process(|| {
        limit_descriptors(10_000);
        for loops in [1025, usize::MAX] {
            let error = Runtime::builder().loops(loops).build().unwrap_err();
            assert!(error.to_string().ends_with("from 1 to 1024 loops"), "{error}");
        }
        let runtime = serving(1024);
        let last = runtime.handle().loops()[1023].spawn(async { loop_index() });
        assert_eq!(off_loop(last).unwrap(), 1023);
        for name in ["loopwatch_stalls_total", "loopwatch_timers_fired_total"] {
            let series = series(runtime.watch(), name);
            assert!(series.len() == 257 && series[256].starts_with(r#"{loop="other"}"#), "{name}");
        }
    });
}

#[test]
#[ignore = "starts 16,384 threads; scripts/test-slow runs it"]
fn a_watch_takes_16_384_threads_and_refuses_more() {
    const LIMIT: usize = 16_384;
    in_own_process(|| {
        let watch = Watch::builder().log(false).listen("127.0.0.1:0").build().unwrap();
        // Each thread ends and keeps its place, since Linux allows too few mappings for all at once.
        let hold = |_| {
            let register = || watch.register_thread().map(std::mem::forget).err();
            std::thread::scope(|scope| scope.spawn(register).join().unwrap())
                .map(|it| it.to_string())
        };
        assert_eq!((0..LIMIT).find_map(hold), None);
        assert!(hold(LIMIT).unwrap().contains("16384 threads are watched already"));
        assert_eq!(series(&watch, "loopwatch_stalls_total").len(), 257);
    });
}

#[test]
fn watching_thousands_of_threads_leaves_the_process_its_mappings() {
    in_own_process(|| {
        let mappings_with_3000_threads = |is_on| {
            let watch = Watch::builder().log(false).watch(is_on).build().unwrap();
            let all_there = std::sync::Barrier::new(3001);
            std::thread::scope(|scope| {
                for _ in 0..3000 {
                    scope.spawn(|| {
                        let _watched = watch.register_thread().unwrap();
                        all_there.wait();
                        all_there.wait();
                    });
                }
                all_there.wait();
                let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
                all_there.wait();
                maps.lines().count()
            })
        };
        let (without, with) = (mappings_with_3000_threads(false), mappings_with_3000_threads(true));
        assert!(with < without + 2 * 1024 + 500, "{without} mappings became {with}");
    });
}

#[test]
fn the_8193rd_name_is_its_place_in_the_source_and_a_long_one_is_cut() {
    in_own_process(|| {
        assert_eq!(HandlerName::new(&"€".repeat(100_000)).as_str(), "€".repeat(42));
        let is_kept = |number: usize| {
            let text = format!("{number:0>128}");
            HandlerName::new(&text).as_str() == text
        };
        assert_eq!((1..20_000).find(|&number| !is_kept(number)), Some(8192));
        assert!(HandlerName::new("late").as_str().starts_with("tests/limits/watch.rs:"));
        assert!(is_kept(1));
    });
}

#[test]
fn listeners_past_256_add_up_under_other() {
    in_own_process(|| {
        let runtime = serving(1);
        runtime.block_on(async {
            for _ in 0..400 {
                spawn(TcpListener::bind("127.0.0.1:0").unwrap().serve(|_, _| async {}));
            }
            yield_now().await;
        });
        let limits = series(runtime.watch(), "loopwatch_accept_queue_limit");
        let value =
            |index: usize| limits[index].rsplit(' ').next().unwrap().parse::<u64>().unwrap();
        assert_eq!((limits.len(), value(256)), (257, 144 * value(0)));
    });
}

#[test]
fn a_deep_stack_is_folded_and_keeps_its_site() {
    #[inline(never)]
    fn descend(depth: usize) {
        if depth == 0 {
            std::thread::sleep(ms(300))
        } else {
            descend(depth - 1)
        }
        black_box(());
    }
    in_own_process(|| {
        let runtime = runtime(1);
        for depth in [180, 5_000] {
            runtime.block_on(async { descend(depth) });
            let report = runtime.watch().report();
            let stall = report.stalls.iter().rfind(|it| it.time.blocked > 0.1).unwrap();
            let stack = &stall.stacks[0];
            assert!(stall.site.as_ref().unwrap().function.ends_with("descend"), "{stall}");
            assert!(stack.frames.iter().filter(|frame| !frame.inlined).count() <= 256);
            assert!(!stack.truncated, "{depth} deep");
        }
    });
}

#[test]
fn a_stuck_callback_has_1024_calls_kept_for_it_and_the_rest_counted() {
    in_own_process(|| {
        let (calls, released) = (Count::default(), Count::default());
        let (called, is_released) = (calls.clone(), released.clone());
        let builder = Watch::builder().threshold(ms(1)).log(false).listen("127.0.0.1:0");
        let stuck = move |_: &_| {
            called.add();
            block_until(|| is_released.get() > 0);
        };
        let watch = builder.on_stall_end(stuck).build().unwrap();
        let thread = watch.register_thread().unwrap();
        let total = |name| -> usize {
            let values = series(&watch, name).into_iter();
            values.map(|it| it.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
        };
        // In batches, so that a late watchdog's ring never fills.
        for _ in 0..24 {
            for _ in 0..50 {
                thread.begin("nap");
                std::thread::sleep(ms(2));
                thread.idle();
            }
            watch.report();
            block_until(|| calls.get() == 1);
        }
        released.add();
        block_until(|| calls.get() == 1 + 1024);
        let lost = total("loopwatch_stalls_total") - calls.get();
        assert!(lost >= 175 && total("loopwatch_samples_dropped_total") >= lost, "{lost}");
    });
}
