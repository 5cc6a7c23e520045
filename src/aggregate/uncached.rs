//! The path of a line whose key is not in the cache. It is parsed and mapped first, and added later, so that a
//! group's lines can wait for the catalog's memory together.

use smallvec::SmallVec;

use super::intake::Burst;
use super::resolve::Route;
use super::target::{SampleFormat, SampleTarget};
use crate::model::{Micros, SessionEvent};
use crate::parse::{self, MetricLine, Parsed, Reason, Sample, ScannedLine, Type};

/// A line that has been parsed and mapped.
pub(super) enum MappedLine<'a> {
    Blank,
    Event,
    Rejected(Reason),
    Metric(RoutedSamples<'a>),
}

pub(super) struct RoutedSamples<'a> {
    /// One for each type, however many samples have it.
    routes: SmallVec<[(Type, Route<'a>); 1]>,
    samples: SmallVec<[Sample<'a>; 1]>,
    time: Option<Micros>,
}

impl<'a> MappedLine<'a> {
    fn routes(&self) -> impl Iterator<Item = &Route<'a>> {
        let routes = if let MappedLine::Metric(line) = self { &line.routes[..] } else { &[] };
        routes.iter().map(|(_, route)| route)
    }
}

impl Burst<'_> {
    /// It also prefetches what adding them will touch.
    #[inline]
    pub(super) fn map_lines<'a, 'line: 'a>(
        &mut self,
        lines: impl Iterator<Item = &'a ScannedLine<'line>>,
    ) -> Vec<MappedLine<'line>> {
        let mapped: Vec<_> = lines.map(|line| self.map_line(line)).collect();
        // One alone has nothing to overlap its waits with.
        if mapped.len() > 1 {
            self.shard.prefetch_routes(mapped.iter().flat_map(MappedLine::routes));
        }
        mapped
    }

    #[inline(never)]
    pub(super) fn map_line<'a>(&mut self, scanned: &ScannedLine<'a>) -> MappedLine<'a> {
        match &parse::parse(scanned.line) {
            Ok(Parsed::Blank) => MappedLine::Blank,
            Ok(Parsed::Event) => MappedLine::Event,
            Ok(Parsed::Metric(line)) => self.map_metric(line, scanned).unwrap_or_else(MappedLine::Rejected),
            Err(reason) => MappedLine::Rejected(*reason),
        }
    }

    #[inline]
    fn map_metric<'a>(&mut self, line: &MetricLine<'a>, scanned: &ScannedLine<'a>) -> Result<MappedLine<'a>, Reason> {
        let time = self.check_time(line.time)?;
        let numbers = line.samples.iter().filter(|sample| sample.kind != Type::Set);
        let mut values = numbers.flat_map(|sample| sample.values.as_bytes().split(|byte| *byte == b':'));
        // Checked first, so that a line with a bad value admits no series.
        if values.any(|value| parse::amount(value.trim_ascii()).is_none()) {
            return Err(Reason::BadValue);
        }
        let is_session = line.samples.iter().any(|sample| sample.kind == Type::Set)
            && line.head.starts_with(&self.shard.shared.settings.sessions.prefix);
        if is_session {
            self.add_session_events(line, time);
        }
        // The scanner cuts a timestamp off the key only at the line's end. One elsewhere stays in the key,
        // and the fast path would ignore it.
        let is_undated = |tail| time.is_none() || memchr::memmem::find(tail, b"|T").is_none();
        // The scanner takes the first colon and the next bar for the value's edges, which a name or a member may hold.
        let has_scanned_value = matches!(&line.samples[..], [only] if only.values.len() == scanned.value().len());
        let as_sent = scanned.key().filter(|key| has_scanned_value && is_undated(key.1));
        let mut routes = SmallVec::<[(Type, Route); 1]>::new();
        for sample in &line.samples {
            if routes.iter().all(|route| route.0 != sample.kind) {
                routes.push((sample.kind, self.shard.route(line, sample, as_sent, is_session)?));
            }
        }
        Ok(MappedLine::Metric(RoutedSamples { routes, samples: line.samples.iter().copied().collect(), time }))
    }

    /// `None` for a blank line.
    #[inline(never)]
    pub(super) fn add_mapped(&mut self, line: &MappedLine) -> Option<Result<(), Reason>> {
        let result = match line {
            MappedLine::Blank => return None,
            MappedLine::Event => {
                self.shard.shared.metrics.events.increment(1);
                Ok(())
            }
            MappedLine::Rejected(reason) => Err(*reason),
            MappedLine::Metric(line) => self.add_routed(line),
        };
        Some(result.inspect_err(|reason| self.rejected[*reason as usize] += 1))
    }

    fn add_routed(&mut self, RoutedSamples { routes, samples, time }: &RoutedSamples) -> Result<(), Reason> {
        let mut targets = SmallVec::<[_; 2]>::new();
        for (kind, route) in routes {
            let SampleTarget { cell, format } = self.shard.admit(route, self.uptime)?;
            for Sample { values, weight, .. } in samples.iter().filter(|sample| sample.kind == *kind) {
                targets.push((
                    SampleTarget { cell, format: SampleFormat { weight: *weight, ..format } },
                    values.as_bytes(),
                ));
            }
        }
        self.add_samples(&targets, *time)
    }

    /// A heartbeat counts even if its set is dropped by a rule, or refused by a limit on series.
    fn add_session_events(&mut self, line: &MetricLine, time: Option<Micros>) {
        let settings = &self.shard.shared.settings;
        let Ok(parse::Identity { name, .. }) = parse::identity(line, &settings.limits) else { return };
        let pool = name.get(settings.sessions.prefix.len()..).unwrap_or_default();
        let (pool, ends) = pool.strip_suffix(".end").map_or((pool, false), |pool| (pool, true));
        let clocks = &self.shard.shared.clocks;
        let time = self.session_time.get_or_insert_with(|| clocks.next_session_time(self.now)).of_event(time);
        if SessionEvent::is_pool_name(pool) {
            for sample in line.samples.iter().filter(|sample| sample.kind == Type::Set) {
                self.shard.add_event(pool, sample.values, time, ends);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::aggregate::Aggregator;
    use crate::parse::Scanner;

    #[test]
    fn a_line_is_mapped_once_for_each_type_and_each_sample_keeps_its_rate() {
        let (aggregator, now) = (Aggregator::new(Arc::default(), Default::default()), 1_800_000_000_000_000);
        let (intake, line) = (aggregator.intake(), format!("a{}|#k:v", ":1|c:5|ms:1|c|@0.5".repeat(1000)));
        let mapped = intake.burst(now).map_line(&Scanner::new(line.as_bytes()).next_group().unwrap()[0]);
        assert_eq!(mapped.routes().count(), 2);
        assert_eq!(intake.burst(now).add_mapped(&mapped), Some(Ok(())));
        let page = aggregator.next_chunk(&mut aggregator.begin_scrape(now)).unwrap();
        assert!(page.contains("a{k=\"v\"} 3000\n"), "{page}");
    }
}
