//! The index of series. It is kept in two orders: by text, and by the hour of each one's last sample.

use std::ops::Range;

use super::series_cache::HourSpan;
use crate::model::Series;
use crate::store::Error;

/// A series, as the index has it.
#[derive(Clone, Debug, PartialEq)]
pub struct IndexEntry {
    pub series: Series,
    /// The indexes of the hours with its first and its last sample. The real ones may lie between them.
    pub first_hour: u32,
    pub last_hour: u32,
    /// Its id in the embedded store, which spares a read the look-up.
    pub(super) id: Option<u32>,
}

impl IndexEntry {
    /// For reading a series without a look at the index, such as a counter that only an application writes.
    pub fn unlisted(series: Series) -> IndexEntry {
        IndexEntry { series, first_hour: 0, last_hour: u32::MAX, id: None }
    }

    pub(super) fn is_unlisted(&self) -> bool {
        self.last_hour == u32::MAX
    }

    pub(super) fn hours(&self) -> HourSpan {
        HourSpan { first: self.first_hour, last: self.last_hour }
    }

    pub fn overlaps(&self, hours: &Range<u32>) -> bool {
        self.first_hour < hours.end && self.last_hour >= hours.start
    }
}

/// What a store can test as it scans its index, on the text of a series.
#[derive(Clone, Debug, Default)]
pub struct IndexFilter {
    pub prefix: String,
    /// Each must be somewhere in the text, as [`Series::tag_text`] is in every series with that tag.
    pub substrings: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct IndexPage<T = Series> {
    /// In order by text, with none left out before the last.
    pub series: Vec<T>,
    pub more: bool,
}

/// A position in one partition of the index by time: among the series whose last sample is in `hour`,
/// after the one whose text is `after`.
#[derive(Clone, Debug, PartialEq)]
pub struct TimeCursor {
    pub partition: usize,
    pub hour: u32,
    pub after: String,
    /// Whether the scan goes on to earlier hours.
    pub is_descending: bool,
}

/// The series that a scan found, and where it goes on, unless it is over.
pub type TimePage = (Vec<IndexEntry>, Option<TimeCursor>);

pub trait SeriesIndex: Send + Sync {
    /// Up to about `limit` series whose text starts with `prefix`, from the one after `after`.
    fn list_entries(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage<IndexEntry>, Error>;

    /// The partitions of the index that can have series with this prefix.
    fn partitions(&self, prefix: &str) -> Range<usize>;

    /// Moves each cursor past about `limit` series with the filter's prefix, and gives those that pass the filter.
    fn scan_by_time(&self, filter: &IndexFilter, cursors: &[TimeCursor], limit: usize) -> Result<Vec<TimePage>, Error>;

    /// Whether each series has a sample in this hour or later.
    fn contains(&self, series: &[Series<&str>], since_hour: u32) -> Result<Vec<bool>, Error>;

    /// How many series have a sample in this hour or later.
    fn count(&self, since_hour: u32) -> Result<u64, Error>;

    fn find(&self, series: &Series) -> Result<Option<IndexEntry>, Error> {
        Ok(self.list_entries(series.text(), None, 1)?.series.pop().filter(|entry| entry.series == *series))
    }

    fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<IndexPage, Error> {
        let IndexPage { series, more } = self.list_entries(prefix, after, limit)?;
        Ok(IndexPage { series: series.into_iter().map(|entry| entry.series).collect(), more })
    }
}
