//! Takes series that were deleted or renamed off `/metrics`, and frees their room under the limits.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::{Aggregator, IDS_PER_LOCK};
use crate::model::{Micros, Series};

impl Aggregator {
    /// Samples that wait for a flush still reach its batch. Unless `includes_live` is set, it spares
    /// the series that have had a sample lately.
    pub fn forget(&self, matches: &dyn Fn(Series<&str>) -> bool, includes_live: bool, now: Micros) {
        let (mut collector, now) = (self.collector.lock(), self.shared.clocks.at(now));
        let (live, retired) = self.find(matches);
        let ids = if includes_live && !live.is_empty() {
            collector.replace_shards(now);
            let (live, retired) = self.find(matches);
            [live, retired].concat()
        } else {
            retired
        };
        for ids in ids.chunks(IDS_PER_LOCK) {
            self.shared.with_exporter_and_catalog(|exporter, catalog| {
                // A reader may have given the id to another series since it was found.
                for &id in ids.iter().filter(|id| {
                    catalog.series.get(**id).is_some() && matches(Series::from_text(catalog.series.text(**id)))
                }) {
                    exporter.clear_total(id);
                }
            });
        }
        self.evict_hidden(now.uptime);
        self.shared.catalog.lock().publish_metrics();
        self.has_forgotten.store(true, SeqCst);
    }

    pub fn has_series(&self, matches: &dyn Fn(Series<&str>) -> bool) -> bool {
        self.find(matches) != Default::default()
    }

    /// The ids of the live series that match, and of the retired ones.
    fn find(&self, matches: &dyn Fn(Series<&str>) -> bool) -> (Vec<u32>, Vec<u32>) {
        let (mut live, mut retired) = (Vec::new(), Vec::new());
        super::for_each_id(
            &self.shared.catalog,
            |catalog| catalog.series.id_bound(),
            |catalog, id| {
                if let Some(entry) =
                    catalog.series.get(id).filter(|_| matches(Series::from_text(catalog.series.text(id))))
                {
                    if entry.cells > 0 { live.push(id) } else { retired.push(id) }
                }
            },
        );
        (live, retired)
    }

    /// Whether series were forgotten since the last call, so that an earlier snapshot must not be kept.
    pub fn take_has_forgotten(&self) -> bool {
        self.has_forgotten.swap(false, SeqCst)
    }

    /// Asks for a flush, and blocks until one that began after this call has ended, or until `gives_up`.
    pub fn await_flush(&self, gives_up: impl Fn() -> bool) {
        let wanted = (self.flush_edges.load(SeqCst) + 2).next_multiple_of(2);
        while !gives_up() {
            match wanted.saturating_sub(self.flush_edges.load(SeqCst)) {
                0 => return,
                1 => {}
                _ => self.shared.on_early_flush.get().into_iter().for_each(|wake| wake()),
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
