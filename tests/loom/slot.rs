use std::sync::Arc;

use loom::thread;

use crate::sys::slot::Slot;

#[test]
fn a_sample_is_read_whole_and_once() {
    loom::model(|| {
        let slot = Arc::new(Slot::new([0, 0]));
        assert!(slot.open_for(7));
        let shared = slot.clone();
        let handler = thread::spawn(move || shared.write(7, |value| *value = [1, 1]));
        let early = slot.read(|value| *value);
        handler.join().unwrap();
        assert_eq!(early.xor(slot.read(|value| *value)), Some([1, 1]));
    });
}

#[test]
fn a_late_signal_to_the_last_borrower_never_passes_for_the_next_ones() {
    loom::model(|| {
        let slot = Arc::new(Slot::new(0));
        assert!(slot.open_for(7));
        let handlers = [7, 8].map(|tid| {
            let shared = slot.clone();
            thread::spawn(move || shared.write(tid, |value| *value = tid))
        });
        if slot.open_for(8) {
            assert_ne!(slot.read(|value| *value), Some(7));
        }
        handlers.into_iter().for_each(|handler| handler.join().unwrap());
    });
}
