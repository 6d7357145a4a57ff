//! Ways to stall a thread, each of which says on which line it does so. The accuracy benchmark and
//! the tests of other builds plant them too.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use loopwatch::record::Cause;

pub struct Fault {
    pub name: &'static str,
    pub cause: Cause,
    /// Stalls for about this long.
    pub plant: fn(Duration) -> Planted,
    /// Whether it is quick to set up, and lasts as long as asked to within a millisecond.
    #[allow(dead_code, reason = "the benchmark reads it")]
    pub keeps_time: bool,
}

#[derive(Debug, Default)]
pub struct Planted {
    pub line: u32,
    /// What the record's `resource` must hold.
    pub resource: String,
    /// The return addresses of the thread's own trace, from the fault's function outward.
    pub trace: Vec<usize>,
    /// Whether the call failed with EINTR.
    pub interrupted: bool,
}

/// Runs a statement, which must stay on one line, and notes where it is.
macro_rules! at {
    ($($stall:tt)*) => {{
        let planted = Planted { line: line!(), trace: own_trace(), ..Planted::default() };
        unsafe { *libc::__errno_location() = 0 };
        let _ = { $($stall)* };
        Planted { interrupted: std::io::Error::last_os_error().raw_os_error() == Some(libc::EINTR), ..planted }
    }};
}

#[inline(never)]
fn own_trace() -> Vec<usize> {
    // Past the last frame, musl's unwinder searches every table, which would be a stall of its own.
    thread_local!(static LAST: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let (mut trace, mut outside) = (Vec::new(), false);
    backtrace::trace(|frame| {
        trace.extend((outside && !frame.ip().is_null()).then(|| frame.ip().addr()));
        outside |= frame.symbol_address().addr() == (own_trace as *const ()).addr();
        frame.ip().addr() != LAST.get()
    });
    LAST.set(trace.last().copied().unwrap_or_default());
    trace
}

impl Planted {
    fn on(self, resource: impl ToString) -> Self {
        Self { resource: resource.to_string(), ..self }
    }
}

macro_rules! faults {
    ($($name:ident $cause:ident $keeps_time:literal,)*) => {
        pub static ALL: &[Fault] =
            &[$(Fault { name: stringify!($name), cause: Cause::$cause, plant: $name, keeps_time: $keeps_time }),*];
    };
}

faults! {
    thread_sleep Sleep true,
    raw_select Sleep true,
    realigned_frame Sleep true,
    huge_frame Sleep true,
    deep_stack Sleep true,
    many_short_sleeps Sleep true,
    std_mutex Lock true,
    parking_lot_mutex Lock true,
    channel_recv Lock true,
    thread_join Lock true,
    condvar_wait Lock true,
    tcp_read Network true,
    tcp_accept Network true,
    raw_poll Network true,
    udp_timeout Network false,
    unix_write Network true,
    fsync File false,
    file_lock File true,
    full_pipe Pipe true,
    command_output Process false,
    command_status Process false,
    page_fault Memory true,
    signal_wait Wait true,
    busy_loop Cpu true,
    sorting Cpu true,
    allocation_storm Cpu true,
    many_system_calls Cpu true,
    long_system_call Cpu false,
}

/// Runs `release` on another thread, `length` after the calling thread has blocked. `hold` runs
/// there first, before this returns.
fn releasing<T>(
    length: Duration,
    hold: impl FnOnce() -> T + Send + 'static,
    release: impl FnOnce(T) + Send + 'static,
) -> thread::JoinHandle<()> {
    let (tid, ready) = (unsafe { libc::gettid() }, Arc::new(std::sync::Barrier::new(2)));
    let (is_ready, began) = (ready.clone(), Instant::now());
    let releaser = thread::spawn(move || {
        let held = hold();
        ready.wait();
        while Arc::strong_count(&ready) > 1
            || std::fs::read_to_string(format!("/proc/self/task/{tid}/stat"))
                .unwrap()
                .contains(") R ")
        {
            thread::sleep(Duration::from_micros(20));
        }
        // The caller has blocked for this thread's start too, which must not be its longest wait.
        thread::sleep(length.max(began.elapsed() * 2));
        release(held);
    });
    is_ready.wait();
    releaser
}

fn later(length: Duration, release: impl FnOnce() + Send + 'static) -> thread::JoinHandle<()> {
    releasing(length, || (), |()| release())
}

fn timespec(length: Duration) -> libc::timespec {
    libc::timespec { tv_sec: length.as_secs() as i64, tv_nsec: length.subsec_nanos().into() }
}

fn thread_sleep(length: Duration) -> Planted {
    at! { thread::sleep(length) }
}

fn raw_select(length: Duration) -> Planted {
    let (mut timeout, none) =
        (libc::timeval { tv_sec: 0, tv_usec: length.as_micros() as i64 }, ptr::null_mut());
    at! { unsafe { libc::select(0, none, none, none, &mut timeout) } }
}

/// The frame holds the return addresses of an earlier, deeper sleep, which must not be believed.
fn realigned_frame(length: Duration) -> Planted {
    #[repr(align(1024))]
    struct Aligned(std::mem::MaybeUninit<[u8; 4096]>);
    #[inline(never)]
    fn inner(length: Duration) -> Planted {
        let (aligned, length) = (Aligned(std::mem::MaybeUninit::uninit()), timespec(length));
        black_box(&aligned.0);
        at! { unsafe { libc::nanosleep(&length, ptr::null_mut()) } }
    }
    black_box(recurse(6, Duration::from_nanos(1)));
    black_box(inner(length))
}

fn huge_frame(length: Duration) -> Planted {
    let buffer = [0u8; 200 << 10];
    black_box(&buffer);
    at! { thread::sleep(length) }
}

#[inline(never)]
fn recurse(depth: usize, length: Duration) -> Planted {
    if depth > 0 {
        return black_box(recurse(depth - 1, length));
    }
    at! { thread::sleep(length) }
}

fn deep_stack(length: Duration) -> Planted {
    recurse(100, length)
}

fn many_short_sleeps(length: Duration) -> Planted {
    let start = Instant::now();
    at! { while start.elapsed() < length { thread::sleep(Duration::from_micros(200)) } }
}

fn std_mutex(length: Duration) -> Planted {
    let mutex: &Mutex<()> = Box::leak(Box::default());
    releasing(length, || mutex.lock(), drop);
    at! { drop(mutex.lock()) }
}

fn parking_lot_mutex(length: Duration) -> Planted {
    let mutex: &parking_lot::Mutex<()> = Box::leak(Box::default());
    releasing(length, || mutex.lock(), drop);
    at! { drop(mutex.lock()) }
}

fn channel_recv(length: Duration) -> Planted {
    let (sender, receiver) = mpsc::channel::<()>();
    later(length, || drop(sender));
    at! { receiver.recv() }
}

fn thread_join(length: Duration) -> Planted {
    let other = later(length, || ());
    at! { other.join() }
}

fn condvar_wait(length: Duration) -> Planted {
    let (mutex, condvar) = (Mutex::new(()), Condvar::new());
    at! { drop(condvar.wait_timeout(mutex.lock().unwrap(), length)) }
}

fn tcp_pair(length: Duration) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    later(length, move || drop(listener.accept()));
    stream
}

