//! A real loop's timers against a sorted list, under seeded random use.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use loopwatch::time::{Sleep, sleep, sleep_until};

use crate::support::*;

type Fired = Arc<Mutex<Vec<(usize, Instant)>>>;

struct Notes(usize, Fired);

impl Wake for Notes {
    fn wake(self: Arc<Self>) {
        self.1.lock().unwrap().push((self.0, Instant::now()));
    }
}

#[derive(Default)]
struct Model {
    /// By deadline and then by age, each with the number that its waker notes.
    armed: BTreeMap<(Instant, usize), (Sleep, usize)>,
    count: usize,
    fired: Fired,
}

impl Model {
    /// Polls `timer` with a new waker, and returns that waker's number.
    fn poll(&mut self, timer: &mut Sleep) -> usize {
        self.count += 1;
        let waker = Waker::from(Arc::new(Notes(self.count, self.fired.clone())));
        assert!(Pin::new(timer).poll(&mut Context::from_waker(&waker)).is_pending());
        self.count
    }

    fn take_any(&mut self, random: &mut Rng) -> Option<((Instant, usize), (Sleep, usize))> {
        let key = match random.u8(..4) {
            0 => self.armed.keys().next(),
            1 => self.armed.keys().next_back(),
            _ => self.armed.keys().nth(random.usize(..=self.armed.len())),
        };
        self.armed.remove_entry(&key.copied()?)
    }

    /// Checks the timers that have fired, which must include all that were due by `passed`.
    fn settle(&mut self, passed: Instant, seed: u64) {
        for (number, at) in self.fired.lock().unwrap().drain(..) {
            let ((deadline, _), (mut timer, expected)) = self.armed.pop_first().unwrap();
            assert_eq!(number, expected, "seed {seed}: out of order, or cancelled");
            assert!(at >= deadline, "seed {seed}: early by {:?}", deadline - at);
            assert!(Pin::new(&mut timer).poll(&mut Context::from_waker(Waker::noop())).is_ready());
        }
        assert!(self.armed.keys().all(|key| key.0 > passed), "seed {seed}: a timer was missed");
    }
}

/// Timeouts come in a few lengths, and other timers in any.
fn any_delay(random: &mut Rng, lengths: u64) -> Duration {
    match random.u8(..10) {
        0..6 => Duration::from_micros(700 * random.u64(0..lengths).pow(2)),
        6..9 => Duration::from_nanos(random.u64(0..10_000_000)),
        _ => Duration::from_millis(1 << random.u32(4..40)),
    }
}

fn any_deadline(random: &mut Rng, model: &Model, lengths: u64) -> Instant {
    let chosen =
        match random.u8(..12) {
            0 => Some(Instant::now() - Duration::from_micros(random.u64(0..2_000))),
            1 => model.armed.keys().nth(random.usize(..20)).map(|key| key.0),
            2..5 => model.armed.keys().max_by_key(|key| key.1).map(|key| {
                key.0 + Duration::from_nanos(random.u64(0..3)) - Duration::from_nanos(1)
            }),
            _ => None,
        };
    chosen.unwrap_or_else(|| Instant::now() + any_delay(random, lengths))
}

#[test]
fn timers_armed_moved_and_dropped_at_random_fire_as_a_sorted_list_would() {
    let check = async |seed| {
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        let (lengths, most) = (random.u64(1..8), random.choice([3, 12, 60, 300]).unwrap());
        for _ in 0..15 {
            for _ in 0..random.usize(0..most) {
                let choice = random.u8(..10);
                if choice < 6 {
                    let mut timer = match random.bool() {
                        true => sleep(any_delay(&mut random, lengths)),
                        false => sleep_until(any_deadline(&mut random, &model, lengths)),
                    };
                    let number = model.poll(&mut timer);
                    model.armed.insert((timer.deadline(), number), (timer, number));
                } else if let Some((mut key, (mut timer, mut number))) = model.take_any(&mut random)
                {
                    let deadline = any_deadline(&mut random, &model, lengths);
                    match choice {
                        6 if deadline != key.0 => {
                            timer.reset(deadline);
                            model.count += 1;
                            key = (deadline, model.count);
                        }
                        7 if key.0 > Instant::now() + TEST_TIMEOUT => {
                            number = model.poll(&mut timer)
                        }
                        _ => continue,
                    }
                    model.armed.insert(key, (timer, number));
                }
            }
            let until = Instant::now() + Duration::from_micros(random.u64(0..2_000));
            sleep_until(until).await;
            model.settle(until, seed);
        }
    };
    run(async {
        for seed in 0..40 {
            check(seed).await;
        }
    });
}
