//! The program that the tests build in several ways. It plants every fault, and prints the line of
//! each along with the watch's report. Given a path, it first replaces its own file with that one.

#[allow(dead_code)]
mod faults;
mod shapes;
mod tasks;

use std::time::Duration;

use loopwatch::Runtime;
use loopwatch::record::Cause;

fn main() {
    if std::env::var_os("ON_TOKIO").is_some() {
        return println!("[[], {}]", serde_json::to_string(&tasks::plant_all()).unwrap());
    }
    let runtime = Runtime::builder().loops(1).build().unwrap();
    if let Some(replacement) = std::env::args_os().nth(1) {
        std::fs::rename(replacement, std::env::current_exe().unwrap()).unwrap();
    }
    let is_quick = std::env::var_os("ONLY_SHAPES").is_some();
    let planted = if is_quick { Vec::new() } else { plant_faults(&runtime) };
    runtime.block_on(shapes::plant_all());
    if let Ok(library) = std::env::var("LIBRARY") {
        let path = std::ffi::CString::new(library).unwrap();
        // SAFETY: the test's library has a function of this name and type.
        let nap: extern "C" fn() = unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            std::mem::transmute(libc::dlsym(library, c"nap".as_ptr()))
        };
        runtime.block_on(loopwatch::named("library", async { nap() }));
    }
    println!("{}", serde_json::to_string(&(planted, runtime.watch().report())).unwrap());
    if std::env::var_os("SHOW_MEMORY").is_some() {
        eprint!("{}", std::fs::read_to_string("/proc/self/status").unwrap());
    }
}

fn plant_faults(runtime: &Runtime) -> Vec<(&'static str, Cause, u32)> {
    let planted = runtime.block_on(async {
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
    planted
}
