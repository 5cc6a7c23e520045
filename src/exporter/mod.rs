//! This daemon's running totals, as Prometheus families. Flushed values go in; `/metrics` comes out.
//!
//! Every clash is settled when a series is registered, so the page is valid whatever was sent. The
//! size is bounded by the catalog, which registers and releases each series.

mod clash;
mod page;
pub mod text;
mod total;

use std::sync::Arc;

pub use page::Scrape;
pub use total::Histogram;

use crate::mapping::{Observer, Shape, sanitise};
use crate::model::{Micros, SECOND, Series, Table, Value};
use clash::{Clash, Clashes};
use total::{Form, Total};

const NONE: u32 = u32::MAX;
/// The birth of a member whose family has given way after a reload. Its labels may not suit a new
/// form, so it is off the page and takes no samples until it is registered again.
const HIDDEN: u32 = u32::MAX;

/// One series of the page. Series that are the same after sanitising share it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle(std::num::NonZero<u32>);

impl Handle {
    fn id(self) -> u32 {
        self.0.get() - 1
    }
}

#[derive(Debug)]
struct Family {
    shape: Arc<Shape>,
    /// The head of its list of members.
    first: u32,
    /// The count of scrapes begun before it was made.
    born: u32,
    generation: u16,
    form: Form,
}

#[derive(Debug)]
struct Member {
    total: Total,
    family: u32,
    next: u32,
    previous: u32,
    users: u32,
    born: u32,
    /// The Unix second from which it is off the page, and starts again from nothing.
    expires: u32,
}

#[derive(Debug, Default)]
pub struct Exporter {
    /// By sanitised name.
    families: Table<Family>,
    /// By the family's id, then the labels as they are printed.
    members: Table<Member>,
    heap: usize,
    scrapes: u32,
    clashes: Clashes,
}

fn seconds(time: Micros) -> u32 {
    (time / SECOND).clamp(0, u32::MAX.into()) as u32
}

impl Exporter {
    /// `None` if the series loses a clash. `generation` counts reloads of the mapping: a family
    /// from an earlier one gives way to the new shape.
    pub fn register(&mut self, series: Series<&str>, shape: &Arc<Shape>, generation: u16) -> Option<Handle> {
        let form = Form::of(series.kind(), shape);
        let name = sanitise(series.name());
        let is_record = !series.has_tags() && clash::SCRAPE_RECORDS.contains(&name.as_str());
        let family = if is_record { Err(Clash::Reserved) } else { self.family(&name, form, shape, generation) };
        let family = match family {
            Ok(family) => family,
            Err(clash) => {
                self.clashes.report(clash, series);
                return None;
            }
        };
        let (labels, clashed) = text::labels(series.tags(), form.reserved_labels());
        if clashed {
            self.clashes.report(Clash::Label, series);
        }
        let key = family.to_le_bytes();
        let id = match self.members.find(&key, labels.as_bytes()) {
            Some(id) => {
                if self.members[id].born != HIDDEN {
                    self.clashes.report(Clash::Merged, series);
                } else {
                    self.members[id].born = self.scrapes;
                    self.restart(id, Total::new(form, &self.families[family].shape));
                }
                id
            }
            None => {
                let next = self.families[family].first;
                let total = Total::new(form, &self.families[family].shape);
                self.heap += total.heap_bytes();
                let member = Member { total, family, next, previous: NONE, users: 0, born: self.scrapes, expires: 0 };
                let id = self.members.insert(&key, labels.as_bytes(), member);
                self.families[family].first = id;
                if next != NONE {
                    self.members[next].previous = id;
                }
                id
            }
        };
        self.members[id].users += 1;
        std::num::NonZero::new(id + 1).map(Handle)
    }

    /// Registers a series again after a reload, and keeps its total if its shape allows.
    /// Only a clash that newly takes it off the page is counted.
    pub fn renew(
        &mut self,
        old: Option<Handle>,
        series: Series<&str>,
        shape: &Arc<Shape>,
        generation: u16,
    ) -> Option<Handle> {
        self.clashes.renewing = Some(old.is_some());
        let new = self.register(series, shape, generation);
        self.clashes.renewing = None;
        old.inspect(|old| self.release(*old));
        new
    }

