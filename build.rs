//! Chooses the shell of the API, in `src/shell/`, for a system that loopwatch cannot watch.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let [os, arch, width] = ["OS", "ARCH", "POINTER_WIDTH"]
        .map(|name| std::env::var(format!("CARGO_CFG_TARGET_{name}")).expect("cargo sets it"));
    if !matches!((&*os, &*arch, &*width), ("linux", "x86_64" | "aarch64", "64")) {
        println!("cargo::rustc-cfg=loopwatch_shell");
    }
}
