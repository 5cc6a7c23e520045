//! Outages, crashes and failover.

pub mod sentinel;

#[test]
fn a_sentinel_promotes_the_replica() {
    let mut sentinel = sentinel::Sentinel::start();
    assert!(sentinel.url().ends_with("/main"));
    sentinel.fail_over();
    sentinel.nodes[1].run::<()>(&["SET", "a", "1"]);
}
