//! Bugs in tokio tasks that nobody named. Each runs three times, on inputs of different sizes.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use loopwatch::record::Report;

/// Spreads its time over many functions, and is shared by the bugs.
#[inline(never)]
fn render(rows: usize) {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(300) {
        let mut texts = Vec::from_iter((0..rows).map(|row| format!("{:?}", row as f64 / 7.0)));
        texts.sort();
        black_box(serde_json::to_string(&texts).unwrap());
    }
}

async fn list(rows: usize) {
    tokio::task::yield_now().await;
    render(rows + 1);
    black_box(());
}

async fn search(rows: usize) {
    render(rows + 2);
    black_box(());
}

async fn two_waits(is_first: bool) {
    static LOCK: Mutex<()> = Mutex::new(());
    if is_first {
        std::thread::sleep(Duration::from_millis(150));
    } else {
        let guard = LOCK.lock().unwrap();
        drop(std::sync::Condvar::new().wait_timeout(guard, Duration::from_millis(150)));
    }
}

/// Every handler runs in a task of this one type, as under a web framework.
fn route(handler: Pin<Box<dyn Future<Output = ()> + Send>>) -> tokio::task::JoinHandle<()> {
    tokio::spawn(async { (black_box(handler).await, black_box(())).0 })
}

/// The report has one stall for each run, in order.
pub fn plant_all() -> Report {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let watch = loopwatch::tokio::TokioWatch::from(loopwatch::Watch::builder().build().unwrap());
    watch.attach(runtime.handle());
    let (_entered, mut report) = (runtime.enter(), watch.report());
    report.stalls.clear();
    for (rows, bug) in [10, 300, 5000].into_iter().flat_map(|rows| (0..6).map(move |it| (rows, it))) {
        let seen = watch.report().stalls.last().map(|stall| stall.id);
        let task = match bug {
            0 => tokio::spawn(async move { (render(rows + 3), black_box(())).0 }),
            1 => tokio::spawn(async move { (render(rows + 4), black_box(())).0 }),
            2 => route(Box::pin(list(rows))),
            3 => route(Box::pin(search(rows))),
            _ => route(Box::pin(two_waits(bug == 4))),
        };
        runtime.block_on(task).unwrap();
        std::thread::sleep(Duration::from_millis(50));
        let new = watch.report().stalls.into_iter().filter(|it| Some(it.id) > seen);
        report.stalls.extend(new.max_by(|a, b| a.duration_seconds.total_cmp(&b.duration_seconds)));
    }
    report
}
