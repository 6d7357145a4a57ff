//! A report from a stripped Linux binary gets its lines. The binary here is the test's own.

use loopwatch::record::Report;
use object::{Object, ObjectSymbol};
use serde_json::json;

#[inline(never)]
fn planted() -> u32 {
    std::hint::black_box(line!())
}

#[test]
fn a_saved_stall_gets_its_function_and_line() {
    let path = std::env::current_exe().unwrap();
    let bytes = std::fs::read(&path).unwrap();
    let binary = object::File::parse(&*bytes).unwrap();
    let build_id = binary.build_id().unwrap().unwrap().iter().map(|byte| format!("{byte:02x}"));
    let build_id = String::from_iter(build_id);
    let symbol = binary.symbols().find(|it| it.name().unwrap().contains("9symbolize7planted"));
    let frame = json!({"build_id": build_id, "offset": symbol.unwrap().address()});
    let stall = json!({
        "cause": "cpu", "duration_seconds": 1.0, "time": {"cpu": 1.0},
        "stacks": [{"cause": "cpu", "seconds": 1.0, "handler_frames": 1, "frames": [frame]}],
    });
    let saved = json!({"version": 1, "build_id": build_id, "stalls": [stall]});

    let mut report = Report::parse(saved.to_string().as_bytes()).unwrap();
    report.symbolize(&path).unwrap();
    let site = report.stalls[0].site.as_ref().unwrap();
    assert_eq!(&*site.function, "shell::symbolize::planted");
    assert_eq!(site.location(), format!("{}:{}", file!(), planted() - 1));
}
