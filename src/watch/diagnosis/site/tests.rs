use super::*;

/// `frames` lists `function:line`, innermost first. Functions under `app::` are own code, and those
/// that end in `!` are async.
fn stack(seconds: f64, frames: &str) -> Stack {
    let frame = |text: &str| {
        let (name, line) = text.rsplit_once(':').unwrap();
        Arc::new(Frame {
            function: Some(name.trim_end_matches('!').into()),
            file: Some("a.rs".into()),
            line: line.parse().ok(),
            own: name.starts_with("app::"),
            function_id: crc32fast::hash(name.as_bytes()),
            line_id: crc32fast::hash(text.as_bytes()),
            kind: if name.ends_with('!') { FrameKind::Async } else { FrameKind::Plain },
            ..Frame::default()
        })
    };
    let frames: Vec<_> = frames.split_whitespace().map(frame).collect();
    Stack { seconds, cause: Cause::Cpu, handler_frames: frames.len(), frames, truncated: false }
}

fn cut(stack: Stack) -> Stack {
    Stack { truncated: true, ..stack }
}

fn waiting(cause: Cause, stack: Stack) -> Stack {
    Stack { cause, ..stack }
}

/// A stall with the cause of its first stack.
fn explained_after(history: &mut SiteHistory, stacks: &[Stack]) -> Stall {
    let mut stall = Stall { cause: stacks[0].cause, ..Stall::default() };
    stall.time.cpu = stacks.iter().map(|stack| stack.seconds).sum();
    explain(&mut stall, stacks, "it was missed", history);
    stall
}

fn explained(stacks: &[Stack]) -> Stall {
    explained_after(&mut SiteHistory::default(), stacks)
}

fn place(stall: &Stall) -> Option<String> {
    stall.site.as_ref().map(|site| format!("{}:{}", site.function, site.line.unwrap()))
}

#[track_caller]
fn assert_site(stacks: &[Stack], expected: &str) {
    assert_eq!(place(&explained(stacks)).as_deref(), Some(expected));
}

fn id(stacks: &[Stack]) -> String {
    explained(stacks).site.unwrap().id
}

#[test]
fn work_that_spreads_over_helpers_has_the_site_of_their_caller_and_lists_them() {
    let stall = explained(&[
        stack(0.04, "core::fmt:9 app::title:1 app::render:20 app::get!:30"),
        stack(0.03, "app::price:2 app::render:21 app::get!:30"),
        stack(0.02, "app::weight:3 app::render:21 app::get!:30"),
    ]);
    assert_eq!(place(&stall).unwrap(), "app::render:21");
    let lines = stall.lines.iter().map(|it| (it.line.unwrap(), it.seconds));
    assert_eq!(Vec::from_iter(lines), [(1, 0.04), (2, 0.03), (3, 0.02)]);
}

#[test]
fn one_line_that_holds_nearly_all_is_the_site_however_it_is_reached() {
    let reached = ["app::hash:1 app::get!:30", "app::hash:1 app::get!:31"];
    assert_site(
        &[stack(0.5, reached[0]), stack(0.4, reached[1]), stack(0.1, "app::get!:32")],
        "app::hash:1",
    );
}

#[test]
fn a_recursive_walk_is_one_site_at_a_line_that_does_the_work() {
    let stacks = [
        waiting(
            Cause::File,
            stack(3.0, "statx:1 app::walk:5 app::walk:9 app::walk:9 app::get!:30"),
        ),
        waiting(Cause::File, stack(2.0, "getdents:1 app::walk:4 app::walk:9 app::get!:30")),
        stack(2.0, "app::name:1 app::walk:6 app::walk:9 app::get!:30"),
    ];
    assert_site(&stacks, "app::walk:5");
    assert!(stacks.iter().all(|one| id(std::slice::from_ref(one)) == id(&stacks)));
}

