//! The command on a system that has no watch. `scripts/test-shell` runs this on Linux.

#![cfg(any(loopwatch_shell, not(target_os = "linux")))]

#[test]
fn the_demo_says_that_it_needs_linux_whatever_its_options() {
    for options in [&[][..], &["--listen", "127.0.0.1:0", "--for", "4s"]] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_loopwatch"));
        let output = command.arg("demo").args(options).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(output.stderr.starts_with(b"loopwatch: the demo needs Linux"), "{output:?}");
    }
}
