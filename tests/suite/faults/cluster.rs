//! Faults of a Cluster, and a fleet on one.

use super::inject;
use super::rig::Rig;
use super::truth::{Truth, some_series};
use crate::harness::{Cluster, Setup, await_eq};

pub fn loaded(cluster: &Cluster, seed: u64) -> Rig {
    let rig = Rig::start(Setup::new().store(&cluster.url()).set("flush_interval", "100ms"), seed);
    rig.await_writes();
    rig
}

#[test]
fn a_killed_primary_is_replaced_and_replayed() {
    let mut cluster = Cluster::start(1);
    let rig = loaded(&cluster, 1);
    inject::kill_cluster_primary(&rig, &mut cluster, &some_series()[2]);
    rig.verify();
}

#[test]
fn slots_move_during_writes() {
    let cluster = Cluster::start(0);
    let mut rig = loaded(&cluster, 2);
    for series in some_series() {
        inject::migrate_slot(&rig, &cluster, &series);
        rig.await_writes();
    }
    assert_eq!(rig.daemon.metric(inject::REPLAYS), 0.0);
    // One primary refuses its parts of a batch that the others take, and then the daemon dies.
    let [full, free] = ["1", "0"].map(|bytes| ["CONFIG", "SET", "maxmemory", bytes]);
    rig.await_outage(|| cluster.nodes[1].run(&full));
    inject::kill_daemon(&mut rig);
    cluster.nodes[1].run::<()>(&free);
    rig.verify();
}

#[test]
fn five_daemons_add_up_to_the_pooled_samples() {
    let cluster = Cluster::start(0);
    let rigs: Vec<Rig> = (0..5).map(|seed| loaded(&cluster, seed)).collect();
    // Enough members that the sets are estimated.
    rigs.iter().for_each(|rig| rig.send_rounds(500));
    rigs.iter().for_each(Rig::pause);
    rigs.iter().for_each(|rig| await_eq(|| rig.daemon.metric("tallyd_spool_batches"), 0.0));
    // One daemon has the last word, so that the newest bucket holds the sum of all deltas.
    rigs[0].resume();
    rigs[0].pause();
    let mut pooled = Truth::default();
    rigs.iter().for_each(|rig| pooled.pool(&rig.truth()));
    rigs.iter().for_each(|rig| rig.verify_against(&pooled));
}
