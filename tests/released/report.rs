//! Checks that a report saved by release 0.1.0 opens with nothing lost.
//!
//! `report.json` is the body of `/api/stalls` from a small program on that release, with only line
//! breaks added. The program planted one stall of each kind that has fields of its own. The
//! command's tests in `cli/tests/report` read the file too.

use loopwatch::record::{Cause, Report, Stall};
use serde_json::Value;

const SAVED: &[u8] = include_bytes!("report.json");

/// Checks that `now` has every value of `saved` in the same position. It may have new fields too.
fn assert_keeps(saved: &Value, now: Option<&Value>, path: &str) {
    match (saved, now) {
        (Value::Object(saved), Some(Value::Object(now))) => {
            for (key, value) in saved {
                assert_keeps(value, now.get(key), &format!("{path}.{key}"));
            }
        }
        (Value::Array(saved), Some(Value::Array(now))) => {
            assert_eq!(now.len(), saved.len(), "the length of {path}");
            for (index, value) in saved.iter().enumerate() {
                assert_keeps(value, now.get(index), &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, Some(saved), "{path}"),
    }
}

#[test]
fn every_field_and_value_survives_being_parsed_and_written_again() {
    let written = serde_json::to_value(Report::parse(SAVED).unwrap()).unwrap();
    assert_keeps(&serde_json::from_slice(SAVED).unwrap(), Some(&written), "report");
}

#[test]
fn each_kind_of_stall_is_read_into_its_fields() {
    let report = Report::parse(SAVED).unwrap();
    let stall = |handler: Option<&str>| -> &Stall {
        report.stalls.iter().find(|stall| stall.handler.as_deref() == handler).unwrap()
    };
    let lock = stall(Some("POST /checkout"));
    assert_eq!(lock.cause, Cause::Lock);
    assert_eq!(lock.site.as_ref().unwrap().location(), "shop/src/main.rs:14");
    assert!(lock.stacks[0].frames.iter().any(|frame| frame.own && frame.line == Some(14)));
    assert_eq!(lock.other_threads[0].threads[0].name, "warehouse");

    assert_eq!(stall(None).contributors[0].handler, "render mail");
    assert_eq!(stall(Some("load the catalogue")).expected.as_deref(), Some("load the catalogue"));
    assert!(stall(Some("(unnamed)")).suspected);
    assert!(stall(Some("GET /shipping")).ongoing);
    assert!(stall(Some("POST /login")).note.as_ref().unwrap().starts_with("no stack: "));
    assert_eq!(report.slow_jobs[0].pool.as_deref(), Some("database"));
    assert_eq!(report.own_code, ["."]);
}
