//! The text of `/proc` and of cgroups' files.

#[allow(dead_code, clippy::duplicate_mod, reason = "the unwinder keeps its copy private")]
#[path = "../../src/target/unwind/mappings.rs"]
mod mappings;

use crate::sys::{cgroup, procfs};

pub fn own_files() -> Vec<Vec<u8>> {
    let read = |name: &str| std::fs::read(format!("/proc/thread-self/{name}")).unwrap();
    let mut seeds = Vec::from(["syscall", "schedstat", "status", "maps"].map(read));
    seeds.push([read("cgroup"), vec![0], read("mountinfo")].concat());
    let version_one = "4:cpu,cpuacct:/a/b\n\x002 1 0:2 /a /c\\040d rw - cgroup cgroup rw,cpu\n";
    let others = [version_one, "150000 100000\n", "throttled_usec 7\nthrottled_time 7\n"];
    seeds.extend(others.map(Vec::from));
    seeds
}

/// Every parser gets every input. A zero byte separates the list of cgroups from that of mounts.
pub fn parse(input: &[u8]) {
    let text = &*String::from_utf8_lossy(input);
    procfs::parse_syscall(text);
    procfs::parse_schedstat(text);
    text.lines().try_fold(procfs::Status::default(), procfs::Status::with_line);
    mappings::code_mappings(input).for_each(drop);
    cgroup::parse_throttled_time(text);
    assert!(cgroup::parse_quota(text).is_none_or(|cores| cores.is_finite() && cores > 0.0));
    if let Some((cgroups, mounts)) = text.split_once('\0') {
        cgroup::groups(cgroups, mounts);
    }
}
