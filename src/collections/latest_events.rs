//! The latest event of each user session. Of two with the same time, the one added later wins.

use super::Table;
use crate::model::Micros;

#[derive(Debug, Default)]
pub struct LatestEvents<T> {
    pools: Table<()>,
    /// By the pool's id in `pools`, and the session's id.
    events: Table<(Micros, T), u32>,
}

impl<T: Copy> LatestEvents<T> {
    /// True if the session had no event yet.
    pub fn add(&mut self, pool: &str, id: &str, time: Micros, event: T) -> bool {
        let (pool, known) = (self.pools.find_or_insert((), pool, || ()), self.events.len());
        let position = self.events.find_or_insert(pool, id, || (time, event));
        if time >= self.events[position].0 {
            self.events[position] = (time, event);
        }
        self.events.len() > known
    }

    /// Each pool, id, time and event, in the order in which the sessions were first added.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str, Micros, T)> {
        (0..self.events.id_bound()).map(|position| {
            let (time, event) = self.events[position];
            (self.pools.text(self.events.prefix(position)), self.events.text(position), time, event)
        })
    }
}
