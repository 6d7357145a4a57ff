//! Pipelines beside tokio's `Framed` and Netty. Each server is a process with one loop, and the
//! client checks every reply.

pub mod servers;

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::harness::{print_row, table_head};

const CONNECTIONS: usize = 16;
const ROUNDS: usize = 7;
/// The kernel tells user time from system time by sampling at its tick, so a round must be long.
const ROUND: Duration = Duration::from_millis(1000);
const NETTY_JARS: [&str; 7] = [
    "common",
    "buffer",
    "resolver",
    "codec",
    "transport",
    "transport-native-unix-common",
    "transport-native-epoll",
];

/// What the servers do: the framing, and how many handlers each frame visits after it.
#[derive(Clone, Copy)]
struct Work {
    framing: &'static str,
    handlers: usize,
}

const LINE_ECHO: Work = Work { framing: "lines", handlers: 1 };

pub fn run() {
    table_head();
    echo("32-byte lines, 64 deep", LINE_ECHO, &line(32), 64);
    idle_memory();
}

pub fn run_wide() {
    table_head();
    echo("32-byte lines, 1 deep", LINE_ECHO, &line(32), 1);
    for handlers in [5, 20] {
        let title = format!("32-byte lines, 64 deep, {handlers} handlers");
        echo(&title, Work { handlers, ..LINE_ECHO }, &line(32), 64);
    }
    echo("1 KiB lines, 16 deep", LINE_ECHO, &line(1024), 16);
    for (size, length, depth) in
        [("32-byte", 32, 64), ("16 KiB", 16 << 10, 2), ("1 MiB", 1 << 20, 1)]
    {
        let mut frame = line(length);
        frame[..4].copy_from_slice(&(length as u32 - 4).to_be_bytes());
        let title = format!("{size} length-field frames, {depth} deep");
        echo(&title, Work { framing: "frames", handlers: 1 }, &frame, depth);
    }
}

fn line(length: usize) -> Vec<u8> {
    (1..length).map(|_| fastrand::alphanumeric() as u8).chain([b'\n']).collect()
}

fn is_wanted(title: &str) -> bool {
    std::env::var("BENCH_ONLY").map_or(true, |only| title.contains(&only))
}

fn contestants(work: Work) -> Vec<&'static str> {
    let mut names = vec!["loopwatch", "tokio Framed"];
    if work.framing == "lines" {
        names.push("tokio Framed with a memchr codec");
    }
    if netty_jars().iter().all(|jar| std::path::Path::new(jar).exists()) {
        names.push("Netty");
    } else {
        eprintln!("Netty is left out: it needs libnetty-java and a JDK");
    }
    names
}

fn netty_jars() -> [String; NETTY_JARS.len()] {
    NETTY_JARS.map(|jar| format!("/usr/share/java/netty-{jar}.jar"))
}

fn echo(title: &str, work: Work, message: &[u8], depth: usize) {
    if !is_wanted(title) {
        return;
    }
    let batch = message.repeat(depth);
    let servers: Vec<_> = contestants(work).into_iter().map(|it| Server::start(it, work)).collect();
    // Netty's compiler needs the time.
    for server in &servers {
        server.load(&batch, if server.name == "Netty" { 3 * ROUND } else { ROUND / 10 });
    }
    let mut figures = vec![[Vec::new(), Vec::new()]; servers.len()];
    for round in 0..ROUNDS {
        for index in (0..servers.len()).map(|turn| (turn + round) % servers.len()) {
            let [user, system] = servers[index].load(&batch, ROUND).map(|it| it / depth as f64);
            figures[index][0].push(user);
            figures[index][1].push(user + system);
        }
    }
    for (kind, name) in ["user CPU each", "all CPU each"].into_iter().enumerate() {
        let row = servers.iter().zip(&figures).map(|(server, it)| (server.name, it[kind].clone()));
        print_row(&format!("{title}, {name}"), "ns", row.collect());
    }
}

fn idle_memory() {
    const TITLE: &str = "heap for each of 10,000 idle connections";
    const IDLE: usize = 10_000;
    if !is_wanted(TITLE) {
        return;
    }
    allow_all_descriptors();
    let measure = |name| {
        let (server, message) = (Server::start(name, LINE_ECHO), line(32));
        exchange(&mut [server.connect()], &message);
        let (before, mut clients) = (server.heap(), Vec::new());
        while clients.len() < IDLE {
            let mut more: Vec<_> = (0..100).map(|_| server.connect()).collect();
            exchange(&mut more, &message);
            clients.extend(more);
        }
        (name, vec![(server.heap() - before) / IDLE as f64])
    };
    print_row(TITLE, "bytes", contestants(LINE_ECHO).into_iter().map(measure).collect());
}

fn allow_all_descriptors() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls take a pointer to one `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
}

fn exchange(clients: &mut [TcpStream], batch: &[u8]) {
    let mut reply = vec![0; batch.len()];
    clients.iter_mut().for_each(|client| client.write_all(batch).unwrap());
    for client in clients {
        client.read_exact(&mut reply).unwrap();
        assert!(reply == batch, "a wrong reply");
    }
}

/// It prints its port, answers each line of input with the size of its heap, and ends with its input.
struct Server {
    name: &'static str,
    process: Child,
    output: RefCell<BufReader<ChildStdout>>,
    port: u16,
}

impl Server {
    fn start(name: &'static str, work: Work) -> Self {
        let mut command;
        if name == "Netty" {
            command = Command::new("java");
            command.args([
                "-cp",
                &netty_jars().join(":"),
                "-Dio.netty.leakDetection.level=disabled",
            ]);
            command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/netty/Echo.java"));
        } else {
            command = Command::new(std::env::current_exe().unwrap());
        }
        command.env(servers::ASKED, format!("{name},{},{}", work.framing, work.handlers));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = RefCell::new(BufReader::new(process.stdout.take().unwrap()));
        let mut server = Self { name, process, output, port: 0 };
        server.port = server.read_number() as u16;
        server
    }

    fn read_number(&self) -> f64 {
        let mut line = String::new();
        self.output.borrow_mut().read_line(&mut line).unwrap();
        line.trim().parse().unwrap_or_else(|_| panic!("{} said {line:?}", self.name))
    }

    fn heap(&self) -> f64 {
        self.process.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        self.read_number()
    }

    fn connect(&self) -> TcpStream {
        let client = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        client.set_nodelay(true).unwrap();
        client.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        client
    }

    /// User and system nanoseconds so far, over all of the process's threads.
    fn cpu(&self) -> [f64; 2] {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let fields: Vec<_> = stat.rsplit_once(") ").unwrap().1.split(' ').collect();
        [11, 12].map(|field| fields[field].parse::<f64>().unwrap() * 1e7)
    }

    /// The server's user and system nanoseconds for each batch.
    fn load(&self, batch: &[u8], time: Duration) -> [f64; 2] {
        let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| self.connect()).collect();
        exchange(&mut clients, batch);
        let (before, start, mut batches) = (self.cpu(), Instant::now(), 0);
        while start.elapsed() < time {
            exchange(&mut clients, batch);
            batches += CONNECTIONS;
        }
        let after = self.cpu();
        [0, 1].map(|kind| (after[kind] - before[kind]) / batches as f64)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}
