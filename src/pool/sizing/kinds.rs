//! Detects when a pool's jobs fall into two groups that differ widely in length or in CPU share.

use std::time::Duration;

use crate::pool::meter::JobTime;
use crate::pool::report::Kind;

const MIN_JOBS_PER_KIND: usize = 5;
/// The minimum gap between the groups' means, divided by the sum of their standard deviations. For
/// comparison, cutting a normal distribution in two gives 1.3, and a uniform one 1.7.
const MIN_SEPARATION: f64 = 2.5;
const LENGTH_RATIO: f64 = 10.0;
const CPU_SHARE_GAP: f64 = 0.6;
/// A job shorter than this delays no other, and a single page fault would change its kind.
const MIN_JOB_LENGTH: Duration = Duration::from_millis(1);
/// The slow kind must take this share of the total time. Otherwise it is only the tail of the fast
/// kind.
const MIN_TIME_SHARE: f64 = 0.25;

pub fn two_kinds(samples: &[JobTime]) -> Option<[Kind; 2]> {
    let length = |job: &JobTime| (job.cpu + job.wait).as_secs_f64().max(1e-6);
    let service_time = |kind: &Kind| kind.cpu_seconds + kind.wait_seconds;
    let time = |kind: &Kind| kind.share * service_time(kind);
    let is_long_enough = |kind: &Kind| service_time(kind) >= MIN_JOB_LENGTH.as_secs_f64();
    let by_length =
        split_in_two(samples, |job| length(job).ln(), LENGTH_RATIO.ln()).filter(|[fast, slow]| {
            is_long_enough(slow) && time(slow) >= MIN_TIME_SHARE * (time(fast) + time(slow))
        });
    by_length.or_else(|| {
        split_in_two(samples, |job| job.cpu.as_secs_f64() / length(job), CPU_SHARE_GAP)
            .filter(|kinds| kinds.iter().all(|kind| is_long_enough(kind) && kind.share >= 0.1))
    })
}

/// Splits the samples where the variance between the two sides is greatest. Returns the sides if
/// they are far enough apart, and large enough, to be separate groups.
fn split_in_two(
    samples: &[JobTime],
    measure: impl Fn(&JobTime) -> f64,
    min_gap: f64,
) -> Option<[Kind; 2]> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|a, b| measure(a).total_cmp(&measure(b)));
    let values: Vec<f64> = sorted.iter().map(measure).collect();
    let (total, mut below) = (values.iter().sum::<f64>(), 0.0);
    let scores = (1..values.len()).map(|cut| {
        below += values[cut - 1];
        let (low, high) = (cut as f64, (values.len() - cut) as f64);
        (cut, low * high * ((total - below) / high - below / low).powi(2))
    });
    let (cut, _) = scores.max_by(|a, b| a.1.total_cmp(&b.1))?;
    let (low, high) = (mean_and_deviation(&values[..cut]), mean_and_deviation(&values[cut..]));
    let gap = high.0 - low.0;
    let distinct = gap >= min_gap && gap >= MIN_SEPARATION * (low.1 + high.1);
    let kind = |jobs: &[JobTime]| Kind {
        share: jobs.len() as f64 / samples.len() as f64,
        cpu_seconds: mean(jobs.iter().map(|job| job.cpu.as_secs_f64())),
        wait_seconds: mean(jobs.iter().map(|job| job.wait.as_secs_f64())),
    };
    (distinct && cut.min(values.len() - cut) >= MIN_JOBS_PER_KIND)
        .then(|| [kind(&sorted[..cut]), kind(&sorted[cut..])])
}

/// Returns the mean and the standard deviation.
fn mean_and_deviation(values: &[f64]) -> (f64, f64) {
    let centre = mean(values.iter().copied());
    (centre, mean(values.iter().map(|value| (value - centre).powi(2))).sqrt())
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