fn tcp_read(length: Duration) -> Planted {
    let mut stream = tcp_pair(length);
    let peer = stream.peer_addr().unwrap();
    at! { stream.read(&mut [0]) }.on(peer)
}

fn tcp_accept(length: Duration) -> Planted {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    later(length, move || drop(TcpStream::connect(address)));
    at! { listener.accept() }.on(address)
}

fn raw_poll(length: Duration) -> Planted {
    let stream = tcp_pair(length);
    let (peer, mut entry) = (
        stream.peer_addr().unwrap(),
        libc::pollfd { fd: stream.as_raw_fd(), events: libc::POLLIN, revents: 0 },
    );
    at! { unsafe { libc::poll(&mut entry, 1, -1) } }.on(peer)
}

fn udp_timeout(length: Duration) -> Planted {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(length)).unwrap();
    at! { socket.recv(&mut [0]) }.on(socket.local_addr().unwrap())
}

fn unix_write(length: Duration) -> Planted {
    static MUCH: [u8; 1 << 20] = [0; 1 << 20];
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    later(length, || drop(theirs));
    at! { ours.write_all(&MUCH) }.on("socket:")
}

/// A file that is gone once closed, in a directory that is on a disk where `/tmp` may not be.
fn scratch_files() -> ([File; 2], String) {
    let path =
        format!("/var/tmp/loopwatch-fault-{}-{}", std::process::id(), unsafe { libc::gettid() });
    let files = [(); 2].map(|()| File::create(&path).unwrap());
    std::fs::remove_file(&path).unwrap();
    (files, path)
}

