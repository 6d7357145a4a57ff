//! Blocks a tokio worker once, and prints what the watch's callback is told.

use std::sync::mpsc;
use std::time::Duration;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (sender, stalls) = mpsc::channel();
    let watch = loopwatch::Watch::builder()
        .on_stall_end(move |stall| _ = sender.send(stall.clone()))
        .build()?;
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let watch = loopwatch::tokio::Hooks::new(watch).install(builder.worker_threads(1));
    let runtime = builder.build()?;
    watch.attach(runtime.handle());
    runtime.block_on(runtime.spawn(loopwatch::named("nap", nap())))?;
    loop {
        // A busy machine may add stalls that are not the handler's.
        let stall = stalls.recv_timeout(Duration::from_secs(60))?;
        if let Some(site) = stall.site {
            println!("called back: {} at line {}", site.function, site.line.unwrap_or(0));
            return Ok(());
        }
    }
}

async fn nap() {
    std::thread::sleep(Duration::from_millis(300));
}
