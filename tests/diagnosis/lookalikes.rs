//! Threads that run the same code at the same time, each under a lock of its own. A task waits for
//! one of them. The tests and the benchmarks share this.

use std::hint::black_box;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use loopwatch::record::Stall;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    StdMutex,
    /// A writer holds it, and the waiter reads.
    StdWriter,
    /// A reader holds it, and the waiter writes.
    StdReader,
    ParkingMutex,
    ParkingWriter,
    ParkingReader,
    DashMap,
    Pthread,
}

pub const KINDS: [Kind; 8] = {
    use Kind::*;
    [StdMutex, StdWriter, StdReader, ParkingMutex, ParkingWriter, ParkingReader, DashMap, Pthread]
};

/// What a thread does while it holds its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    Sleep,
    Compute,
    Read,
}

impl Work {
    pub const fn line(self) -> u32 {
        line!() + 6 + self as u32
    }

    #[inline(never)]
    pub fn run(self, time: Duration, start: Instant, mut socket: &UnixStream) {
        match self {
            Self::Sleep => std::thread::sleep(time),
            Self::Compute => while black_box(&[3u8; 512]).is_ascii() && start.elapsed() < time {},
            Self::Read => drop((socket.set_read_timeout(Some(time)), socket.read(&mut [0]))),
        }
        black_box(());
    }
}

pub struct Pthread(std::cell::UnsafeCell<libc::pthread_mutex_t>);

// SAFETY: a pthread mutex is made to be shared.
unsafe impl Sync for Pthread {}
// SAFETY: it is moved only while it is unlocked.
unsafe impl Send for Pthread {}

pub enum Lock {
    StdMutex(Arc<std::sync::Mutex<u64>>),
    StdReadWrite(Arc<std::sync::RwLock<u64>>, bool),
    ParkingMutex(Arc<parking_lot::Mutex<u64>>),
    ParkingReadWrite(Arc<parking_lot::RwLock<u64>>, bool),
    DashMap(Arc<dashmap::DashMap<u32, u64>>),
    Pthread(Arc<Pthread>),
}

impl Lock {
    pub fn new(kind: Kind) -> Arc<Self> {
        let holder_writes = matches!(kind, Kind::StdWriter | Kind::ParkingWriter);
        Arc::new(match kind {
            Kind::StdMutex => Self::StdMutex(Arc::default()),
            Kind::StdWriter | Kind::StdReader => Self::StdReadWrite(Arc::default(), holder_writes),
            Kind::ParkingMutex => Self::ParkingMutex(Arc::default()),
            Kind::ParkingWriter | Kind::ParkingReader => {
                Self::ParkingReadWrite(Arc::default(), holder_writes)
            }
            Kind::DashMap => Self::DashMap(Arc::new([(1, 1)].into_iter().collect())),
            Kind::Pthread => {
                let lock = Arc::new(Pthread(libc::PTHREAD_MUTEX_INITIALIZER.into()));
                // musl records the owner only of a mutex that has a use for it, as a robust one has.
                if cfg!(target_env = "musl") {
                    unsafe {
                        let mut kind = std::mem::zeroed();
                        libc::pthread_mutexattr_setrobust(&mut kind, libc::PTHREAD_MUTEX_ROBUST);
                        assert_eq!(libc::pthread_mutex_init(lock.0.get(), &kind), 0);
                    }
                }
                Self::Pthread(lock)
            }
        })
    }

