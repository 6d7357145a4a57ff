//! What `/proc` says of one thread.
//!
//! Reading its position, totals or status allocates nothing, since a handler may hold the
//! allocator's lock.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::lines;
use super::thread::Tid;

/// A thread's files. Kept open, they still answer after the process has dropped its privileges or
/// run out of descriptors.
#[derive(Debug)]
pub struct ThreadFiles {
    pub tid: Tid,
    /// The thread's totals when it made this value, or zero if another thread did.
    pub first_schedstat: Schedstat,
    kept: Option<[Option<File>; 3]>,
}

#[derive(Clone, Copy)]
enum ProcFile {
    Syscall,
    Schedstat,
    Status,
}

const FILE_NAMES: [&str; 3] = ["syscall", "schedstat", "status"];

/// Where a thread that is not runnable stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    /// This is None outside a system call, which means in a page fault.
    pub call: Option<Syscall>,
    pub sp: u64,
    pub pc: u64,
}

/// A system call in progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    pub number: u32,
    pub args: [u64; 6],
}

/// The scheduler's totals for a thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Schedstat {
    /// Time spent runnable with no CPU. It advances only when the thread next runs.
    pub run_queue: Duration,
    /// How often the thread was given a CPU.
    pub switches: u64,
}

/// The parts of `status` that the watch uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub runnable: bool,
    /// Whether it is in a wait that no signal ends, as for a page or for a lock in the kernel.
    pub is_uninterruptible: bool,
    /// Bit `n - 1` is set while signal `n` is blocked.
    pub blocked_signals: u64,
    /// How many seccomp filters are in force. Before Linux 5.9, any number reads as one.
    pub seccomp_filters: u32,
    pub voluntary_switches: u64,
    pub involuntary_switches: u64,
}

impl ThreadFiles {
    /// Opens each file only to read it.
    pub fn on_demand(tid: Tid) -> Self {
        Self { tid, first_schedstat: Schedstat::default(), kept: None }
    }

    /// The calling thread's files. With `keep_open` they are opened now, at three descriptors.
    pub fn current(keep_open: bool) -> Self {
        let mut files = Self::on_demand(Tid::current());
        files.kept = keep_open.then(|| FILE_NAMES.map(|name| files.open(name).ok()));
        files.first_schedstat = files.schedstat().unwrap_or_default();
        files
    }

    /// Where the thread is blocked, or None if it is runnable.
    pub fn blocked(&self) -> io::Result<Option<Blocked>> {
        self.read(ProcFile::Syscall, |file| read_line(file, parse_syscall))
    }

    pub fn schedstat(&self) -> io::Result<Schedstat> {
        self.read(ProcFile::Schedstat, |file| read_line(file, parse_schedstat))
    }

    pub fn status(&self) -> io::Result<Status> {
        self.read(ProcFile::Status, read_status)
    }

    /// How many of its page faults have had to read a disk, or to wait for such a read.
    pub fn major_faults(&self) -> io::Result<u64> {
        read_line(&self.open("stat")?, parse_major_faults)
    }

    pub fn name(&self) -> io::Result<String> {
        let mut name = String::new();
        let note = |line: &[u8]| {
            name.extend(line.strip_prefix(b"Name:\t").map(String::from_utf8_lossy));
        };
        self.read(ProcFile::Status, |file| lines::for_each(file, note))?;
        Ok(name)
    }

    fn open(&self, name: &str) -> io::Result<File> {
        let mut path = [0; 64];
        write!(&mut path[..], "/proc/self/task/{}/{name}", self.tid.0)?;
        lines::open(CStr::from_bytes_until_nul(&path).map_err(|_| io::ErrorKind::InvalidInput)?)
    }

    fn read<T>(&self, entry: ProcFile, read: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match self.kept.as_ref().and_then(|kept| kept[entry as usize].as_ref()) {
            Some(file) => read(file),
            None => read(&self.open(FILE_NAMES[entry as usize])?),
        }
    }
}

/// Parses a file of one short line. The buffer is small, since a loop reads its own `schedstat`.
fn read_line<T>(file: &File, parse: fn(&str) -> Option<T>) -> io::Result<T> {
    let mut buffer = [0; 256];
    let length = file.read_at(&mut buffer, 0)?;
    str::from_utf8(&buffer[..length]).ok().and_then(parse).ok_or(io::ErrorKind::InvalidData.into())
}

