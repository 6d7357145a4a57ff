//! Connections, accept queues, and each loop's ready tasks and timers.

use crate::metrics::{Families, loop_label};
use crate::net::queues::accept_queues;
use crate::runtime::stats::{self, LoopStats};
use crate::sys::socket::AcceptQueue;

/// This many listeners get a label of their own. The rest add up under `other`.
const MAX_LISTENERS: usize = 256;

pub fn collect(families: &mut Families) {
    collect_traffic(families);
    collect_queues(families);
    collect_loops(families);
}

fn collect_traffic(families: &mut Families) {
    let traffic = stats::traffic();
    let only = |value: u64| [(Vec::new(), value as f64)];
    families.gauge(
        "loopwatch_connections_open",
        "TCP and Unix connections that are open, both accepted and outgoing.",
        only(traffic.open),
    );
    for (name, help, value) in [
        ("loopwatch_connections_accepted_total", "Connections accepted.", traffic.accepted),
        (
            "loopwatch_connections_closed_total",
            "Connections closed, both accepted and outgoing.",
            traffic.closed,
        ),
        ("loopwatch_received_bytes_total", "Bytes read from sockets.", traffic.received_bytes),
        ("loopwatch_sent_bytes_total", "Bytes written to sockets.", traffic.sent_bytes),
        (
            "loopwatch_accept_errors_total",
            "Tries to accept that failed, most often for want of descriptors.",
            traffic.accept_errors,
        ),
    ] {
        families.counter(name, help, only(value));
    }
}

fn collect_queues(families: &mut Families) {
    let mut all = accept_queues().into_iter().map(|(address, queue)| (address.to_string(), queue));
    let mut queues: Vec<_> = all.by_ref().take(MAX_LISTENERS).collect();
    let rest = all.map(|(_, queue)| queue).reduce(AcceptQueue::plus);
    queues.extend(rest.map(|rest| ("other".to_owned(), rest)));
    let each = |value: fn(&AcceptQueue) -> u64| {
        queues.iter().map(move |(name, it)| (vec![("listener", name.clone())], value(it) as f64))
    };
    families.gauge(
        "loopwatch_accept_queue_depth",
        "Connections that the kernel has completed and no loop has accepted yet.",
        each(|queue| queue.depth),
    );
    families.gauge(
        "loopwatch_accept_queue_limit",
        "The backlog: past this depth the kernel drops new connections.",
        each(|queue| queue.limit),
    );
}

fn collect_loops(families: &mut Families) {
    let labels = families.loops.clone();
    let labelled = labels.iter().flatten().max().map_or(0, |last| last + 1);
    let all = stats::by_loop_number();
    let each = |value: fn(&LoopStats) -> f64| -> Vec<_> {
        let total = |label: Option<usize>| match label {
            Some(number) => all.get(number).map_or(0.0, |stats| value(stats)),
            None => all.iter().skip(labelled).map(|stats| value(stats)).sum(),
        };
        labels.iter().map(|&label| (loop_label(label), total(label))).collect()
    };
    families.gauge(
        "loopwatch_ready_tasks",
        "Tasks that were ready to run when the loop last looked for work.",
        each(|stats| stats.ready_tasks.get() as f64),
    );
    families.counter(
        "loopwatch_timers_fired_total",
        "Timers that fired.",
        each(|stats| stats.timers_fired.get() as f64),
    );
    families.counter(
        "loopwatch_timer_lateness_seconds_total",
        "The sum of how long after its deadline each timer fired.",
        each(|stats| stats.timer_lateness_nanos.get() as f64 / 1e9),
    );
}