    /// Runs `work` under the lock, taken as its holder takes it or else as its waiter does.
    #[inline(never)]
    pub fn with(&self, is_holder: bool, work: impl FnOnce()) {
        match self {
            Self::StdMutex(lock) => drop((lock.lock(), work())),
            Self::StdReadWrite(lock, writes) if *writes == is_holder => {
                drop((lock.write(), work()))
            }
            Self::StdReadWrite(lock, _) => drop((lock.read(), work())),
            Self::ParkingMutex(lock) => drop((lock.lock(), work())),
            Self::ParkingReadWrite(lock, writes) if *writes == is_holder => {
                drop((lock.write(), work()))
            }
            Self::ParkingReadWrite(lock, _) => drop((lock.read(), work())),
            Self::DashMap(map) if is_holder => drop((map.get_mut(&1), work())),
            Self::DashMap(map) => drop((map.get(&1), work())),
            Self::Pthread(lock) => {
                // SAFETY: the mutex is initialised, and its `Arc` keeps it in place.
                unsafe { libc::pthread_mutex_lock(lock.0.get()) };
                work();
                // SAFETY: this thread has locked it.
                unsafe { libc::pthread_mutex_unlock(lock.0.get()) };
            }
        }
    }
}

struct Job {
    lock: Arc<Lock>,
    work: Work,
    time: Duration,
    /// How long it goes on with the same work after the release.
    after: Duration,
    /// It sends once it has the lock, and hangs up when it is done.
    progress: mpsc::Sender<()>,
}

/// The threads, which end when this is dropped.
pub struct Lookalikes {
    jobs: Vec<mpsc::Sender<Job>>,
    locks: Vec<[Arc<Lock>; KINDS.len()]>,
    random: fastrand::Rng,
}

/// The right answer for one wait.
#[derive(Debug)]
pub struct Round {
    pub work: Work,
    pub thread: String,
    progress: mpsc::Receiver<()>,
}

impl Lookalikes {
    pub fn start(count: usize) -> Self {
        let spawn = |index| {
            let (sender, jobs) = mpsc::channel::<Job>();
            let serve = move || {
                let (socket, _silent) = UnixStream::pair().unwrap();
                for Job { lock, work, time, after, progress } in jobs {
                    lock.with(true, || {
                        progress.send(()).unwrap();
                        work.run(time, Instant::now(), &socket);
                    });
                    if !after.is_zero() {
                        work.run(after, Instant::now(), &socket);
                    }
                }
            };
            std::thread::Builder::new().name(format!("twin-{index}")).spawn(serve).unwrap();
            sender
        };
        let locks = (0..count).map(|_| KINDS.map(Lock::new)).collect();
        Self { jobs: (0..count).map(spawn).collect(), locks, random: fastrand::Rng::with_seed(1) }
    }

    /// Has every thread take its lock. The one returned is held for `time`, and the others for half
    /// to twice as long. The holder's neighbour does the same work, one other thread computes, and
    /// the rest sleep or read. Half of them go on with their work after the release.
    pub fn begin(&mut self, kind: Kind, work: Work, time: Duration) -> (Arc<Lock>, Round) {
        let (count, (sender, progress)) = (self.jobs.len(), mpsc::channel());
        let holder = self.random.usize(..count);
        // The holder starts last, so that little of its time passes before the wait.
        for offset in (0..count).rev() {
            let (index, random) = ((holder + offset) % count, &mut self.random);
            let job = Job {
                lock: self.locks[index][kind as usize].clone(),
                work: match offset {
                    0 | 1 => work,
                    2 if work != Work::Compute => Work::Compute,
                    _ => [Work::Sleep, Work::Read][random.usize(..2)],
                },
                time: if offset == 0 { time } else { time.mul_f64(0.5 + random.f64() * 1.5) },
                after: Duration::from_millis(10 * random.u64(..2)),
                progress: sender.clone(),
            };
            self.jobs[index].send(job).unwrap();
            progress.recv().unwrap();
        }
        let round = Round { work, thread: format!("twin-{holder}"), progress };
        (self.locks[holder][kind as usize].clone(), round)
    }
}

impl Round {
    /// Waits until every thread is done.
    pub fn finish(&self) {
        self.progress.iter().for_each(drop);
    }

    pub fn has_right_thread(&self, stall: &Stall) -> bool {
        stall.holder.as_ref().is_some_and(|holder| holder.thread == self.thread)
    }

    pub fn has_right_line(&self, stall: &Stall) -> bool {
        let line = stall.holder.as_ref().and_then(|holder| holder.line);
        self.has_right_thread(stall) && line == Some(self.work.line())
    }
}
