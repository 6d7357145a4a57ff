//! The signals that follow the loops' progress.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use crate::service::Service;
use crate::shared::{TEST_TIMEOUT, wait_for};

#[test]
fn healthz_and_systemds_watchdog_follow_a_hang_and_its_end() {
    let name = format!("loopwatch-test-{}", std::process::id());
    let manager = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let service = Service::start(&[
        ("LOOPWATCH_SYSTEMD_WATCHDOG", "On"),
        ("LOOPWATCH_HANG_AFTER", "300ms"),
        ("NOTIFY_SOCKET", &format!("@{name}")),
        ("WATCHDOG_USEC", "80000"),
    ]);
    let is_fed_within = |time| {
        let mut message = [0; 32];
        manager.set_read_timeout(Some(time)).unwrap();
        let length = manager.recv(&mut message);
        length.inspect(|&length| assert_eq!(&message[..length], b"WATCHDOG=1")).is_ok()
    };
    let health_is = |status| (service.get("/healthz", &[]).status == status).then_some(());
    assert!(is_fed_within(TEST_TIMEOUT));

    let _first = service.meet();
    wait_for("it is unhealthy", || health_is(503));
    wait_for("the feeding stops", || (!is_fed_within(Duration::from_millis(500))).then_some(()));
    let _second = service.meet();
    wait_for("it is healthy", || health_is(200));
    assert!(is_fed_within(TEST_TIMEOUT));
}

#[test]
fn systemds_watchdog_is_left_to_the_application_unless_asked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    let _service =
        Service::start(&[("NOTIFY_SOCKET", path.to_str().unwrap()), ("WATCHDOG_USEC", "4000")]);
    manager.set_read_timeout(Some(Duration::from_millis(300))).unwrap();
    assert!(manager.recv(&mut [0; 32]).is_err());
}

#[test]
fn with_the_watch_off_healthz_answers_and_systemds_watchdog_is_fed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let manager = UnixDatagram::bind(&path).unwrap();
    let service = Service::start(&[
        ("LOOPWATCH_WATCH", "off"),
        ("LOOPWATCH_SYSTEMD_WATCHDOG", "on"),
        ("NOTIFY_SOCKET", path.to_str().unwrap()),
        ("WATCHDOG_USEC", "80000"),
    ]);
    manager.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    assert!(manager.recv(&mut [0; 32]).is_ok());
    assert_eq!(service.get("/healthz", &[]).status, 200);
    assert!(!service.get("/metrics", &[]).text().contains("loopwatch_stalls_total{"));
}
