//! Measures contestants in turn, and prints each row with its ratios and their spread.

use std::time::{Duration, Instant};

type Measure<'a> = Box<dyn FnMut() -> f64 + 'a>;

/// One row of a table: one kind of work, done by each contestant. Lower is better, and the first
/// contestant is compared with the rest.
pub struct Row<'a> {
    title: String,
    unit: &'static str,
    rounds: usize,
    contestants: Vec<(&'static str, Measure<'a>)>,
}

pub fn print_table_header() {
    println!("| Work | loopwatch | Peers, and how many times ours |\n|---|---|---|");
}

impl<'a> Row<'a> {
    pub fn new(title: impl ToString, unit: &'static str) -> Self {
        Self { title: title.to_string(), unit, rounds: 9, contestants: Vec::new() }
    }

    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Adds a contestant. `measure` does the work once, checks it, and returns the figure.
    pub fn with(mut self, name: &'static str, measure: impl FnMut() -> f64 + 'a) -> Self {
        self.contestants.push((name, Box::new(measure)));
        self
    }

    pub fn run(mut self) {
        if is_wanted(&self.title) {
            let count = self.contestants.len();
            let figures = interleave(self.rounds, count, |index| self.contestants[index].1());
            let names = self.contestants.iter().map(|it| it.0);
            print_row(&self.title, self.unit, names.zip(figures).collect());
        }
    }
}

/// Whether to run a row. If `BENCH_ONLY` is set, the title must contain one of its `|`-separated
/// parts.
pub fn is_wanted(title: &str) -> bool {
    std::env::var("BENCH_ONLY").map_or(true, |only| only.split('|').any(|it| title.contains(it)))
}

/// Returns each contestant's figure in each round. The order rotates, and ratios are later taken
/// within a round, so that a slow spell of the machine affects both sides.
pub fn interleave<T>(
    rounds: usize,
    contestants: usize,
    mut measure: impl FnMut(usize) -> T,
) -> Vec<Vec<T>> {
    let mut figures: Vec<_> = (0..contestants).map(|_| Vec::new()).collect();
    for round in 0..rounds {
        for index in (0..contestants).map(|turn| (turn + round) % contestants) {
            figures[index].push(measure(index));
        }
    }
    figures
}

/// Each contestant's name and its figure in each round. loopwatch comes first.
pub type Figures<T = f64> = Vec<(&'static str, Vec<T>)>;

pub fn print_row(title: &str, unit: &str, figures: Figures) {
    let (ours, peers) = compare(&figures);
    println!("| {title} | {ours} {unit} | {} |", peers.join("; "));
}

/// Formats our median, and each peer's median with its ratio to ours.
pub fn compare(figures: &Figures) -> (String, Vec<String>) {
    let ours = &figures[0].1;
    let peers = figures[1..].iter().map(|(name, theirs)| {
        let ratios: Vec<_> = theirs.iter().zip(ours).map(|(theirs, ours)| theirs / ours).collect();
        let [low, middle, high] = [0.25, 0.5, 0.75].map(|share| quantile(&ratios, share));
        let spread = if ours.len() > 1 { format!(" ({low:.2} to {high:.2})") } else { "".into() };
        format!("{name} {}: **{middle:.2}**{spread}", format_figure(quantile(theirs, 0.5)))
    });
    (format_figure(quantile(ours, 0.5)), peers.collect())
}

pub fn quantile(values: &[f64], share: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted
        .get((sorted.len().saturating_sub(1) as f64 * share).round() as usize)
        .copied()
        .unwrap_or(f64::NAN)
}

/// Returns the mean, and twice its standard error.
pub fn mean_with_interval(values: impl ExactSizeIterator<Item = f64> + Clone) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (mean, 2.0 * (variance / count).sqrt())
}

/// Formats at least three significant figures.
fn format_figure(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 3.0) as usize)
}

/// Times `work`, which does `count` operations, and returns the nanoseconds for each.
pub fn nanos_each(count: usize, work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_nanos() as f64 / count as f64
}

pub fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    assert_eq!(unsafe { libc::clock_gettime(clock, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Builds a runtime of one loop, with the watch on and its log off.
pub fn loopwatch() -> loopwatch::Runtime {
    loopwatch::Runtime::builder().loops(1).log(false).build().unwrap()
}

pub fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

/// Builds a monoio runtime that uses epoll.
pub fn monoio() -> monoio::Runtime<monoio::time::TimeDriver<monoio::LegacyDriver>> {
    monoio::RuntimeBuilder::<monoio::LegacyDriver>::new().enable_timer().build().unwrap()
}