    fn family(&mut self, name: &str, form: Form, shape: &Arc<Shape>, generation: u16) -> Result<u32, Clash> {
        let found = self.families.find(name.as_bytes(), &[]);
        if let Some(id) = found.filter(|id| self.families[*id].generation == generation) {
            return if self.families[id].form == form { Ok(id) } else { Err(Clash::Type) };
        }
        let find = |name: &str| self.families.find(name.as_bytes(), &[]).map(|id| (id, self.families[id].form));
        let rivals = clash::rivals(name, form, find)?;
        if rivals.iter().any(|rival| self.families[*rival].generation == generation) {
            return Err(Clash::Suffix);
        }
        rivals.into_iter().for_each(|rival| self.hide(rival));
        let mut family = Family { shape: shape.clone(), first: NONE, born: self.scrapes, generation, form };
        let Some(id) = found else { return Ok(self.families.insert(name.as_bytes(), &[], family)) };
        let old = &self.families[id];
        family.first = old.first;
        if old.form == form && (form != Form::Histogram || old.shape.observer == shape.observer) {
            family.born = old.born;
        } else {
            self.hide(id);
        }
        self.families[id] = family;
        Ok(id)
    }

    fn hide(&mut self, family: u32) {
        for member in self.members_of(family) {
            (self.members[member].expires, self.members[member].born) = (0, HIDDEN);
        }
    }

    fn members_of(&self, family: u32) -> Vec<u32> {
        let present = |id: u32| Some(id).filter(|id| *id != NONE);
        std::iter::successors(present(self.families[family].first), |id| present(self.members[*id].next)).collect()
    }

    fn restart(&mut self, id: u32, total: Total) {
        self.heap = self.heap + total.heap_bytes() - self.members[id].total.heap_bytes();
        self.members[id].total = total;
    }

    pub fn release(&mut self, handle: Handle) {
        let member = &mut self.members[handle.id()];
        member.users -= 1;
        if member.users > 0 {
            return;
        }
        let Some(Member { total, family, next, previous, .. }) = self.members.remove(handle.id(), 4) else { return };
        self.heap -= total.heap_bytes();
        if next != NONE {
            self.members[next].previous = previous;
        }
        if previous != NONE {
            self.members[previous].next = next;
        } else if next != NONE {
            self.families[family].first = next;
        } else {
            self.families.remove(family, self.families.key(family).len());
        }
    }

    /// An empty histogram for samples to be counted into, if the series shows as one.
    pub fn histogram(&self, handle: Handle) -> Option<Histogram> {
        let family = &self.families[self.members[handle.id()].family];
        match &family.shape.observer {
            Observer::Histogram(bounds) if family.form == Form::Histogram => Some(Histogram::new(bounds.clone())),
            _ => None,
        }
    }

    /// `ttl` is in seconds, and 0 for none.
    pub fn add(&mut self, handle: Handle, value: &Value, histogram: Option<&Histogram>, ttl: u32, now: Micros) {
        let id = handle.id();
        let Member { family, expires, born, .. } = self.members[id];
        if born == HIDDEN {
            return;
        }
        if expires != 0 && expires <= seconds(now) {
            self.restart(id, Total::new(self.families[family].form, &self.families[family].shape));
        }
        let member = &mut self.members[id];
        let before = member.total.heap_bytes();
        if member.total.add(value, histogram, || &self.families[family].shape, now) {
            member.expires = if ttl == 0 { u32::MAX } else { seconds(now + SECOND - 1).saturating_add(ttl) };
        }
        self.heap = self.heap + member.total.heap_bytes() - before;
    }

    pub fn shows(&self, handle: Handle, now: Micros) -> bool {
        self.members[handle.id()].expires > seconds(now)
    }

    pub fn bytes(&self) -> usize {
        self.families.bytes() + self.members.bytes() + self.heap
    }
}
