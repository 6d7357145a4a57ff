//! A binary may be overwritten while its symbols are read.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use loopwatch::record::Cause;

use crate::process::alone;
use crate::service::*;
use crate::shared::{ms, wait_for};

#[test]
fn symbolizing_from_a_file_that_is_truncated_meanwhile_is_an_error() {
    alone(|| {
        let service = Service::tokio();
        service.diagnose(Cause::Sleep, || line_of!(std::thread::sleep(ms(150))));
        let copy = tempfile::NamedTempFile::new().unwrap();
        let path = copy.path().to_str().unwrap();
        let is_mapped = || std::fs::read_to_string("/proc/self/maps").unwrap().contains(path);
        let error = wait_for("the truncation comes in time", || {
            std::io::copy(
                &mut std::fs::File::open("/proc/self/exe").unwrap(),
                &mut copy.reopen().unwrap(),
            )
            .unwrap();
            // A smaller file would be copied, and never mapped.
            copy.as_file().set_len(copy.as_file().metadata().unwrap().len() + (32 << 20)).unwrap();
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) && !is_mapped() {
                        std::hint::spin_loop();
                    }
                    copy.as_file().set_len(4096).unwrap();
                });
                let result = service.watch().report().symbolize(copy.path());
                is_done.store(true, SeqCst);
                result.err().filter(|error| error.to_string().contains("truncated"))
            })
        });
        assert!(error.to_string().starts_with(path), "{error}");
    });
}
