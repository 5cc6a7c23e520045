//! History as a [`Source`]. It reads through the planner, and pushes sums and merges of sketches down to it.
//!
//! A bucket is stamped at its end, and the open one at the last flush. What buckets give directly is a
//! [`Measure`]. Any other function sees the series' value at the end of each bucket as a sample.

mod amounts;
mod columns;
mod extent;
mod levels;
mod measure;
mod presence;
mod select;
mod sketches;
mod sliding;
mod timeline;
mod up;

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use async_trait::async_trait;

use super::context::Context;
use super::functions::WindowCall;
use super::labels::BOUND;
use super::naming::{Part, with_label_names};
use super::prefixes::prefixes;
use super::series::{ABSENT, Millis, Samples, Series, Sink, seconds};
use super::source::{Reading, Request, SampleSink, Source};
use super::{Error, Promql};
use crate::history::CoarseNames;
use crate::model::Micros;
use crate::query::Member;
use crate::query::plan::Horizon;
use extent::{Extent, Frontier, time_of};
use measure::{Figure, Measure};
use select::{Family, Scope, gone_from};

/// What sampling takes for each bucket: its time, its window and a few values.
const BYTES_PER_SAMPLE: usize = 128;

/// What was read for one group.
#[derive(Default)]
struct Rows {
    /// For each value of the metric's own label, a value for each window.
    columns: Vec<Vec<f64>>,
    /// The first point of the plan that has samples. Beyond the last if none has.
    first_point: usize,
    unreadable: Vec<Range<usize>>,
}

/// Is given the position of a group, and its rows.
type RowsSink<'a> = dyn FnMut(usize, Rows) -> Result<(), Error> + Send + 'a;

/// For one query, all of whose selectors see the same moment.
pub struct Stored<'a> {
    promql: &'a Promql,
    now: Micros,
    /// A query without selectors does not need the store.
    horizon: OnceLock<(Horizon, Frontier, CoarseNames)>,
    buckets: AtomicU64,
}

impl Stored<'_> {
    pub fn new(promql: &Promql, now: Micros) -> Stored<'_> {
        Stored { promql, now, horizon: OnceLock::new(), buckets: AtomicU64::new(0) }
    }

    fn count_buckets(&self, more: u64) -> Result<(), Error> {
        self.promql.engine.check_buckets(self.buckets.fetch_add(more, Relaxed) + more)
    }

    /// The extent for a request with windows of this length, and where to look for its series.
    async fn extent(&self, request: &Request<'_>, length: Millis) -> Result<(Extent, Scope), Error> {
        let engine = &self.promql.engine;
        let (horizon, frontier, coarse) = match self.horizon.get() {
            Some(known) => known,
            None => {
                let frontier =
                    Frontier { last_flush: (self.promql.last_flush)(), complete: engine.complete_until(self.now) };
                let new = (engine.horizon(self.now)?, frontier, engine.coarse_names()?);
                self.horizon.get_or_init(|| new)
            }
        };
        let span = request.grid.start - length..request.grid.end();
        let mut horizon = horizon.clone();
        let prefixes =
            prefixes(engine, &self.promql.naming, &with_label_names(request.selector), request.context).await?;
        if !coarse.is_empty() {
            let is_named = |prefix: &str| prefixes.iter().any(|own| own.starts_with(prefix) || prefix.starts_with(own));
            horizon = horizon.complete_only_from(coarse.complete_from(is_named));
        }
        let extent = Extent::new(horizon, *frontier, span.start);
        extent.note_gaps(&span, request.context);
        let minutes = extent.bucket_at(span.start - 1).start..extent.bucket_at(span.end).end;
        Ok((extent, Scope { prefixes, minutes }))
    }

    /// Gives each series' value at the end of each bucket in some windows.
    async fn sample(
        &self,
        family: Family,
        extent: &Extent,
        windows: &[Range<Millis>],
        context: &Context,
        sink: &mut SampleSink<'_>,
    ) -> Result<(), Error> {
        let times = extent.stamps(windows);
        if times.is_empty() {
            return Ok(());
        }
        let _held = context.hold_bytes(times.len() * BYTES_PER_SAMPLE)?;
        let mut with_times = |series: Series| {
            let samples = Samples::of(&series, |at| times[at]);
            sink(series.labels, samples)
        };
        let measure = Measure::bare(&family.metric, 0);
        self.measure(family, measure, (extent, &times), context, &mut with_times).await
    }

    async fn apply_to_samples(
        &self,
        family: Family,
        call: &WindowCall,
        (extent, ends): (&Extent, &[Millis]),
        context: &Context,
        sink: &mut Sink<'_>,
    ) -> Result<(), Error> {
        let windows = extent.windows_for(call, ends);
        let is_covered = |window: &Range<Millis>| {
            let minutes = extent.bucket_at(window.start).start..extent.bucket_at(window.end - 1).end;
            family.metric.part == Part::Gauge || extent.horizon.coverage.within(minutes).next().is_some()
        };
        let are_covered: Vec<bool> = windows.iter().map(is_covered).collect();
        let mut apply = |labels, samples: Samples| {
            let series = Series { labels, values: call.apply(&samples, windows.iter().cloned(), context)? };
            sink(series.map(|at, value| if are_covered[at] { value } else { ABSENT }))
        };
        self.sample(family, extent, &windows, context, &mut apply).await
    }
}

