//! Compares the stalls with the right answers, and prints the result.

use std::collections::{BTreeMap, BTreeSet};

use loopwatch::record::Stall;

use crate::answers::Mistake;
use crate::run::Outcome;
use crate::service::source;

/// The share of all stalls that must have the right cause and site.
const RIGHT_TARGET: f64 = 0.98;
/// The share of each mistake's time that must be under one id.
const ONE_ID_TARGET: f64 = 0.95;
/// The share of each mistake's time that must have the right call and advice. A missing row of the
/// table gives none, and a short stall whose few samples fall beside the call costs little.
const ADVICE_TARGET: f64 = 0.75;

/// Whether the profile's debug information was overridden, as for a run with line tables alone.
const HAS_SHORT_NAMES: bool = option_env!("CARGO_PROFILE_RELEASE_DEBUG").is_some();

/// Returns whether every target was met.
pub fn print(outcomes: &[Outcome]) -> bool {
    println!(
        "| Mistake | Stalls | Right cause and site | Time under one id | Time with the right call and advice |"
    );
    println!("|---|---|---|---|---|");
    let (mut failures, mut owners) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
    let (mut all_right, mut all_due, mut all_advised, mut by_machine) = (0, 0, 0, 0);
    for Outcome { mistake, requests } in outcomes {
        let (stalls, others): (Vec<&Stall>, Vec<_>) =
            requests.iter().flatten().map(|it| &**it).partition(|it| !is_machines(it));
        // A request that made no stall at all counts as a wrong one.
        let due = stalls.len() + requests.iter().filter(|it| it.is_empty()).count();
        let right = stalls.iter().filter(|it| has_cause_and_site(it, mistake)).count();
        let advised: Vec<_> = stalls.iter().filter(|it| has_call_and_advice(it, mistake)).collect();
        let mut by_id = BTreeMap::new();
        for (stall, site) in stalls.iter().filter_map(|it| Some((it, it.site.as_ref()?))) {
            *by_id.entry(&site.id).or_insert(0.0) += stall.duration_seconds;
            owners.entry(&site.id).or_default().insert(mistake.name);
        }
        let seconds = stalls.iter().map(|it| it.duration_seconds).sum::<f64>().max(1e-9);
        let one_id = by_id.into_values().fold(0.0, f64::max) / seconds;
        let advice = advised.iter().fold(0.0, |sum, it| sum + it.duration_seconds) / seconds;
        let name = mistake.name;
        println!("| {name} | {due} | {right} | {:.0}% | {:.0}% |", one_id * 100.0, advice * 100.0);
        if one_id < ONE_ID_TARGET {
            failures.push(format!("{name}: too little of its time is under one id"));
        }
        if advice < ADVICE_TARGET {
            failures.push(format!("{name}: the call or the advice is wrong"));
        }
        print_misses(&stalls, mistake);
        (all_right, all_due) = (all_right + right, all_due + due);
        (all_advised, by_machine) = (all_advised + advised.len(), by_machine + others.len());
    }
    let share = all_right as f64 / all_due.max(1) as f64;
    println!(
        "\nOf {all_due} stalls, {all_right} ({:.1}%) have the right cause and site, and {all_advised} the right call and advice. The machine caused {by_machine} more.\n",
        share * 100.0
    );
    if share < RIGHT_TARGET {
        failures.push("too few stalls have the right cause and site".to_owned());
    }
    let shared = owners.iter().filter(|(_, names)| names.len() > 1);
    failures.extend(shared.map(|(id, names)| format!("{names:?} share the id {id}")));
    failures.iter().for_each(|failure| println!("**Missed:** {failure}\n"));
    failures.is_empty()
}

fn is_machines(stall: &Stall) -> bool {
    use loopwatch::record::Cause::{Paused, Starved};
    matches!(stall.cause, Starved | Paused)
}

/// The site is judged by the source at its line, since line tables do not name every function.
fn has_cause_and_site(stall: &Stall, mistake: &Mistake) -> bool {
    let is_right = || {
        let site = stall.site.as_ref()?;
        let lines: Vec<_> =
            source(site.file.as_ref()?)?.lines().take(site.line? as usize).collect();
        let (_, function) = lines.iter().rev().find_map(|line| line.split_once("fn "))?;
        Some(
            function.split('(').next()? == mistake.function && lines.last()?.contains(mistake.line),
        )
    };
    stall.cause == mistake.cause && is_right() == Some(true)
}

fn has_call_and_advice(stall: &Stall, mistake: &Mistake) -> bool {
    fn crate_of(path: &str) -> Option<&str> {
        path.split("::").next()
    }
    let is_call = match stall.call.as_deref() {
        None => mistake.calls.is_empty(),
        // Line tables give no type's name, so only the crate is compared.
        Some(call) if HAS_SHORT_NAMES => {
            mistake.calls.iter().any(|it| crate_of(it) == crate_of(call))
        }
        Some(call) => mistake.calls.contains(&call),
    };
    is_call && stall.fix.contains(mistake.advice)
}

fn print_misses(stalls: &[&Stall], mistake: &Mistake) {
    let is_miss =
        |it: &&&Stall| !has_cause_and_site(it, mistake) || !has_call_and_advice(it, mistake);
    for stall in
        stalls.iter().filter(is_miss).filter(|_| std::env::var_os("BENCH_MISSES").is_some())
    {
        eprintln!("{}: {stall}\n     call: {:?}, {:.3?}", mistake.name, stall.call, stall.time);
        for stack in stall.stacks.iter().take(4) {
            let called = stack.frames.iter().take_while(|frame| !frame.own).count();
            let frames = stack.frames.iter().take(called + 1).rev().take(8);
            let names: Vec<_> = frames.map(|frame| frame.name()).collect();
            eprintln!("     {:.3} s, {}: {}", stack.seconds, stack.cause, names.join(" > "));
        }
    }
}
