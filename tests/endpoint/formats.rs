//! What goes on the wire.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::service::{HOSTILE, Service};

#[test]
fn a_scrape_has_its_content_type_and_is_compressed_only_if_asked() {
    let service = Service::start(&[]);
    for refusal in ["Accept: */*", "Accept-Encoding: br, gzip;q=0", "Accept-Encoding: identity"] {
        let plain = service.get("/metrics", &[refusal]);
        assert_eq!(plain.header("content-type"), Some("text/plain; version=0.0.4; charset=utf-8"));
        assert!(plain.text().starts_with("# HELP loopwatch_"));
    }
    let packed = service.get("/metrics", &["Accept-Encoding: br, GZIP; q=0.5"]);
    assert_eq!(packed.header("content-encoding"), Some("gzip"));
    let mut text = String::new();
    GzDecoder::new(&packed.body[..]).read_to_string(&mut text).unwrap();
    assert!(text.starts_with("# HELP loopwatch_") && text.len() > 2 * packed.body.len());
}

#[test]
fn a_hostile_name_stays_text_in_metrics_json_and_folded_stacks() {
    let service = Service::start(&[]);
    let stall = service.stall("/hostile/100");
    assert_eq!(stall["handler"], HOSTILE);
    let one = service.get(&format!("/api/stalls/{}", stall["id"]), &[]);
    assert_eq!(one.json()["handler"], HOSTILE);
    assert_eq!(one.header("content-type"), Some("application/json"));
    assert_eq!(one.header("x-content-type-options"), Some("nosniff"));

    let metrics = service.get("/metrics", &[]);
    assert!(metrics.text().contains(r#"</script>\"\\\n"#), "{}", metrics.text());
    assert!(metrics.text().lines().all(|it| it.starts_with("# ") || it.starts_with("loopwatch_")));

    let folded = service.get("/debug/folded/stalls", &[]);
    // Time that no sample saw has a line too, with no frames.
    let line =
        folded.text().lines().find(|it| it.starts_with("<img") && it.contains("nap")).unwrap();
    assert!(line.split(';').next().unwrap().ends_with("[2J,{}") && !line.contains('\u{1b}'));
}