#[async_trait]
impl Source for Stored<'_> {
    async fn read(&self, request: Request<'_>, reading: Reading<'_>, sink: &mut Sink<'_>) -> Result<(), Error> {
        let Request { context, grid, .. } = request;
        let (extent, scope) =
            self.extent(&request, if let Reading::Window(call) = reading { call.length } else { 0 }).await?;
        let direct = |call: &WindowCall, part| Measure::of(call.function, part, call.length);
        let can_sum = |part, member: &Member| match (reading, part) {
            // For a set, this is its union.
            (Reading::Window(call), _) => part != Part::Gauge && direct(call, part).is_some(),
            (_, Part::Gauge) => true,
            (_, Part::Set | Part::Quantiles) => false,
            // The total of a series that goes must leave the sum.
            _ => time_of(gone_from(member)) > grid.end(),
        };

        let (mut held, ends) = (context.hold(), Vec::from_iter(grid.times()));
        let families = self.select(&request, scope, can_sum, &mut held).await?;
        if let Some(labels) = self.promql.naming.up(request.selector).filter(|_| families.is_empty()) {
            return sink(Series { labels, values: up::values(&extent, reading, &ends, context)? });
        }
        for family in families {
            let (bare, times) = (Measure::bare(&family.metric, grid.step), (&extent, &ends[..]));
            match reading {
                Reading::Value => self.measure(family, bare, times, context, sink).await?,
                Reading::Timestamp => {
                    let is_gauge = family.metric.part == Part::Gauge;
                    let stamp = |at: usize, _| {
                        seconds(
                            if is_gauge { extent.end_of_buckets(ends[at]) } else { ends[at] }
                                .min(extent.history.end)
                                .min(ends[at]),
                        )
                    };
                    self.measure(family, bare, times, context, &mut |series: Series| sink(series.map(stamp))).await?;
                }
                Reading::Window(call) => match direct(call, family.metric.part) {
                    Some(measure) => self.measure(family, measure, times, context, sink).await?,
                    None => self.apply_to_samples(family, call, times, context, sink).await?,
                },
            }
        }
        Ok(())
    }

    async fn samples(&self, request: Request<'_>, length: Millis, sink: &mut SampleSink<'_>) -> Result<(), Error> {
        let ((extent, scope), mut held) = (self.extent(&request, length).await?, request.context.hold());
        let window = request.grid.start - length..request.grid.start;
        for family in self.select(&request, scope, |_, _| false, &mut held).await? {
            self.sample(family, &extent, std::slice::from_ref(&window), request.context, sink).await?;
        }
        Ok(())
    }

    async fn quantiles(
        &self,
        request: Request<'_>,
        length: Millis,
        quantiles: &[f64],
        sink: &mut Sink<'_>,
    ) -> Result<bool, Error> {
        if request.selector.on(BOUND).next().is_some() {
            return Ok(false);
        }
        // One bound, so that timers merge whatever buckets their rules list.
        let selector = request.selector.with_equal(BOUND, "+Inf");
        let (request, context) = (Request { selector: &selector, ..request }, request.context);
        let ((extent, scope), mut held) = (self.extent(&request, length).await?, context.hold());
        if !self.has_timers(&scope)? {
            return Ok(false);
        }
        let mut families = self.select(&request, scope, |_, _| true, &mut held).await?;
        let (Some(mut family), None) = (families.pop(), families.pop()) else { return Ok(false) };
        if family.metric.part != Part::Buckets {
            return Ok(false);
        }
        family.metric.own_label = "";
        family.metric.own_values = vec![Default::default()];
        let (measure, ends) = (
            Measure { figure: Figure::Quantile(quantiles), length, is_bare: false },
            Vec::from_iter(request.grid.times()),
        );
        self.measure(family, measure, (&extent, &ends), context, sink).await.map(|()| true)
    }
}
