//! Finds the stored series that a selector means, and sorts them into the series of its result.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Stored;
use super::measure::Measure;
use crate::history::{IndexEntry, IndexFilter, SeriesSearch};
use crate::mapping::Mapping;
use crate::model::{Kind, Minute, Series, Step};
use crate::promql::context::Held;
use crate::promql::labels::{Grouping, Labels, NAME};
use crate::promql::naming::{Metric, Part, TYPE, with_label_names};
use crate::promql::selector::Selector;
use crate::promql::source::Request;
use crate::promql::{Error, Promql};
use crate::query::{Group, Member, hours_of};

/// All but gauges are there for this long after the hour of their last sample.
const STAYS: u32 = 24 * 60;
const SERIES_PER_PAGE: usize = 4096;
/// How many labels the store is asked to test for.
const MAX_SUBSTRINGS: usize = 4;

/// The minute from which a series other than a gauge is no longer there.
pub fn gone_from(member: &Member) -> Minute {
    Step::Hour.bucket(member.entry.last_hour).first_minute().saturating_add(Step::Hour.minutes() + STAYS)
}

/// Series that are read in the same way.
pub struct Family {
    /// The name is that of the first.
    pub metric: Metric,
    /// For each group, all labels but the metric's own.
    pub labels: Vec<Labels>,
    pub groups: Vec<Group>,
}

/// A metric, and its stored series that match.
type Found = (Metric, Vec<Member>);

/// The parts of the index that can have a selector's series, and the minutes in which they must be there.
pub struct Scope {
    pub prefixes: Vec<String>,
    pub minutes: Range<Minute>,
}

impl Stored<'_> {
    /// For a selector with an exact name. It costs far less than a search.
    pub(super) fn has_timers(&self, scope: &Scope) -> Result<bool, Error> {
        for name in scope.prefixes.iter().filter_map(|prefix| Series::name_of_prefix(prefix)) {
            if !self.promql.engine.list(Series::untagged(name, Kind::Timer).text(), None, 1)?.series.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The series in `scope` that match. Those that `can_sum` are summed as the request allows.
    pub(super) async fn select(
        &self,
        request: &Request<'_>,
        scope: Scope,
        can_sum: impl Fn(Part, &Member) -> bool,
        held: &mut Held<'_>,
    ) -> Result<Vec<Family>, Error> {
        let mut found = self.search(request, scope, held).await?;
        settle_clashes(&mut found, request);
        let mut families = IndexMap::<_, (Metric, IndexMap<String, (Labels, Group)>)>::new();
        let mut key = String::new();
        for (metric, members) in found {
            let values: Vec<String> = metric.own_values.iter().map(|value| value.0.clone()).collect();
            let family = families.entry((metric.part, values, Measure::bare(&metric, 0).length));
            let groups = &mut family.or_insert_with(|| (metric.clone(), IndexMap::new())).1;
            for (count, member) in members.into_iter().enumerate() {
                let grouping = request.sum_by.filter(|_| can_sum(metric.part, &member));
                let labels =
                    self.write_key(&metric, &member.entry.series, grouping, &mut key, |key| !groups.contains_key(key));
                match labels {
                    Some(labels) => {
                        held.grow(labels.bytes() + key.len() + 2 * size_of::<Group>())?;
                        groups.insert(key.clone(), (labels, Group::of(member)));
                    }
                    None => groups[&key].1.members.push(member),
                }
                if count % SERIES_PER_PAGE == SERIES_PER_PAGE - 1 {
                    request.context.pause().await?;
                }
            }
        }
        let family_of = |(metric, mut groups): (Metric, IndexMap<String, (Labels, Group)>)| {
            groups.sort_unstable_keys();
            let (labels, groups) = groups.into_values().unzip();
            Family { metric, labels, groups }
        };
        Ok(families.into_values().map(family_of).collect())
    }

    /// Writes the labels of a series' group as one text. Gives them too, if that text `is_new`.
    fn write_key(
        &self,
        metric: &Metric,
        series: &Series,
        grouping: Option<Grouping>,
        key: &mut String,
        is_new: impl Fn(&str) -> bool,
    ) -> Option<Labels> {
        let mut labels = self.promql.naming.labels(series);
        labels.push((NAME.into(), &metric.name));
        labels.retain(|label| grouping.is_none_or(|grouping| grouping.keeps(&label.0)));
        labels.sort_unstable();
        key.clear();
        labels.iter().for_each(|(name, value)| key.extend([name, "\0", value, "\0"]));
        is_new(key).then(|| labels.iter().map(|(name, value)| (&**name, *value)).collect())
    }

    async fn search(
        &self,
        request: &Request<'_>,
        Scope { prefixes, minutes }: Scope,
        held: &mut Held<'_>,
    ) -> Result<Vec<Found>, Error> {
        let (engine, naming, selector) = (&self.promql.engine, &self.promql.naming, with_label_names(request.selector));
        let substrings = selector.matchers.iter().filter_map(|matcher| naming.stored_text(matcher));
        let (substrings, mapping): (Vec<_>, _) = (substrings.take(MAX_SUBSTRINGS).collect(), engine.mapping());
        let hours = hours_of(&minutes, STAYS.max(engine.longest_hold(&mapping)));
        let mut matches =
            Matches { promql: self.promql, selector: &selector, mapping, minutes, by_name: BTreeMap::new() };
        for prefix in prefixes {
            let mut search = SeriesSearch::new(IndexFilter { prefix, substrings: substrings.clone() }, hours.clone())
                .without_silent();
            while let Some(page) = engine.search(&mut search, SERIES_PER_PAGE)? {
                let names = page.chunk_by(|one, next| one.series.name_and_kind() == next.series.name_and_kind());
                held.grow(names.map(|entries| matches.add(entries)).sum())?;
                request.context.pause().await?;
            }
        }
        Ok(matches.finish())
    }
}

/// The series that a search has found to match.
struct Matches<'a> {
    promql: &'a Promql,
    selector: &'a Selector,
    mapping: Arc<Mapping>,
    minutes: Range<Minute>,
    /// By stored name and type.
    by_name: BTreeMap<Series, Vec<Found>>,
}