/// The file has no bound, since it lists the user's groups, of which there may be 65,536.
fn read_status(file: &File) -> io::Result<Status> {
    let mut status = Some(Status::default());
    lines::for_each(file, |line| {
        status = status.and_then(|status| status.with_line(str::from_utf8(line).unwrap_or("")));
    })?;
    status.ok_or(io::ErrorKind::InvalidData.into())
}

/// Every thread of the process.
pub fn threads() -> io::Result<Vec<Tid>> {
    let entries = std::fs::read_dir("/proc/self/task")?;
    Ok(entries
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok().map(Tid))
        .collect())
}

pub fn parse_syscall(text: &str) -> Option<Option<Blocked>> {
    let mut fields = text.split_whitespace();
    let first = fields.next()?;
    if first == "running" {
        return Some(None);
    }
    let hex = |field: &str| u64::from_str_radix(field.strip_prefix("0x")?, 16).ok();
    let (mut values, mut count) = ([0; 8], 0);
    for field in fields {
        *values.get_mut(count)? = hex(field)?;
        count += 1;
    }
    let (args, &[sp, pc]) = values[..count].split_last_chunk()?;
    let call = match first.parse() {
        Ok(number) => Some(Syscall { number, args: args.try_into().ok()? }),
        Err(_) => None,
    };
    Some(Some(Blocked { call, sp, pc }))
}

/// The thread's name comes before the numbers, and may hold spaces and brackets.
fn parse_major_faults(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(9)?.parse().ok()
}

pub fn parse_schedstat(text: &str) -> Option<Schedstat> {
    let mut fields = text.split_whitespace().skip(1).map(|field| field.parse().ok());
    Some(Schedstat { run_queue: Duration::from_nanos(fields.next()??), switches: fields.next()?? })
}

impl Status {
    /// Adds what one line of the file says. Returns None if that is malformed.
    pub fn with_line(mut self, line: &str) -> Option<Self> {
        let (key, value) = line.split_once(":\t").unwrap_or_default();
        match key {
            "State" => {
                (self.runnable, self.is_uninterruptible) =
                    (value.starts_with('R'), value.starts_with('D'))
            }
            "Seccomp" => self.seccomp_filters = (value != "0").into(),
            "Seccomp_filters" => self.seccomp_filters = value.parse().ok()?,
            "SigBlk" => self.blocked_signals = u64::from_str_radix(value, 16).ok()?,
            "voluntary_ctxt_switches" => self.voluntary_switches = value.parse().ok()?,
            "nonvoluntary_ctxt_switches" => self.involuntary_switches = value.parse().ok()?,
            _ => {}
        }
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syscall_lines_have_three_forms() {
        assert_eq!(parse_syscall("running\n"), Some(None));
        let fault = Blocked { call: None, sp: 0x10, pc: 0x20 };
        assert_eq!(parse_syscall("-1 0x10 0x20\n"), Some(Some(fault)));
        let call = Some(Syscall { number: 230, args: [1, 2, 3, 4, 5, 6] });
        let line = "230 0x1 0x2 0x3 0x4 0x5 0x6 0x10 0x20\n";
        assert_eq!(parse_syscall(line), Some(Some(Blocked { call, ..fault })));
        for broken in ["", "230", "230 0x1 0x10 0x20", "-1 zz 0x20"] {
            assert_eq!(parse_syscall(broken), None, "{broken:?}");
        }
    }

    #[test]
    fn major_faults_are_found_whatever_the_threads_name() {
        assert_eq!(parse_major_faults("7 (a) 1 (b) R 1 7 7 0 -1 64 900 0 42 0 5"), Some(42));
    }

    #[test]
    fn a_thread_reads_its_own_files() {
        let check = || {
            let files = ThreadFiles::current(true);
            let status = files.status().unwrap();
            assert_eq!((files.name().unwrap().as_str(), status.runnable), ("a:\tb", true));
            assert!(files.schedstat().unwrap().switches > 0);
            assert!(threads().unwrap().contains(&files.tid));
        };
        std::thread::Builder::new().name("a:\tb".into()).spawn(check).unwrap().join().unwrap();
    }

    #[test]
    fn a_user_in_thousands_of_groups_does_not_hide_a_seccomp_filter() {
        let (mut file, groups) = (tempfile::tempfile().unwrap(), "1234567890 ".repeat(5_000));
        write!(file, "Name:\ta\nGroups:\t{groups}\nSigBlk:\t0400\nSeccomp:\t2\n").unwrap();
        let status = read_status(&file).unwrap();
        assert_eq!((status.seccomp_filters, status.blocked_signals), (1, 0x400));
    }
}
