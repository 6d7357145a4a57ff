//! Provokes the mistakes one at a time, and finds the stalls that each request made.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use loopwatch::record::Stall;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Runtime;

use crate::answers::{Mistake, Size};
use crate::inputs::{Home, ms};
use crate::service::Result;

const ROUNDS: usize = 10;
const SHORTEST_MS: f64 = 22.0;
const LONGEST_MS: f64 = 150.0;
/// The time between two requests, in which the worker is seen to be idle.
const PAUSE: Duration = Duration::from_millis(12);

/// What came of one mistake: for each request, the stalls that the watch reported during it.
pub struct Outcome {
    pub mistake: &'static Mistake,
    pub requests: Vec<Vec<Arc<Stall>>>,
}

pub fn provoke(mistakes: &[&'static Mistake]) -> Result<Vec<Outcome>> {
    let home = Home::new()?;
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let mut rates: Vec<_> = mistakes.iter().map(|it| first_rate(it, &home, &runtime)).collect();
    let watch = runtime.block_on(async { loopwatch::tokio::watch_current() })?;
    std::thread::sleep(ms(200));

    let (mut random, mut spans, mut stalls) =
        (fastrand::Rng::with_seed(1), Vec::new(), BTreeMap::new());
    for _ in 0..ROUNDS {
        let mut order = Vec::from_iter(0..mistakes.len());
        random.shuffle(&mut order);
        for index in order {
            let length = SHORTEST_MS * (LONGEST_MS / SHORTEST_MS).powf(random.f64());
            let size = (length * rates[index]).ceil();
            std::thread::sleep(PAUSE);
            let request = (mistakes[index].request)(&home, size as usize);
            let (span, cpu_ms, _response) = runtime.block_on(runtime.spawn(async {
                let (start, cpu_before) = (now(), cpu_ms());
                let response = request.await;
                (start..now(), cpu_ms() - cpu_before, response)
            }))?;
            // Work is not quite in proportion to its input, so the rate follows what was measured.
            if let Size::Work(_) = mistakes[index].size {
                rates[index] = (rates[index] + size / cpu_ms) / 2.0;
            }
            spans.push((index, span));
        }
        // A report has only the newest stalls, so one is taken in each round.
        std::thread::sleep(ms(100));
        let mut report = watch.report();
        if let Some(binary) = std::env::var_os("BENCH_SYMBOLS") {
            report.symbolize(binary.as_ref())?;
        }
        stalls.extend(report.stalls.into_iter().map(|stall| (stall.id, stall)));
    }

    let outcome = |(index, &mistake)| {
        let requests = spans.iter().filter(|it| it.0 == index).map(|(_, span)| {
            let middle = |stall: &Stall| stall.started_at + stall.duration_seconds / 2.0;
            stalls.values().filter(|stall| span.contains(&middle(stall))).cloned().collect()
        });
        Outcome { mistake, requests: requests.collect() }
    };
    Ok(mistakes.iter().enumerate().map(outcome).collect())
}

/// The size of a request that takes a millisecond. The first of two tries warms the caches.
fn first_rate(mistake: &Mistake, home: &Home, runtime: &Runtime) -> f64 {
    let Size::Work(size) = mistake.size else { return 1.0 };
    let [_, taken] = [(); 2].map(|()| {
        let (request, before) = ((mistake.request)(home, size), cpu_ms());
        let _response = runtime.block_on(request);
        cpu_ms() - before
    });
    size as f64 / taken
}

fn now() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64()
}

fn cpu_ms() -> f64 {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    time.tv_sec as f64 * 1e3 + time.tv_nsec as f64 / 1e6
}
