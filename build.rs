//! Refuses other systems in one line. `compile_error!` would be lost among the errors that follow it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let [os, arch, target] = ["CARGO_CFG_TARGET_OS", "CARGO_CFG_TARGET_ARCH", "TARGET"]
        .map(|name| std::env::var(name).expect("cargo sets it"));
    if !matches!((&*os, &*arch), ("linux", "x86_64" | "aarch64")) {
        println!(
            "cargo::error=loopwatch runs on Linux on x86-64 only, and not on {target}: \
             it is built on epoll, /proc and that CPU's stack frames"
        );
    }
}
