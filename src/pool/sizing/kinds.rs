//! Notices when a pool's jobs fall into two groups, far apart in length or in what they do.

use std::time::Duration;

use crate::pool::meter::Split;
use crate::pool::report::Kind;

const MIN_OF_A_KIND: usize = 5;
/// The gap between the groups' means, over the sum of their deviations. Cutting one bell curve in
/// two gives 1.3, and an even spread 1.7.
const MIN_SEPARATION: f64 = 2.5;
const LENGTH_RATIO: f64 = 10.0;
const CPU_SHARE_GAP: f64 = 0.6;
/// A job shorter than this holds nobody up, and a page fault would change its kind.
const BRIEF: Duration = Duration::from_millis(1);
/// The slow kind must take this much of the time, or it is only the other's tail.
const MIN_TIME_SHARE: f64 = 0.25;

pub fn two_kinds(samples: &[Split]) -> Option<[Kind; 2]> {
    let length = |job: &Split| (job.cpu + job.wait).as_secs_f64().max(1e-6);
    let held = |kind: &Kind| kind.cpu_seconds + kind.wait_seconds;
    let time = |kind: &Kind| kind.share * held(kind);
    let lasts = |kind: &Kind| held(kind) >= BRIEF.as_secs_f64();
    let by_length =
        divide(samples, |job| length(job).ln(), LENGTH_RATIO.ln()).filter(|[fast, slow]| {
            lasts(slow) && time(slow) >= MIN_TIME_SHARE * (time(fast) + time(slow))
        });
    by_length.or_else(|| {
        divide(samples, |job| job.cpu.as_secs_f64() / length(job), CPU_SHARE_GAP)
            .filter(|kinds| kinds.iter().all(|kind| lasts(kind) && kind.share >= 0.1))
    })
}

/// Cuts the samples where the variance between the two sides is greatest, and gives the sides if
/// they are groups of their own.
fn divide(samples: &[Split], measure: impl Fn(&Split) -> f64, least_gap: f64) -> Option<[Kind; 2]> {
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
    let (low, high) = (spread(&values[..cut]), spread(&values[cut..]));
    let gap = high.0 - low.0;
    let distinct = gap >= least_gap && gap >= MIN_SEPARATION * (low.1 + high.1);
    let kind = |jobs: &[Split]| Kind {
        share: jobs.len() as f64 / samples.len() as f64,
        cpu_seconds: mean(jobs.iter().map(|job| job.cpu.as_secs_f64())),
        wait_seconds: mean(jobs.iter().map(|job| job.wait.as_secs_f64())),
    };
    (distinct && cut.min(values.len() - cut) >= MIN_OF_A_KIND)
        .then(|| [kind(&sorted[..cut]), kind(&sorted[cut..])])
}

/// The mean and the standard deviation.
fn spread(values: &[f64]) -> (f64, f64) {
    let centre = mean(values.iter().copied());
    (centre, mean(values.iter().map(|value| (value - centre).powi(2))).sqrt())
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}
