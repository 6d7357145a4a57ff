//! The advice and the tuner, against a model of a pool on a virtual clock.

use std::time::Duration;

use super::loops::{self, LoopUsage};
use super::*;
use crate::pool::meter::{Batch, JobTime};
use crate::pool::stats::{Load, PoolStats};
use crate::sys::clock::Stamp;
use crate::sys::cpus::Allowance;

const STEP: Duration = Duration::from_millis(100);

/// A pool and its work. Times are in milliseconds.
struct Model {
    cpu: f64,
    wait: f64,
    /// Arriving jobs a second. None keeps the queue full.
    rate: Option<f64>,
    /// How many jobs at once the service that they wait for can handle.
    serves: f64,
    /// Each step's speed is off by up to this share.
    noise: f64,
    limits: Limits,
    stats: PoolStats,
    tuner: Tuner,
    now: Stamp,
    unfinished_jobs: f64,
    random: fastrand::Rng,
}

impl Model {
    fn new(cores: f64, size: usize, cpu: f64, wait: f64) -> Self {
        Self {
            cpu,
            wait,
            rate: None,
            serves: f64::INFINITY,
            noise: 0.0,
            limits: Limits {
                size,
                allowance: Allowance { cpus: 64, cores },
                downstream: None,
                contention: None,
            },
            stats: PoolStats::default(),
            tuner: Tuner::default(),
            now: Stamp(1 << 40),
            unfinished_jobs: 0.0,
            random: fastrand::Rng::with_seed(size as u64),
        }
    }

    /// Returns the size after each step.
    fn run(&mut self, seconds: usize, follow: Option<(usize, usize)>) -> Vec<usize> {
        (0..seconds * 10).map(|_| self.step(follow)).collect()
    }

    fn step(&mut self, follow: Option<(usize, usize)>) -> usize {
        let (size, service_time) = (self.limits.size as f64, self.cpu + self.wait);
        let (by_cpu, by_server) = (self.limits.allowance.cores / self.cpu, self.serves / self.wait);
        let most = (size / service_time).min(by_cpu).min(by_server);
        let jitter = 1.0 + self.noise * (self.random.f64() * 2.0 - 1.0);
        let offered = self.rate.map_or(f64::INFINITY, |rate| rate / 1e3);
        let (speed, backlogged) = (offered.min(most) * jitter, offered > most);
        let excess = if backlogged { (size / speed - service_time).max(0.0) } else { 0.0 };
        let (wait, run_queue) =
            if most == by_cpu { (self.wait, excess) } else { (self.wait + excess, 0.0) };

        self.unfinished_jobs += speed * STEP.as_millis() as f64;
        let jobs = self.unfinished_jobs as u64;
        self.unfinished_jobs -= jobs as f64;
        let busy = if backlogged { size } else { (speed * service_time).ceil() } as usize;
        let load = Load { busy, short_of_threads: backlogged, waiting_for_keys: false };
        self.stats.record_load(self.now, load);
        for _ in 0..jobs {
            self.stats.record_arrival(self.now);
            self.stats.record_completion();
        }
        self.now = self.now + STEP.into();
        let [cpu, wait, run_queue] = [self.cpu, wait, run_queue].map(|it| ms(it * jobs as f64));
        let batch = Batch { jobs, time: JobTime { cpu, wait, run_queue }, ..Batch::default() };
        self.stats.record_batch(self.now, &batch);
        let (counters, follow) = (self.stats.counters(self.now), follow.map(|it| it.0..=it.1));
        self.limits.size = self.tuner.review(self.now, counters, self.limits, follow);
        self.limits.size
    }

    fn advice(&mut self) -> Advice {
        let limits = Limits { contention: self.tuner.ceiling(), ..self.limits };
        advise(&self.stats.window(self.now).unwrap_or_default(), limits)
    }

    fn verdict_after(&mut self, seconds: usize) -> (usize, Binding, Vec<Finding>) {
        self.run(seconds, None);
        let advice = self.advice();
        (advice.threads.unwrap(), advice.binding.unwrap(), advice.findings)
    }
}

fn ms(milliseconds: f64) -> Duration {
    Duration::from_secs_f64(milliseconds / 1e3)
}

