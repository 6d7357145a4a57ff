//! Waiting for other threads.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dashmap::DashMap;
use rayon::prelude::*;
use tokio::sync::oneshot;

use super::Result;

pub async fn reserve(stock: Arc<Mutex<u64>>) -> Result<u64> {
    let mut left = stock.lock().map_err(|it| it.to_string())?;
    *left = left.saturating_sub(1);
    Ok(*left)
}

pub async fn feature_flags(flags: Arc<parking_lot::RwLock<u64>>) -> Result<bool> {
    let flags = flags.read();
    Ok(*flags & 1 == 1)
}

pub async fn session(sessions: Arc<DashMap<u64, u64>>, id: u64) -> Result<u64> {
    let user = sessions.get(&id).ok_or("there is no such session")?;
    Ok(*user)
}

pub async fn next_invoice_number(numbers: crossbeam_channel::Receiver<u64>) -> Result<String> {
    let number = numbers.recv()?;
    Ok(format!("INV-{number}"))
}

pub async fn authorise(token: oneshot::Receiver<u64>) -> Result<bool> {
    Ok(current_token(token)? != 0)
}

fn current_token(token: oneshot::Receiver<u64>) -> Result<u64> {
    let token = futures_executor::block_on(token)?;
    Ok(token)
}

pub async fn compare_carriers(latencies: Vec<Duration>) -> Result<u64> {
    let total: u64 = latencies.par_iter().map(|&latency| ask_carrier(latency)).sum();
    Ok(total / latencies.len() as u64)
}

pub async fn print_label(latency: Duration) -> Result<u64> {
    let printer = std::thread::spawn(move || ask_carrier(latency));
    let label = printer.join().map_err(|_| "the printer failed")?;
    Ok(label)
}

fn ask_carrier(latency: Duration) -> u64 {
    std::thread::sleep(latency);
    499
}
