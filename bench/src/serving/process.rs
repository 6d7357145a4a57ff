//! Runs a server as a separate process, on its own core.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};

use super::{SERVERS, Work};

/// The variable that makes this program a server. It holds the server's name and its work.
const SERVER_VARIABLE: &str = "BENCH_SERVER";
const NETTY_JARS: [&str; 7] = [
    "common",
    "buffer",
    "resolver",
    "codec",
    "transport",
    "transport-native-unix-common",
    "transport-native-epoll",
];

/// A TCP listener and a UDP socket with the same port number.
pub struct Ports {
    pub tcp: TcpListener,
    pub udp: UdpSocket,
}

/// Keeps the calling thread, which generates the load, off the server's core until this is dropped.
pub struct Cores {
    load: CpuSet,
    server: CpuSet,
    all: CpuSet,
}

impl Cores {
    pub fn two() -> Self {
        let all = sched_getaffinity(None).unwrap();
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| all.is_set(core)).collect();
        let [load, .., server] = allowed[..] else { panic!("these rows need two cores") };
        let [load, server] = [load, server].map(|core| {
            let mut set = CpuSet::new();
            set.set(core);
            set
        });
        sched_setaffinity(None, &load).unwrap();
        Self { load, server, all }
    }

    /// Starts a server. All of its threads share one core, unless it has several loops.
    pub fn start(&self, mut command: Command, loops: usize) -> Server {
        sched_setaffinity(None, if loops == 1 { &self.server } else { &self.all }).unwrap();
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        sched_setaffinity(None, &self.load).unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap());
        let address = parse_last_word(&mut output);
        Server { process, output: output.into(), address }
    }

    /// Lets the watch's threads run on any core, as they do in a process that is not pinned.
    pub fn unpin_watch_threads(&self, server: &Server) {
        for thread in server.watch_threads() {
            // The thread may have ended meanwhile.
            let _ = sched_setaffinity(Pid::from_raw(thread), &self.all);
        }
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.all).unwrap();
    }
}

/// A server process. It prints its address, answers each line of input with the size of its heap,
/// and exits when its input ends.
pub struct Server {
    pub process: Child,
    output: RefCell<BufReader<ChildStdout>>,
    pub address: SocketAddr,
}

impl Server {
    pub fn heap(&self) -> f64 {
        self.process.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        parse_last_word(&mut self.output.borrow_mut())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn parse_last_word<T: std::str::FromStr>(output: &mut BufReader<ChildStdout>) -> T {
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    let parsed = line.split_whitespace().last().and_then(|word| word.parse().ok());
    parsed.unwrap_or_else(|| panic!("a server said {line:?}"))
}

/// Returns the command that starts a server. `runner` goes before it on `env`'s command line:
/// variables to set, or a program to run it under.
pub fn command(name: &str, work: &Work, runner: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(runner);
    if name == "Netty" {
        let jars = NETTY_JARS.map(|jar| format!("/usr/share/java/netty-{jar}.jar"));
        assert!(std::fs::exists(&jars[0]).unwrap(), "Netty needs libnetty-java and a JDK");
        command.args(["java", "-cp", &jars.join(":"), "-Dio.netty.leakDetection.level=disabled"]);
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/netty/Echo.java"));
    } else {
        command.arg(std::env::current_exe().unwrap());
    }
    let Work { protocol, handlers, length, loops, .. } = work;
    command.env(SERVER_VARIABLE, format!("{name},{protocol},{handlers},{length},{loops}"));
    command
}

/// If this process was started as a server, serves and never returns.
pub fn serve_if_requested() {
    let Ok(request) = std::env::var(SERVER_VARIABLE) else { return };
    let [name, protocol, handlers, length, loops] = request.split(',').collect::<Vec<_>>()[..]
    else {
        panic!("{SERVER_VARIABLE} is {request:?}");
    };
    let &(protocol, _, serve) = SERVERS.iter().find(|it| (it.0, it.1) == (protocol, name)).unwrap();
    let [handlers, length, loops] = [handlers, length, loops].map(|it| it.parse().unwrap());
    scatter_heap();
    let ports = open_ports();
    println!("{}", ports.tcp.local_addr().unwrap());
    std::thread::spawn(|| {
        for _ in std::io::stdin().lines() {
            // SAFETY: the call has no preconditions.
            let usage = unsafe { libc::mallinfo2() };
            println!("{}", usage.uordblks + usage.hblkhd);
        }
        std::process::exit(0);
    });
    serve(ports, Work { handlers, length, loops, ..Work::of(protocol) });
    unreachable!("a server ends only with its input");
}

/// Leaves holes of random sizes in the heap. Otherwise every start of one server puts its buffers at
/// the same offsets, and the luck of that layout passes for a cost or a gain.
fn scatter_heap() {
    let mut blocks = Vec::from_iter((0..512).map(|_| vec![1u8; fastrand::usize(1..2048)]));
    blocks.retain(|_| fastrand::bool());
    std::hint::black_box(blocks.leak());
}

fn open_ports() -> Ports {
    loop {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()) else { continue };
        let options = socket2::SockRef::from(&tcp);
        options.listen(4096).and(options.set_tcp_nodelay(true)).unwrap();
        tcp.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        return Ports { tcp, udp };
    }
}
