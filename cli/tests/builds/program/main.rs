//! The program that the tests build in several ways. It plants every fault, and prints the line of
//! each along with the watch's report. Given a path, it first replaces its own file with that one.

#[allow(dead_code)]
mod faults;
mod shapes;

use std::time::Duration;

fn main() {
    let runtime = loopwatch::Runtime::builder().loops(1).build().unwrap();
    if let Some(replacement) = std::env::args_os().nth(1) {
        std::fs::rename(replacement, std::env::current_exe().unwrap()).unwrap();
    }
    let planted: Vec<_> = runtime.block_on(async {
        let mut planted = Vec::new();
        for fault in faults::ALL {
            let task = loopwatch::spawn_named(fault.name, async {
                (fault.plant)(Duration::from_millis(150))
            });
            planted.push((fault.name, fault.cause, task.await.unwrap().line));
        }
        planted
    });
    // These two closures have the same path. They can run in either order, so that a test can show
    // that their ids do not depend on which stalled first.
    let mut twins: [(_, fn()); 2] = [
        ("first twin", || {
            (std::thread::sleep(Duration::from_millis(150)), drop(std::hint::black_box([1]))).0
        }),
        ("second twin", || {
            (std::thread::sleep(Duration::from_millis(151)), drop(std::hint::black_box([2]))).0
        }),
    ];
    twins.rotate_left(std::env::var_os("SWAP_TWINS").is_some().into());
    for (name, twin) in twins {
        runtime.block_on(loopwatch::named(name, async { std::hint::black_box(twin)() }));
    }
    runtime.block_on(shapes::plant_all());
    println!("{}", serde_json::to_string(&(planted, runtime.watch().report())).unwrap());
}
