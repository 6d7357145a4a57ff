//! Runs five workloads at every pool size, and checks the advised size against the best.

use std::cell::RefCell;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use loopwatch::pool::Pool;
use loopwatch::{Runtime, time};
use rustix::time::{ClockId, clock_gettime};

use super::{Outcome, percentile, plot};

const WARM_UP: Duration = Duration::from_millis(200);
const MEASURE: Duration = Duration::from_millis(1300);
/// The advised size must reach this share of the best throughput.
const MIN_THROUGHPUT_SHARE: f64 = 0.95;
/// The advised size may be at most this many times the smallest size that has enough throughput.
const MAX_EXCESS: f64 = 1.5;
/// A measurement is repeated if other processes used this many cores during it.
const MAX_DISTURBANCE: f64 = 0.1;
const MAX_TRIES: usize = 3;

#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    compute: Duration,
    wait: Duration,
    /// If set, a job needs one of this many connections while it waits, and the pool has that
    /// downstream limit.
    connections: Option<usize>,
    /// Arriving jobs a second. If it is None, callers keep the queue full.
    rate: Option<u32>,
}

const fn workload(name: &'static str, compute_micros: u64, wait_millis: u64) -> Workload {
    let (compute, wait) =
        (Duration::from_micros(compute_micros), Duration::from_millis(wait_millis));
    Workload { name, compute, wait, connections: None, rate: None }
}

const WORKLOADS: [Workload; 5] = [
    workload("CPU-bound", 2000, 0),
    workload("Waiting 1:1", 4000, 4),
    workload("Waiting 9:1", 1000, 9),
    Workload { connections: Some(8), ..workload("Capped downstream", 200, 10) },
    Workload { rate: Some(400), ..workload("Light demand", 200, 10) },
];

/// The results of one workload at one size.
pub struct Point {
    pub threads: usize,
    pub throughput: f64,
    /// The 99th percentile of the time from arrival to result, in milliseconds.
    pub response: f64,
    /// The 99th percentile of the time on a thread, in milliseconds.
    pub service: f64,
    pub cores_used: f64,
    advised: Option<usize>,
}

pub struct Curve {
    pub workload: Workload,
    pub points: Vec<Point>,
    pub advised: usize,
}

/// Prints the results, and draws them if `picture` gives a path. Fails if any advice misses its
/// target.
pub fn run(picture: Option<&Path>) -> Outcome {
    let runtime = Runtime::builder().loops(1).log(false).build()?;
    let curves = WORKLOADS.map(|workload| runtime.block_on(sweep(workload)));
    let curves = curves.into_iter().collect::<Outcome<Vec<_>>>()?;
    println!(
        "| Workload | Advised | Jobs/s there | Best | Share of best | Fewest that reach 95% |"
    );
    println!("|---|--:|--:|--:|--:|--:|");
    let missed: Vec<_> =
        curves.iter().filter(|it| !print_and_check(it)).map(|it| it.workload.name).collect();
    if let Some(path) = picture {
        plot::draw(&curves, path)?;
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("the advice missed for {missed:?}").into()) }
}

/// Prints a workload's row, and returns whether its advice met the target.
fn print_and_check(Curve { workload, points, advised }: &Curve) -> bool {
    let best = points.iter().map(|point| point.throughput).fold(0.0, f64::max);
    let fewest = points.iter().find(|point| point.throughput >= MIN_THROUGHPUT_SHARE * best);
    let fewest = fewest.expect("the best is among them").threads;
    let at_advised =
        points.iter().find(|point| point.threads == *advised).expect("it was measured");
    let (name, at_advised) = (workload.name, at_advised.throughput);
    let percent = 100.0 * at_advised / best;
    println!("| {name} | {advised} | {at_advised:.0} | {best:.0} | {percent:.1}% | {fewest} |");
    at_advised >= MIN_THROUGHPUT_SHARE * best && *advised as f64 <= MAX_EXCESS * fewest as f64
}

async fn sweep(workload: Workload) -> Outcome<Curve> {
    let largest = (32 * thread::available_parallelism()?.get()).min(2048);
    let ladder = (0..12).flat_map(|power| [1 << power, 3 << power]).filter(|&it| it <= largest);
    let mut sizes: Vec<usize> = ladder.collect();
    sizes.sort_unstable();
    let mut points = Vec::new();
    for &threads in &sizes {
        points.push(measure_undisturbed(workload, threads, 2 * largest).await?);
    }
    // Each size gave its own advice. Taking the median avoids favouring any one starting size.
    let mut advice: Vec<usize> = points.iter().filter_map(|point| point.advised).collect();
    advice.sort_unstable();
    let advised = *advice.get(advice.len() / 2).ok_or("no size was given advice")?;
    // Also measure the largest size that would prove the advice wasteful if it had enough
    // throughput.
    let too_few = (advised as f64 / MAX_EXCESS).ceil() as usize - 1;
    for threads in [advised, too_few].into_iter().filter(|it| *it > 0 && !sizes.contains(it)) {
        points.push(measure_undisturbed(workload, threads, 2 * largest).await?);
    }
    points.sort_by_key(|point| point.threads);
    Ok(Curve { workload, points, advised })
}

