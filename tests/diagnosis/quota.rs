//! A cgroup with a CPU quota, of either version. Making one needs root.

use std::path::PathBuf;

pub struct Quota(pub PathBuf);

impl Quota {
    /// A group with no limit yet. It is removed when this is dropped, once its processes have gone.
    pub fn new() -> Self {
        let root = if is_unified() { "/sys/fs/cgroup" } else { "/sys/fs/cgroup/cpu" };
        let group = PathBuf::from(format!("{root}/loopwatch-test-{}", fastrand::u64(..)));
        std::fs::create_dir(&group).unwrap();
        // With an ordinary weight, a crowded machine may give the group less than its quota.
        let (file, most) =
            if is_unified() { ("cpu.weight", "10000") } else { ("cpu.shares", "262144") };
        std::fs::write(group.join(file), most).unwrap();
        Self(group)
    }

    pub fn add(&self, pid: u32) {
        std::fs::write(self.0.join("cgroup.procs"), pid.to_string()).unwrap();
    }

    /// Allows this many milliseconds of CPU in every hundred, or any number.
    pub fn set(&self, percent: Option<u32>) {
        let (file, none) =
            if is_unified() { ("cpu.max", "max") } else { ("cpu.cfs_quota_us", "-1") };
        let micros = percent.map_or(none.to_owned(), |percent| (percent * 1_000).to_string());
        std::fs::write(self.0.join(file), micros).unwrap();
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir(&self.0);
    }
}

fn is_unified() -> bool {
    std::fs::exists("/sys/fs/cgroup/cgroup.controllers").unwrap()
}
