//! Starts and stops the service's process, and checks what it logs.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use super::client::TIMEOUT;
use crate::service;

pub struct ServiceProcess {
    pub pid: Pid,
    pub shop: SocketAddr,
    pub endpoint: SocketAddr,
    process: Child,
    log_reader: JoinHandle<usize>,
}

impl ServiceProcess {
    pub fn start() -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .arg(service::ARGUMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap());
        let log_reader = thread::spawn(|| read_log(log));
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let [shop, endpoint] =
            [(); 2].map(|()| lines.next().expect("the service starts").unwrap().parse().unwrap());
        Self { pid: Pid::from_child(&process), shop, endpoint, process, log_reader }
    }

    /// Tells the service to end, and checks that it does so cleanly.
    pub fn finish(mut self) {
        drop(self.process.stdin.take());
        let asked = Instant::now();
        while self.process.try_wait().unwrap().is_none() {
            assert!(asked.elapsed() < TIMEOUT, "the service hung on its way out");
            thread::sleep(Duration::from_millis(10));
        }
        let status = self.process.wait().unwrap();
        assert!(status.success(), "the service ended with {status}");
        println!("The log had {} lines.", self.log_reader.join().unwrap());
    }
}

/// Counts the log's lines, and panics at one that is not part of a stall record. The watch survives
/// its own panics, so a message in the log is the only sign of one.
fn read_log(log: impl BufRead) -> usize {
    let mut lines = log.lines().map(Result::unwrap).filter(|line| !line.is_empty());
    let mut count = 0;
    while let Some(line) = lines.next() {
        if !line.starts_with("WARN ") && !line.starts_with("     ") {
            eprintln!("{line}");
            if line.contains("panicked") {
                eprintln!("{}", lines.next().unwrap_or_default());
            }
            panic!("the service wrote something that is no stall record");
        }
        count += 1;
    }
    count
}
