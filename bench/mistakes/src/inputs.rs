//! What the handlers are given, and the threads and servers that keep them waiting.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, thread};

use crate::service::Product;

pub fn ms(count: usize) -> Duration {
    Duration::from_millis(count as u64)
}

pub fn words(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| (0..12).map(|_| random.lowercase()).collect()).collect()
}

pub fn products(count: usize) -> Vec<Product> {
    let product = |(name, id)| Product { id, name, cents: 100 + id % 9_000, grams: 1 + id % 700 };
    words(count).into_iter().zip(0..).map(product).collect()
}

/// About this many bytes of text that compresses as prose does.
pub fn prose(bytes: usize) -> String {
    let (words, mut random) = (words(300), fastrand::Rng::with_seed(1));
    let mut text = String::new();
    while text.len() < bytes {
        text += &words[random.usize(..words.len())][..random.usize(2..12)];
        text.push(' ');
    }
    text
}

/// A header, and this many rows that each describe a product.
pub fn rows(header: &str, row: &str, count: usize) -> String {
    header.to_owned() + &row.repeat(count)
}

pub fn bytes(text: String) -> Arc<[u8]> {
    text.into_bytes().into()
}

/// A tree of about 300 small files, three directories deep.
pub struct Home(tempfile::TempDir);

impl Home {
    pub fn new() -> std::io::Result<Self> {
        let home = tempfile::tempdir()?;
        for number in 0..300 {
            let directory =
                home.path().join(format!("{}/{}/{}", number % 2, number % 3, number % 5));
            fs::create_dir_all(&directory)?;
            fs::write(directory.join(format!("{number}.txt")), "a note")?;
        }
        fs::write(home.path().join("attachment"), prose(20_000))?;
        Ok(Self(home))
    }

    pub fn copies_of(&self, path: &str, count: usize) -> Vec<PathBuf> {
        vec![self.0.path().join(path); count]
    }
}

pub fn after(delay: Duration, action: impl FnOnce() + Send + 'static) {
    thread::spawn(move || {
        thread::sleep(delay);
        action();
    });
}

/// Has another thread hold `lock` for `length` from now. `hold` calls its second argument with the
/// lock taken.
pub fn held<T: Send + Sync + 'static>(
    lock: T,
    length: Duration,
    hold: fn(&T, &dyn Fn()),
) -> Arc<T> {
    let (lock, (taken, is_taken)) = (Arc::new(lock), mpsc::channel());
    let theirs = lock.clone();
    thread::spawn(move || {
        hold(&theirs, &|| {
            taken.send(()).unwrap();
            thread::sleep(length);
        })
    });
    is_taken.recv().unwrap();
    lock
}

/// A server on loopback that answers one request, after `delay`.
pub fn slow_server(delay: Duration) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        thread::sleep(delay);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 3\r\n\r\n1.1").unwrap();
    });
    address
}

/// A subscriber that writes to a pipe, which nobody reads until `delay` has passed.
pub fn slow_log(delay: Duration) -> tracing::Dispatch {
    let (mut reader, writer) = std::io::pipe().unwrap();
    after(delay, move || drop(std::io::copy(&mut reader, &mut std::io::sink())));
    tracing_subscriber::fmt().with_writer(std::sync::Mutex::new(writer)).finish().into()
}
