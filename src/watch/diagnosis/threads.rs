//! Groups the threads of a dump that are doing the same thing.

use std::collections::HashMap;

use crate::record::{ThreadGroup, ThreadState};
use crate::watch::sampler::dump::DumpedThread;
use crate::watch::symbols::Symbolizer;

/// Busy threads in the application's own code come first.
pub fn group_threads<'a>(
    threads: impl Iterator<Item = &'a DumpedThread> + Clone,
    symbolizer: &mut Symbolizer,
) -> Vec<ThreadGroup> {
    symbolizer.prepare(threads.clone().filter_map(|thread| thread.stack.as_ref().ok()));
    let mut groups = HashMap::<_, ThreadGroup>::new();
    for dumped in threads {
        let group =
            groups.entry((dumped.state, &dumped.syscall, &dumped.stack)).or_insert_with(|| {
                ThreadGroup {
                    threads: Vec::new(),
                    state: dumped.state,
                    syscall: dumped.syscall.clone(),
                    frames: dumped
                        .stack
                        .as_ref()
                        .map(|stack| symbolizer.frames(stack).0)
                        .unwrap_or_default(),
                    truncated: dumped.stack.as_ref().is_ok_and(|stack| stack.truncated),
                    note: dumped.stack.as_ref().err().cloned(),
                }
            });
        group.threads.push(dumped.thread.clone());
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| {
        let is_own = group.frames.iter().any(|frame| frame.own);
        (group.state == ThreadState::Idle, !is_own, group.threads.len(), group.threads[0].tid)
    });
    groups
}