/// The writes are direct, since copying to the page cache takes as long as a fast disk does, and
/// the cause is then rightly `cpu`.
fn fsync(length: Duration) -> Planted {
    #[repr(align(4096))]
    struct Blocks([u8; 1 << 20]);
    static BLOCKS: Blocks = Blocks([0; 1 << 20]);
    let (([file, _], path), start) = (scratch_files(), Instant::now());
    assert_eq!(
        unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_DIRECT) },
        0,
        "{path}"
    );
    at! { while start.elapsed() < length { file.write_all_at(&BLOCKS.0, 0).and_then(|()| file.sync_all()).unwrap() } }.on(path)
}

fn file_lock(length: Duration) -> Planted {
    let ([ours, theirs], path) = scratch_files();
    theirs.lock().unwrap();
    later(length, move || theirs.unlock().unwrap());
    at! { ours.lock() }.on(path)
}

fn full_pipe(length: Duration) -> Planted {
    static MUCH: [u8; 1 << 17] = [0; 1 << 17];
    let (reader, mut writer) = std::io::pipe().unwrap();
    later(length, || drop(reader));
    at! { writer.write_all(&MUCH) }.on("pipe:")
}

fn command_output(length: Duration) -> Planted {
    at! { Command::new("sleep").arg(length.as_secs_f64().to_string()).output() }.on("sleep (pid ")
}

fn command_status(length: Duration) -> Planted {
    at! { Command::new("sleep").arg(length.as_secs_f64().to_string()).status() }.on("sleep (pid ")
}

/// Touches a page whose faults go to a userfaultfd, and wait until that is closed.
fn page_fault(length: Duration) -> Planted {
    const USER_MODE_ONLY: i32 = 1;
    let (api, register) = (0xc018_aa3f_u32 as _, 0xc020_aa00_u32 as _);
    let size = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let page = unsafe {
        let faults = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | USER_MODE_ONLY) as i32;
        assert!(faults >= 0, "userfaultfd: {}", std::io::Error::last_os_error());
        let page = libc::mmap(
            ptr::null_mut(),
            size,
            libc::PROT_READ,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
            -1,
            0,
        );
        assert_eq!(libc::ioctl(faults, api, &mut [0xaa_u64, 0, 0]), 0);
        assert_eq!(libc::ioctl(faults, register, &mut [page as u64, size as u64, 1, 0]), 0);
        let faults = OwnedFd::from_raw_fd(faults);
        later(length, || drop(faults));
        page
    };
    let planted = at! { unsafe { page.cast::<u8>().read_volatile() } };
    unsafe { libc::munmap(page, size) };
    planted
}

fn signal_wait(length: Duration) -> Planted {
    let (no_signals, length) = (unsafe { std::mem::zeroed() }, timespec(length));
    at! { unsafe { libc::sigtimedwait(&no_signals, ptr::null_mut(), &length) } }
}

fn busy_loop(length: Duration) -> Planted {
    let start = Instant::now();
    at! { while start.elapsed() < length {} }
}

fn sorting(length: Duration) -> Planted {
    let (start, numbers) =
        (Instant::now(), Vec::from_iter((0..2_000u32).map(|n| n.wrapping_mul(0x9e37_79b9))));
    at! { while start.elapsed() < length { black_box(numbers.clone()).sort() } }
}

fn allocation_storm(length: Duration) -> Planted {
    let start = Instant::now();
    at! { while start.elapsed() < length { black_box(vec![String::from("text"); 500]); } }
}

fn many_system_calls(length: Duration) -> Planted {
    let (start, mut random, mut buffer) =
        (Instant::now(), File::open("/dev/urandom").unwrap(), vec![0; 64 << 10]);
    at! { while start.elapsed() < length { random.read_exact(&mut buffer).unwrap() } }
}

/// One read that computes in the kernel, and must not be cut short.
fn long_system_call(length: Duration) -> Planted {
    let (mut random, mut buffer) =
        (File::open("/dev/urandom").unwrap(), vec![0; length.as_millis() as usize * (512 << 10)]);
    at! { assert_eq!(random.read(&mut buffer).unwrap(), buffer.len()) }
}
