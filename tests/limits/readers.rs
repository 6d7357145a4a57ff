//! Many readers of a report that is far larger than what the endpoint may hold.

use std::hint::black_box;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use loopwatch::Watch;
use loopwatch::record::Report;

use crate::support::*;

/// Parks at this depth. Threads at different depths are not grouped, and so make a long record.
#[inline(never)]
fn park_below(depth: usize, parked: &mpsc::Sender<()>) {
    if depth == 0 {
        parked.send(()).unwrap();
        loop {
            std::thread::park();
        }
    }
    park_below(black_box(depth - 1), parked);
    black_box(());
}

fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
}

/// Makes lock waits until their records hold this many frames of other threads.
fn lock_storm(watch: &Watch, frames: usize) {
    let (parked, has_parked) = mpsc::channel();
    for depth in 100..116 {
        let parked = parked.clone();
        std::thread::spawn(move || park_below(depth, &parked));
        has_parked.recv().unwrap();
    }
    let wait = || {
        let thread = watch.register_thread().unwrap();
        thread.begin("waiter");
        std::thread::park_timeout(ms(700));
        thread.idle();
    };
    wait_until("the records are large", || {
        std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(wait))));
        let stalls = watch.report().stalls;
        let groups = stalls.iter().flat_map(|stall| &stall.other_threads);
        groups.map(|group| group.frames.len()).sum::<usize>() > frames
    });
}

#[test]
fn eight_slow_readers_after_a_lock_storm_all_get_whole_answers_within_32_mib() {
    in_own_process(|| {
        let watch = Watch::builder().log(false).listen("127.0.0.1:0").build().unwrap();
        lock_storm(&watch, 50_000);
        let (report, before) = (watch.report(), resident_bytes());
        let begin = |encoding| {
            let mut stream = TcpStream::connect(watch.endpoint().unwrap()).unwrap();
            let head = format!("Host: localhost\r\nAccept-Encoding: {encoding}\r\n");
            write!(stream, "GET /api/stalls HTTP/1.1\r\n{head}\r\n").unwrap();
            let mut stream = BufReader::new(stream);
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
            stream.take(length.unwrap().parse().unwrap())
        };
        let (readers, compressed) = (["identity"; 8].map(begin), begin("gzip"));
        let growth = resident_bytes().saturating_sub(before);
        assert!(growth < 32 << 20, "{growth} bytes");
        let whole = serde_json::to_string(&report).unwrap();
        assert!(whole.len() > 8 << 20, "only {} bytes", whole.len());
        println!("answers of {} bytes took {growth} in all", whole.len());
        for reader in readers {
            assert!(std::io::read_to_string(reader).unwrap() == whole);
        }
        let unpacked = std::io::read_to_string(flate2::read::GzDecoder::new(compressed)).unwrap();
        assert!(unpacked == whole && Report::parse(whole.as_bytes()).is_ok());
    });
}