const NO_HELP: Finding = Finding::MoreThreadsWillNotHelp;

#[test]
fn the_advice_does_not_depend_on_the_pools_size() {
    for (size, findings) in [(1, vec![]), (4, vec![NO_HELP]), (16, vec![NO_HELP])] {
        assert_eq!(Model::new(1.0, size, 4.0, 4.0).verdict_after(3), (2, Binding::Cpu, findings));
    }
}

#[test]
fn the_cpu_bound_is_rounded_to_the_nearest_and_keeps_a_quotas_fraction() {
    for (cores, wait, threads) in [(1.0, 1.4, 2), (1.0, 1.6, 3), (1.5, 3.0, 6), (0.1, 0.0, 1)] {
        assert_eq!(Model::new(cores, 8, 1.0, wait).verdict_after(3).0, threads);
    }
}

#[test]
fn several_whole_cores_get_spare_threads_if_their_jobs_wait() {
    for (cpus, wait, threads, spare) in
        [(1, 1.0, 2, 0), (2, 0.05, 2, 0), (2, 1.0, 6, 2), (2, 9.0, 26, 6)]
    {
        let mut model = Model::new(cpus.into(), 8, 1.0, wait);
        model.limits.allowance.cpus = cpus;
        assert_eq!(model.verdict_after(3).0, threads);
        assert_eq!(model.advice().bounds.unwrap().cpu_spare, spare);
    }
}

#[test]
fn light_demand_binds_with_headroom_and_the_advice_shows_its_working() {
    let mut model = Model { rate: Some(200.0), ..Model::new(4.0, 128, 1.0, 249.0) };
    assert_eq!(model.verdict_after(5), (63, Binding::Demand, vec![]));
    assert_eq!(
        model.advice().explanation,
        "Use 63 threads: demand needs no more. Demand needs 63: 200 jobs a second, each holding a \
         thread for 250 ms, and 25% to spare. A job computes for 1 ms and waits for 249 ms, so 4 \
         cores can feed 1000."
    );
}

#[test]
fn a_declared_downstream_limit_binds() {
    let mut model = Model::new(4.0, 32, 1.0, 20.0);
    model.limits.downstream = Some(10);
    assert_eq!(model.verdict_after(3), (10, Binding::Downstream, vec![NO_HELP]));
}

#[test]
fn advice_comes_with_work_tracks_it_and_goes_a_minute_after_it() {
    let mut model = Model::new(1.0, 1, 500.0, 500.0);
    for _ in 0..2 {
        assert_eq!(model.advice().findings, [Finding::TooLittleData]);
        model.run(2, None);
    }
    assert_eq!(model.verdict_after(6).0, 2);
    (model.cpu, model.wait) = (1.0, 9.0);
    assert_eq!(model.verdict_after(11).0, 10);
    model.stats.record_load(model.now, Load::default());
    for (idle, expected) in [(55, Some(10)), (10, None)] {
        model.now = model.now + Duration::from_secs(idle).into();
        assert_eq!(model.advice().threads, expected);
    }
}

#[test]
fn following_settles_from_either_side_and_stays_within_its_bounds() {
    for (start, bounds, end) in
        [(1, (1, 64), 20), (64, (1, 64), 20), (1, (1, 8), 8), (64, (30, 64), 30)]
    {
        let sizes = Model::new(2.0, start, 1.0, 9.0).run(600, Some(bounds));
        assert!(sizes[100..].iter().all(|&size| size == end), "{start} {bounds:?}");
    }
}

#[test]
fn following_does_not_flap_when_demand_sits_on_a_boundary() {
    let mut model = Model { rate: Some(320.0), noise: 0.2, ..Model::new(2.0, 1, 0.1, 9.9) };
    let sizes = model.run(600, Some((1, 64)));
    assert!(sizes[200..].iter().all(|size| (4..=5).contains(size)));
    let changes = sizes[200..].windows(2).filter(|pair| pair[0] != pair[1]).count();
    assert!(changes <= 2, "{changes}");
}