/// Measures again if other processes or the hypervisor took the CPUs meanwhile.
async fn measure_undisturbed(workload: Workload, threads: usize, callers: usize) -> Outcome<Point> {
    for _ in 1..MAX_TRIES {
        let (start, before) = (Instant::now(), others_cpu_seconds()?);
        let point = measure(workload, threads, callers).await?;
        let taken = (others_cpu_seconds()? - before) / start.elapsed().as_secs_f64();
        if taken < MAX_DISTURBANCE {
            return Ok(point);
        }
        eprintln!("others took {taken:.2} cores: measuring that again");
    }
    measure(workload, threads, callers).await
}

/// Returns the CPU time that other processes have used, plus an unknown constant. It is all the
/// CPUs' time, less their idle time and this process's.
fn others_cpu_seconds() -> Outcome<f64> {
    let uptime = std::fs::read_to_string("/proc/uptime")?;
    let (up, idle) = uptime.trim().split_once(' ').ok_or("/proc/uptime has one field")?;
    let stat = std::fs::read_to_string("/proc/stat")?;
    let cpus = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    let all = up.parse::<f64>()? * cpus as f64;
    Ok(all - idle.parse::<f64>()? - clock(ClockId::ProcessCPUTime).as_secs_f64())
}

async fn measure(workload: Workload, threads: usize, callers: usize) -> Outcome<Point> {
    let mut builder = Pool::builder("sweep").threads(threads);
    if let Some(connections) = workload.connections {
        builder = builder.downstream_limit(connections);
    }
    let (pool, times) = (builder.build()?, Rc::new(RefCell::new(Vec::<(_, Range<_>)>::new())));
    let free = Arc::new((Mutex::new(workload.connections.unwrap_or(threads)), Condvar::new()));
    let call = {
        let (pool, times) = (pool.clone(), times.clone());
        move || {
            let (arrived, free, times) = (Instant::now(), free.clone(), times.clone());
            let job = pool.spawn(move || work(workload, &free));
            async move { job.await.map(|ran| times.borrow_mut().push((arrived.elapsed(), ran))) }
        }
    };
    let load: Vec<_> = match workload.rate {
        Some(rate) => vec![loopwatch::spawn(async move {
            let mut ticks = time::interval(Duration::from_secs(1) / rate);
            loop {
                ticks.tick().await;
                loopwatch::spawn(call());
            }
        })],
        None => std::iter::repeat_n(call, callers)
            .map(|call| loopwatch::spawn(async move { while call().await.is_ok() {} }))
            .collect(),
    };

    time::sleep(WARM_UP).await;
    times.take();
    let (start, cpu) = (Instant::now(), clock(ClockId::ProcessCPUTime));
    time::sleep(MEASURE).await;
    let (end, cpu) = (Instant::now(), clock(ClockId::ProcessCPUTime) - cpu);
    let seconds = (end - start).as_secs_f64();
    let (response, service): (Vec<_>, Vec<_>) =
        times.borrow().iter().map(|(response, ran)| (*response, ran.end - ran.start)).unzip();
    // A job that straddles the start or the end counts in part. Otherwise a large pool's figure
    // would depend on luck.
    time::sleep(service.iter().copied().max().unwrap_or_default()).await;
    let share_inside = |ran: &Range<Instant>| {
        (ran.end.min(end) - ran.start.max(start)).div_duration_f64(ran.end - ran.start)
    };
    let point = Point {
        threads,
        throughput: times.take().iter().map(|(_, ran)| share_inside(ran)).sum::<f64>() / seconds,
        response: percentile(&response, 0.99),
        service: percentile(&service, 0.99),
        cores_used: cpu.as_secs_f64() / seconds,
        advised: pool.report().advice.threads,
    };
    load.iter().for_each(loopwatch::JoinHandle::abort);
    pool.shutdown(Duration::ZERO).await;
    pool.shutdown(Duration::from_secs(10)).await;
    let Point { throughput, response, service, cores_used, advised, .. } = &point;
    eprintln!(
        "{}, {threads} threads: {throughput:.0} jobs/s, p99 {response:.1} ms ({service:.1} on the \
         thread), {cores_used:.2} cores, advised {advised:?}",
        workload.name,
    );
    Ok(point)
}

/// Runs one job, and returns the period for which it held its thread.
fn work(workload: Workload, (free, freed): &(Mutex<usize>, Condvar)) -> Range<Instant> {
    let (start, cpu) = (Instant::now(), clock(ClockId::ThreadCPUTime));
    while clock(ClockId::ThreadCPUTime) - cpu < workload.compute {}
    if !workload.wait.is_zero() {
        *freed.wait_while(free.lock().unwrap(), |free| *free == 0).unwrap() -= 1;
        thread::sleep(workload.wait);
        *free.lock().unwrap() += 1;
        freed.notify_one();
    }
    start..Instant::now()
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().expect("CPU time is not negative")
}
