//! Every `tallyd_*` metric of `/metrics`: its type, name, labels and help text.
//!
//! To add one, declare it here and list it in `docs/prometheus.md`. It shows once a handle to it is taken.

use super::registry::{CounterMetric, Description, GaugeMetric, OwnMetric};

macro_rules! metrics {
    ($($item:ident: $type:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        $(
            #[doc = $help]
            pub static $item: $type<{ <[&str]>::len(&[$(stringify!($label)),*]) }> =
                OwnMetric::new(Description { name: $name, help: $help }, [$(stringify!($label)),*]);
        )*

        pub(super) static ALL: &[&Description] = &[$(&$item.description),*];
    };
}

metrics! {
    ATOMIC_OPERATIONS: CounterMetric "tallyd_atomic_operations_total" [operation, outcome]
        "Operations on counters, rate limits, id sequences and locks, by how they ended.";
    BATCHES_SEALED: CounterMetric "tallyd_batches_sealed_total" []
        "Batches that were sealed.";
    BUILD_INFO: GaugeMetric "tallyd_build_info" [version]
        "The running version.";
    EVENTS: CounterMetric "tallyd_events_total" []
        "DogStatsD events, which are counted and not stored.";
    EXPORTER_CLASHES: CounterMetric "tallyd_exporter_clashes_total" [reason, name]
        "Series that /metrics leaves out, relabels or merges. History keeps them as sent.";
    FLUSH_SECONDS: GaugeMetric "tallyd_flush_seconds" []
        "How long the last flush took to seal and spool.";
    HTTP_STALLED_CLIENTS: GaugeMetric "tallyd_http_stalled_clients" []
        "HTTP clients that have stopped sending their request or reading its answer.";
    HTTP_STALLED_CLOSED: CounterMetric "tallyd_http_stalled_closed_total" []
        "Stalled HTTP clients that were closed, after a timeout or to make room.";
    LIMIT_CAP: GaugeMetric "tallyd_limit_cap" [limit]
        "What each limit allows.";
    LIMIT_REFUSALS: CounterMetric "tallyd_limit_refusals_total" [limit]
        "What each limit has refused, sent to an overflow series, or dropped.";
    LIMIT_USE: GaugeMetric "tallyd_limit_use" [limit]
        "How much of each limit is in use; for a limit on one request or line, the most so far.";
    LINES_DROPPED: CounterMetric "tallyd_lines_dropped_total" []
        "Accepted lines that a mapping rule dropped.";
    LINES_REJECTED: CounterMetric "tallyd_lines_rejected_total" [reason]
        "Lines that were rejected, whole.";
    LINES: CounterMetric "tallyd_lines_total" []
        "Lines received, whether accepted or rejected. Blank ones do not count.";
    MAPPING_RULES: GaugeMetric "tallyd_mapping_rules" []
        "The rules of the mapping file that are in force.";
    RECONCILER_DRIFT: CounterMetric "tallyd_reconciler_drift_total" []
        "How far stored counts were found from their sets, summed. Each was repaired.";
    RECONCILER_ERRORS: CounterMetric "tallyd_reconciler_errors_total" []
        "Runs of upkeep jobs that failed.";
    RECONCILER_FENCED: CounterMetric "tallyd_reconciler_fenced_total" []
        "Times that this daemon stopped leading because its lease ran out, or the store had seen a later leader.";
    RECONCILER_LAST_SUCCESS_SECONDS: GaugeMetric "tallyd_reconciler_last_success_seconds" []
        "The Unix time since which every upkeep job has succeeded on this daemon.";
    RECONCILER_LEADER: GaugeMetric "tallyd_reconciler_leader" []
        "1 while this daemon holds the upkeep lease.";
    RELAY_DROPPED_LINES: CounterMetric "tallyd_relay_dropped_lines_total" [target, reason]
        "Lines that were not relayed: the target was unreachable, its queue was full, or no datagram holds them.";
    RELAY_LINES: CounterMetric "tallyd_relay_lines_total" [target]
        "Lines that were sent to each relay target.";
    RELAY_UP: GaugeMetric "tallyd_relay_up" [target]
        "0 if the last attempt to send to a relay target failed.";
    RELOAD_FAILURES: CounterMetric "tallyd_reload_failures_total" []
        "Reloads that were refused, and left the old rules in force.";
    RELOAD_REFUSED: GaugeMetric "tallyd_reload_refused" []
        "Reloads refused since the last one that took effect.";
    RELOADS: CounterMetric "tallyd_reloads_total" []
        "Reloads of the mapping and tag rules that took effect.";
    SERIES: GaugeMetric "tallyd_series" []
        "Live series: those with a recent sample.";
    SESSION_EVENTS_REJECTED: CounterMetric "tallyd_session_events_rejected_total" [reason]
        "Heartbeats and ends that could not be stored, other than for a limit.";
    SESSION_EVENTS_WAITING: GaugeMetric "tallyd_session_events_waiting" []
        "Heartbeats and ends that the store refuses for now.";
    SPOOL_BATCHES: GaugeMetric "tallyd_spool_batches" []
        "Batches that are waiting for the store.";
    SPOOL_BYTES: GaugeMetric "tallyd_spool_bytes" []
        "The size of the batches that are waiting for the store. It is 0 while they are only held to be merged.";
    SPOOL_LOST_BATCHES: CounterMetric "tallyd_spool_lost_batches_total" [reason]
        "Batches that never reached the store: the spool was full, the disk failed, or a file was damaged.";
    SPOOL_REPLAY_BYTES: GaugeMetric "tallyd_spool_replay_bytes" []
        "The size of the stored batches that are kept for a replay.";
    SPOOL_WRITE_ERRORS: CounterMetric "tallyd_spool_write_errors_total" []
        "Batches that the disk would not take, and that waited in memory.";
    START_TIME_SECONDS: GaugeMetric "tallyd_start_time_seconds" []
        "When the daemon started, in Unix time.";
    STORE_ERRORS: CounterMetric "tallyd_store_errors_total" []
        "Attempts to reach the store, or to give it a batch, that failed.";
    STORE_LAST_WRITE_SECONDS: GaugeMetric "tallyd_store_last_write_seconds" []
        "When the store last took a batch, in Unix time.";
    STORE_LOST_ENTRIES: CounterMetric "tallyd_store_lost_entries_total" []
        "Entries (one series in one batch) that the store lost, and no replay could bring back.";
    STORE_REPLAYS: CounterMetric "tallyd_store_replays_total" []
        "Times that the store had lost acknowledged batches, and the spool was replayed.";
    STORE_RISK: GaugeMetric "tallyd_store_risk" [risk]
        "1 for each setting of Redis' that puts stored data in danger.";
    STORE_SPOILED: CounterMetric "tallyd_store_spoiled_total" []
        "Writes that a key refused, as it holds another type or would overflow.";
    STORE_UP: GaugeMetric "tallyd_store_up" []
        "1 while the store answers and takes batches.";
    STREAM_FRAGMENTS: CounterMetric "tallyd_stream_fragments_total" []
        "Connections that ended in the middle of a line or frame, which was not counted.";
    UDP_DROPS: CounterMetric "tallyd_udp_drops_total" []
        "Datagrams that the kernel dropped because the receive buffer was full.";
    UDP_RECEIVE_BUFFER_BYTES: GaugeMetric "tallyd_udp_receive_buffer_bytes" []
        "The receive buffer that the kernel granted.";
}
