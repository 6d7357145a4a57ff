//! What the process's cgroups, of either version, say of its CPU.

use std::ffi::CString;
use std::fs::read_to_string;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::lines;

/// The cgroup lines of `mountinfo`. They are read once, since a host can have thousands of mounts
/// and those of cgroups do not change.
static MOUNTS: LazyLock<String> = LazyLock::new(|| {
    let all = String::from_utf8_lossy(&std::fs::read("/proc/self/mountinfo").unwrap_or_default())
        .into_owned();
    all.split_inclusive('\n').filter(|mount| mount.contains(" - cgroup")).collect()
});

/// A cgroup's directory, and whether it is of version 2.
type Group = (PathBuf, bool);

/// The least quota, in cores, of the process's cgroup and those above it.
pub fn quota() -> Option<f64> {
    least_quota(&own_groups())
}

/// How long quotas have held those cgroups back. After the first call, it allocates only when the
/// process has moved to another cgroup.
pub fn throttled_time() -> Duration {
    let mut total = Duration::ZERO;
    for file in stat_paths().iter().filter_map(|path| lines::open(path).ok()) {
        let _ = lines::for_each(&file, |line| {
            total += str::from_utf8(line).ok().and_then(parse_throttled_time).unwrap_or_default();
        });
    }
    total
}

/// The paths of the groups' `cpu.stat` files.
fn stat_paths() -> Arc<[CString]> {
    /// The paths, with a checksum of the list of cgroups that they came from. Nothing is allocated
    /// or freed under this lock.
    static KNOWN: Mutex<Option<(u32, Arc<[CString]>)>> = Mutex::new(None);
    let mut hasher = crc32fast::Hasher::new();
    let listed = lines::open(c"/proc/self/cgroup")
        .and_then(|file| lines::for_each(&file, |line| hasher.update(line)));
    let (checksum, known) = (hasher.finalize(), KNOWN.lock().clone());
    if let Some((_, paths)) = known.filter(|known| known.0 == checksum || listed.is_err()) {
        return paths;
    }
    let path_of = |group: Group| CString::new(group.0.join("cpu.stat").into_os_string().into_vec());
    let paths: Arc<[_]> = own_groups().into_iter().flat_map(path_of).collect();
    let _outdated = KNOWN.lock().replace((checksum, paths.clone()));
    paths
}

pub fn parse_throttled_time(stat: &str) -> Option<Duration> {
    stat.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_usec", micros) => micros.parse().ok().map(Duration::from_micros),
        ("throttled_time", nanos) => nanos.parse().ok().map(Duration::from_nanos),
        _ => None,
    })
}

fn own_groups() -> Vec<Group> {
    groups(&read_to_string("/proc/self/cgroup").unwrap_or_default(), &MOUNTS)
}

pub fn groups(cgroups: &str, mounts: &str) -> Vec<Group> {
    let lists_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let under = |mount: &str| {
        let (fields, kind) = mount.split_once(" - ")?;
        let (fields, kind): (Vec<_>, Vec<_>) =
            (fields.split(' ').collect(), kind.split(' ').collect());
        let unified = match kind[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if lists_cpu(options) => false,
            _ => return None,
        };
        let own = cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            (if unified { controllers.is_empty() } else { lists_cpu(controllers) }).then_some(path)
        })?;
        let (root, point) = (unescape(fields.get(3)?), unescape(fields.get(4)?));
        let levels = Path::new(own).strip_prefix(root).ok()?.ancestors();
        Some(levels.map(|level| (point.join(level), unified)).collect::<Vec<_>>())
    };
    mounts.lines().filter_map(under).flatten().collect()
}

fn least_quota(groups: &[Group]) -> Option<f64> {
    groups.iter().filter_map(|(group, unified)| quota_of(group, *unified)).reduce(f64::min)
}

fn quota_of(group: &Path, unified: bool) -> Option<f64> {
    let read = |name| read_to_string(group.join(name)).ok();
    parse_quota(&match unified {
        true => read("cpu.max")?,
        false => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
    })
}

/// Turns a quota and its period into cores. Returns None for no quota, which is `max` or `-1`.
pub fn parse_quota(text: &str) -> Option<f64> {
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
        least_quota(&groups(cgroups, &mounts))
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
}
