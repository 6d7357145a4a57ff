//! How much CPU threads may use: their affinity, and their cgroup's quota, fraction and all.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::thread::Tid;

/// A quota can change while the process runs, but takes a few files to read.
const QUOTA_KEEPS: Duration = Duration::from_secs(5);
/// One bit for each CPU that Linux can be built for.
const MASK_WORDS: usize = 8192 / 64;

/// The cores that these threads can keep busy between them.
pub fn available(threads: impl IntoIterator<Item = Tid>) -> f64 {
    let mut union = [0u64; MASK_WORDS];
    for Tid(tid) in threads {
        let mut mask = [0u64; MASK_WORDS];
        // SAFETY: the kernel writes at most the size given. For a thread that has gone, nothing.
        unsafe {
            libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(&mask), &raw mut mask)
        };
        union.iter_mut().zip(mask).for_each(|(all, word)| *all |= word);
    }
    let allowed = f64::from(union.iter().map(|word| word.count_ones()).sum::<u32>().max(1));
    recent_quota().map_or(allowed, |quota| quota.min(allowed))
}

fn recent_quota() -> Option<f64> {
    static LAST: Mutex<Option<(Instant, Option<f64>)>> = Mutex::new(None);
    let mut last = LAST.lock();
    last.take_if(|(read, _)| read.elapsed() > QUOTA_KEEPS);
    let read = || {
        let text = |path| Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned());
        quota(&text("/proc/self/cgroup")?, &text("/proc/self/mountinfo")?)
    };
    last.get_or_insert_with(|| (Instant::now(), read())).1
}

/// The least quota, in cores, of the process's cgroup and those above it, in either version.
fn quota(cgroups: &str, mounts: &str) -> Option<f64> {
    let lists_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let least_under = |mount: &str| {
        let (place, kind) = mount.split_once(" - ")?;
        let (place, kind): (Vec<_>, Vec<_>) =
            (place.split(' ').collect(), kind.split(' ').collect());
        let unified = match kind[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if lists_cpu(options) => false,
            _ => return None,
        };
        let own = cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            (if unified { controllers.is_empty() } else { lists_cpu(controllers) }).then_some(path)
        })?;
        let (root, point) = (unescape(place.get(3)?), unescape(place.get(4)?));
        let levels = Path::new(own).strip_prefix(root).ok()?.ancestors();
        levels.filter_map(|level| quota_of(&point.join(level), unified)).reduce(f64::min)
    };
    mounts.lines().filter_map(least_under).reduce(f64::min)
}

/// No quota is written `max` or `-1`.
fn quota_of(group: &Path, unified: bool) -> Option<f64> {
    let read = |name| read_to_string(group.join(name)).ok();
    let text = match unified {
        true => read("cpu.max")?,
        false => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
    };
    let mut numbers = text.split_whitespace().map(|it| it.parse::<std::num::NonZeroU64>().ok());
    Some(numbers.next()??.get() as f64 / numbers.next()??.get() as f64)
}

/// `mountinfo` writes these four characters in octal.
fn unescape(field: &str) -> PathBuf {
    let escapes = [("\\040", " "), ("\\011", "\t"), ("\\012", "\n"), ("\\134", "\\")];
    escapes.iter().fold(field.to_owned(), |text, (code, plain)| text.replace(code, plain)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota_with(cgroups: &str, root: &str, kind: &str, files: &[(&str, &str)]) -> Option<f64> {
        let point = tempfile::Builder::new().prefix("c group").tempdir().unwrap();
        for (name, text) in files {
            let path = point.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let point = point.path().to_str().unwrap().replace(' ', "\\040");
        let mounts =
            format!("1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {point} rw - {kind}\n");
        quota(cgroups, &mounts)
    }

    #[test]
    fn the_tightest_quota_above_the_process_counts_with_its_fraction() {
        let files = [
            ("pod/cpu.max", "150000 100000\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("cpu.max", "400000 100000\n"),
            ("other/cpu.max", "1000 100000\n"),
        ];
        assert_eq!(quota_with("0::/pod/app\n", "/", "cgroup2 cgroup2 rw", &files), Some(1.5));
        assert_eq!(quota_with("0::/pod/app\n", "/", "cgroup2 cgroup2 rw", &files[1..2]), None);
    }

    #[test]
    fn version_one_is_read_inside_a_container() {
        let cgroups = "5:cpuset:/\n4:cpu,cpuacct:/docker/1f\n0::/\n";
        for (text, expected) in [("25000\n", Some(0.25)), ("-1\n", None)] {
            let files = [("cpu.cfs_quota_us", text), ("cpu.cfs_period_us", "100000\n")];
            let kind = "cgroup cgroup rw,cpu,cpuacct";
            assert_eq!(quota_with(cgroups, "/docker/1f", kind, &files), expected);
        }
    }

    #[test]
    fn it_agrees_with_the_standard_library_but_for_the_fraction() {
        let whole = std::thread::available_parallelism().unwrap().get();
        assert_eq!((available([Tid::current()]) as usize).max(1), whole);
    }
}