/// Each stall has one to four samples, of helpers that take 50%, 30% and 20% of the time.
#[test]
fn a_few_samples_never_change_the_id_and_seldom_the_function() {
    for seed in 0..50 {
        let (mut random, mut history) = (fastrand::Rng::with_seed(seed), SiteHistory::default());
        let mut stall_of = |bug: &str| {
            let sample = |random: &mut fastrand::Rng| {
                let helper = [0, 0, 0, 0, 0, 1, 1, 1, 2, 2][random.usize(..10)];
                stack(0.004, &format!("app::helper{helper}:1 app::{bug}!:2{helper} tokio::poll:1"))
            };
            let stacks: Vec<_> = (0..random.usize(1..=4)).map(|_| sample(&mut random)).collect();
            explained_after(&mut history, &stacks).site.unwrap()
        };
        let sites: Vec<_> = (0..100).map(|_| ["rows", "cart"].map(&mut stall_of)).collect();
        assert!(sites.iter().all(|[rows, cart]| {
            (&rows.id, &cart.id) == (&sites[0][0].id, &sites[0][1].id) && rows.id != cart.id
        }));
        let right = sites[20..].iter().filter(|[rows, _]| &*rows.function == "app::rows").count();
        assert!(right >= 76, "seed {seed}: {right} of 80");
    }
}

#[test]
fn a_call_that_blocks_is_known_by_its_line_and_several_by_their_function() {
    let id_of = |sleeps: &[&str]| {
        id(&Vec::from_iter(sleeps.iter().map(|frames| waiting(Cause::Sleep, stack(1.0, frames)))))
    };
    let [a, b, c, d] =
        ["app::query:1 app::get!:30", "app::query:1 app::put!:40", "app::get!:31", "app::get!:32"];
    assert_eq!(id_of(&[a]), id_of(&[b]));
    assert_ne!(id_of(&[c]), id_of(&[d]));
    assert_eq!(id_of(&[a, c]), id_of(&[d, c, a]));
}

#[test]
fn a_line_that_blocks_keeps_its_id_after_the_code_around_it_has_computed() {
    let history = &mut SiteHistory::default();
    explained_after(history, &[stack(0.9, "app::get!:30"), stack(0.1, "app::get!:31")]);
    let blocked = [waiting(Cause::Pipe, stack(0.05, "app::get!:31"))];
    assert_eq!(explained_after(history, &blocked).site.unwrap().id, id(&blocked));
}

#[test]
fn a_read_has_one_id_on_a_warm_cache_and_on_a_cold_one() {
    let id_with = |cpu, blocked| {
        let mut stall = Stall { cause: Cause::File, ..Stall::default() };
        (stall.time.cpu, stall.time.blocked) = (cpu, blocked);
        let read = waiting(Cause::File, stack(1.0, "read:1 app::load:5 app::get!:30"));
        explain(&mut stall, &[read], "", &mut SiteHistory::default());
        stall.site.unwrap()
    };
    assert_eq!(id_with(1.0, 0.0), id_with(0.0, 1.0));
}

#[test]
fn with_no_lines_a_task_that_was_inlined_into_the_runtime_is_not_called_the_runtimes_own() {
    let mut inlined = waiting(Cause::Lock, stack(1.0, "std::mutex::lock:1 tokio::task::poll:2"));
    inlined.frames.iter_mut().for_each(|frame| Arc::make_mut(frame).file = None);
    assert_eq!(explained(&[inlined]).note.as_deref(), Some(NO_LINES));
}

#[test]
fn async_helpers_are_one_site_only_if_one_poll_is_known_to_hold_them() {
    let stacks = [stack(0.6, "app::a!:1 app::get!:30"), stack(0.4, "app::b!:2 app::get!:30")];
    assert_site(&stacks, "app::get:30");
    let mut turn = Stall { cause: Cause::Cpu, suspected: true, ..Stall::default() };
    explain(&mut turn, &stacks, "", &mut SiteHistory::default());
    assert_eq!(place(&turn).unwrap(), "app::a:1");
}

#[test]
fn a_middleware_is_not_blamed_for_the_handlers_behind_it() {
    let behind =
        |seconds, handler| stack(seconds, &format!("{handler} axum::route:1 app::auth!:9"));
    assert_site(&[behind(0.6, "app::a!:1"), behind(0.4, "app::b!:2")], "app::a:1");
}

