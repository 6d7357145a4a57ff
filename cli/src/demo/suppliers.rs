//! The slow things that the shop depends on. Their threads end with the process.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// Returns the stock count, and starts a thread that keeps it locked during each slow recount.
pub fn warehouse() -> io::Result<Arc<Mutex<u64>>> {
    let stock = Arc::new(Mutex::new(0));
    let counted = stock.clone();
    thread::Builder::new().name("warehouse".into()).spawn(move || {
        while let Ok(mut stock) = counted.lock() {
            thread::sleep(Duration::from_millis(230));
            *stock = 500;
            drop(stock);
            thread::sleep(Duration::from_millis(10));
        }
    })?;
    Ok(stock)
}

/// Starts a server on loopback that is slow to give a shipping quote, and returns its address.
pub fn carrier() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::Builder::new().name("carrier".into()).spawn(move || {
        for (mut client, delay) in listener.incoming().flatten().zip([70, 45, 110].iter().cycle()) {
            thread::sleep(Duration::from_millis(*delay));
            // The shop sees any error on its own end of the connection, and reports it there.
            let _ = client.read_exact(&mut [0]).and_then(|()| client.write_all(b"4.90"));
        }
    })?;
    Ok(address)
}