impl Matches<'_> {
    /// Takes series of one name and type, and gives the memory that it keeps for them.
    fn add(&mut self, entries: &[IndexEntry]) -> usize {
        let (first, kind, mut bytes) = (&entries[0].series, entries[0].series.kind(), 0);
        let key = Series::untagged(first.name(), kind);
        let mut all = self.by_name.remove(&key).unwrap_or_else(|| {
            let metrics = self.promql.naming.metrics(first, &self.mapping, self.selector);
            metrics.into_iter().map(|metric| (metric, Vec::new())).collect()
        });
        for (metric, members) in &mut all {
            for entry in entries.iter().filter(|entry| self.has_labels(&entry.series, metric)) {
                let member = self.promql.engine.member(&self.mapping, entry.clone());
                if entry.overlaps(&hours_of(&self.minutes, if kind == Kind::Gauge { member.hold } else { STAYS })) {
                    bytes += entry.series.text().len() + 2 * size_of::<Member>();
                    members.push(member);
                }
            }
        }
        if all.iter().any(|found| !found.1.is_empty()) {
            bytes += all.len() * 2 * size_of::<Found>();
            self.by_name.insert(key, all);
        }
        bytes
    }

    fn finish(self) -> Vec<Found> {
        let mut found: Vec<Found> = self.by_name.into_values().flatten().filter(|found| !found.1.is_empty()).collect();
        for (_, members) in &mut found {
            // A series that gets a sample during the search may come twice.
            members.sort_by(|one, other| one.entry.series.cmp(&other.entry.series));
            members.dedup_by(|repeat, first| repeat.entry.series == first.entry.series);
        }
        found
    }

    fn has_labels(&self, series: &Series, metric: &Metric) -> bool {
        let mut labels = None;
        self.selector.matchers.iter().filter(|matcher| !metric.decides(&matcher.name)).all(|matcher| {
            let labels = labels.get_or_insert_with(|| self.promql.naming.labels(series));
            matcher.matches(labels.iter().find(|label| label.0 == matcher.name).map_or("", |label| label.1))
        })
    }
}

/// Keeps one type for each name: the one that is stored under exactly that name, or else the first [`Part`].
fn settle_clashes(found: &mut Vec<Found>, request: &Request) {
    let mut winners = foldhash::HashMap::<String, (bool, Part)>::default();
    for (metric, members) in found.iter() {
        let rank = (members[0].entry.series.name() != metric.name, metric.part);
        winners.entry(metric.name.clone()).and_modify(|best| *best = rank.min(*best)).or_insert(rank);
    }
    found.retain(|(Metric { name, part, .. }, _)| {
        let (shown, own) = (winners[name].1.kind().name(), part.kind().name());
        if winners[name].1 != *part {
            request.context.warn(format!(
                "{name} is both a {shown}, which is shown, and a {own}. Add {TYPE}=\"{own}\" to see that."
            ));
        }
        winners[name].1 == *part
    });
}