#[test]
fn following_does_not_run_away_on_a_shared_lock_or_connections() {
    for (serves, start, enough) in [(1.0, 1, 1), (1.0, 48, 1), (6.0, 1, 8), (6.0, 50, 6)] {
        let mut model = Model { serves, noise: 0.3, ..Model::new(8.0, start, 0.05, 5.0) };
        let sizes = model.run(3600, Some((1, 4096)));
        assert!(sizes.iter().all(|&size| size <= 2 * start.max(enough)), "{serves} {start}");
        let elsewhere = sizes[300..].iter().filter(|&&size| size != enough).count();
        assert!(elsewhere < sizes.len() / 100, "{serves} {start}: {elsewhere}");
        assert_eq!(model.verdict_after(1), (enough, Binding::Contention, vec![NO_HELP]));
    }
}

#[test]
fn a_ceiling_is_lifted_when_the_contention_goes() {
    let mut model = Model { serves: 1.0, ..Model::new(2.0, 1, 1.0, 9.0) };
    assert_eq!(model.run(20, Some((1, 64))).pop(), Some(1));
    model.serves = f64::INFINITY;
    assert_eq!(model.run(60, Some((1, 64))).pop(), Some(20));
}

#[test]
fn a_manual_resize_sets_a_ceiling_until_the_work_changes() {
    let mut model = Model { serves: 1.0, ..Model::new(2.0, 4, 0.1, 5.0) };
    assert_eq!(model.verdict_after(3).1, Binding::Cpu);
    model.limits.size = 16;
    assert_eq!(model.verdict_after(3), (4, Binding::Contention, vec![NO_HELP]));
    model.serves = f64::INFINITY;
    assert_eq!(model.verdict_after(12), (102, Binding::Cpu, vec![]));
}

/// Whether 200 jobs, each a CPU and a waiting time made from a random number, are of two kinds.
fn splits(seed: u64, job: impl Fn(f64) -> (f64, f64)) -> bool {
    let mut random = fastrand::Rng::with_seed(seed);
    let samples = [(); 200].map(|()| {
        let ((cpu, wait), jitter) = (job(random.f64()), 0.7 + 0.6 * random.f64());
        JobTime {
            cpu: ms(cpu * jitter),
            wait: ms(wait * jitter),
            run_queue: ms(random.f64() * 50.0),
        }
    });
    kinds::two_kinds(&samples).is_some()
}

#[test]
fn two_kinds_of_job_are_told_from_one_kind_that_varies() {
    for seed in 0..50 {
        assert!(splits(seed, |x| if x < 0.9 { (0.1, 1.0) } else { (0.1, 200.0) }));
        assert!(splits(seed, |x| if x < 0.5 { (5.0, 0.0) } else { (0.1, 5.0) }));
        assert!(!splits(seed, |_| (4.0, 4.0)));
        assert!(!splits(seed, |x| (0.5, -10.0 * (1.0 - x).ln())), "exponential");
        assert!(!splits(seed, |x| (0.1, 1000f64.powf(x))), "spread over three decades");
        assert!(!splits(seed, |x| if x < 0.5 { (0.005, 0.0) } else { (0.2, 0.0) }), "all brief");
    }
}

#[test]
fn loops_are_advised_by_their_cpu_time_up_to_the_cores() {
    let advise = |loops, busy, computing, cores| {
        loops::advise(&vec![LoopUsage { seconds: 10.0, busy, computing }; loops], cores)
    };
    for (advice, expected, binding) in [
        (advise(8, 0.0, 0.0, 8.0), 1, Binding::Demand),
        (advise(4, 0.5, 0.5, 8.0), 3, Binding::Demand),
        (advise(2, 1.0, 0.98, 8.0), 8, Binding::Cpu),
        (advise(8, 0.3, 0.3, 2.4), 2, Binding::Cpu),
        (advise(4, 1.0, 0.05, 8.0), 1, Binding::Demand),
    ] {
        assert_eq!((advice.advised, advice.binding), (Some(expected), Some(binding)));
        assert_eq!(advice.explanation.contains("blocked"), advice.busy_loops == 4.0);
    }
    assert_eq!(advise(0, 0.0, 0.0, 8.0).advised, None);
}