#[test]
fn cut_stacks_never_outvote_whole_ones() {
    let (deep, whole) = (cut(stack(9.0, "zlib::init:1")), stack(1.0, "app::zip:7 app::get!:30"));
    assert_site(&[deep.clone(), whole.clone()], "app::zip:7");
    assert_eq!(id(&[cut(stack(9.0, "app::zip:8")), whole.clone()]), id(&[whole]));
    assert_eq!(explained(&[deep]).note.as_deref(), Some(CUT_SHORT));
}

#[test]
fn neither_the_allocator_nor_the_caller_of_the_loop_is_a_site() {
    assert_site(
        &[stack(1.0, "app::Counting::alloc:1 app::_::__rust_alloc:2 app::a:3")],
        "app::a:3",
    );
    let library_task = stack(1.0, "core::x:1 tokio::read:5 h2::poll:2 app::main:3");
    assert_site(&[Stack { handler_frames: 3, ..library_task }], "h2::poll:2");
}

#[test]
fn a_librarys_line_comes_with_the_reason() {
    for (frames, note) in [("h2::poll:1", Some(NOT_OWN)), ("app::a:1", None)] {
        assert_eq!(explained(&[stack(1.0, frames)]).note.as_deref(), note);
    }
}

#[test]
fn the_runtimes_own_work_and_its_own_mutex_blame_no_line() {
    let lock = |frames| waiting(Cause::Lock, stack(1.0, frames));
    for stack in [
        stack(1.0, "core::x:1 tokio::time::wheel::poll:2"),
        lock("syscall:1 parking_lot::raw_mutex::lock:1 tokio::time::reregister:2 app::get!:30"),
    ] {
        let stall = explained(&[stack]);
        assert!(stall.site.is_none() && stall.note.unwrap().contains("tokio's own"));
    }
    for frames in [
        "syscall:1 std::sync::mutex::lock:1 app::get!:30 tokio::poll:2",
        "syscall:1 std::sync::mutex::lock:1 std::condvar::wait:1 tokio::park:2 app::get!:30",
        "syscall:1 std::sync::rwlock::write:1 tokio::sync::watch::send:2 app::get!:30",
    ] {
        assert_site(&[lock(frames)], "app::get:30");
    }
}

#[test]
fn a_stray_sample_is_not_blamed_for_time_that_was_not_seen() {
    let stall = explained(&[stack(1.0, "app::a:1"), stack(99.0, "")]);
    assert_eq!((stall.site, stall.note.as_deref()), (None, Some("no stack: it was missed")));
}

#[test]
fn nor_is_it_once_a_saved_stall_has_its_names_whatever_its_note_says() {
    for (cpu, line) in [(100.0, None), (1.5, Some(1))] {
        let mut stall = Stall { cause: Cause::Cpu, note: Some("saved".into()), ..Stall::default() };
        (stall.time.cpu, stall.stacks) = (cpu, vec![stack(1.0, ":0")]);
        let add_names = |stall: &mut Stall| stall.stacks = vec![stack(1.0, "app::a:1")];
        explain_again(&mut stall, add_names, &mut SiteHistory::default());
        assert_eq!(
            (stall.site.and_then(|it| it.line), stall.note.is_some()),
            (line, line.is_none())
        );
    }
}

#[test]
fn a_saved_stall_gets_its_cause_its_call_and_its_advice_with_its_names() {
    let mut stall = Stall { cause: Cause::Cpu, ..Stall::default() };
    (stall.time.cpu, stall.stacks) = (1.0, vec![stack(1.0, ":0")]);
    let add_names = |it: &mut Stall| it.stacks = vec![stack(1.0, "std::fs::metadata:1 app::a:2")];
    explain_again(&mut stall, add_names, &mut SiteHistory::default());
    assert_eq!((stall.cause, stall.call.as_deref()), (Cause::File, Some("std::fs::metadata")));
    assert!(stall.fix.contains("file I/O"), "{stall}");
}

#[test]
fn code_that_a_parser_calls_back_is_not_the_site() {
    let parsing =
        "serde_json::de::next:1 app::Order::visit:2 serde_json::de::from_str:3 app::get!:30";
    assert_site(&[stack(1.0, parsing)], "app::get:30");
}
