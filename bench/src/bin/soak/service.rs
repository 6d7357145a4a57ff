//! The service under test. Each reply repeats its request's path, or says what went wrong.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../../../tests/diagnosis/faults.rs"]
pub mod faults;

use std::time::{Duration, Instant};

use loopwatch::net::TcpListener;
use loopwatch::time::sleep;

/// Prints its address and its endpoint's, and serves until standard input ends.
pub fn run() {
    let builder = loopwatch::Runtime::builder().loops(4).listen("127.0.0.1:0");
    let runtime = builder.threshold(Duration::from_millis(1)).on_stall_end(|_| ()).build().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{} {}", listener.local_addr().unwrap(), runtime.watch().endpoint().unwrap());
    runtime.block_on(async {
        loopwatch::spawn(loopwatch::http::serve(listener, |request| async move {
            let path = request.uri().path();
            hyper::Response::new(act(path).await.map_or_else(String::from, |()| path.to_owned()))
        }));
        let (ended, has_ended) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || ended.send(std::io::read_to_string(std::io::stdin()).is_ok()));
        has_ended.await.unwrap();
    });
}

async fn act(path: &str) -> Result<(), &'static str> {
    let action = path.split('/').nth(1).unwrap_or_default();
    loopwatch::set_handler_name(action);
    match action {
        "echo" => {}
        "nap" => std::thread::sleep(Duration::from_millis(150)),
        "pool" => loopwatch::spawn_blocking(|| ()).await.map_err(|_| "the job failed")?,
        "dlopen" => {
            // SAFETY: the library is libc's own, and nothing of it is kept.
            let closed =
                unsafe { libc::dlclose(libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW)) };
            (closed == 0).then_some(()).ok_or("dlclose failed")?;
        }
        "overload" => {
            let spin = || async {
                let start = Instant::now();
                while start.elapsed() < Duration::from_micros(100) {}
            };
            for task in (0..30).map(|_| loopwatch::spawn(spin())).collect::<Vec<_>>() {
                task.await.map_err(|_| "a task failed")?;
            }
        }
        "exhaust" => {
            let _all: Vec<_> =
                std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            sleep(Duration::from_millis(300)).await;
        }
        name => {
            let fault =
                faults::ALL.iter().find(|fault| fault.name == name).ok_or("no such fault")?;
            if (fault.plant)(Duration::from_millis(2)).interrupted {
                return Err("EINTR");
            }
        }
    }
    Ok(())
}
