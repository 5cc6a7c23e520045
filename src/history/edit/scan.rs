//! Finds the series of an edit, a page of the index at a time.

use super::{Action, Change, Edit};
use crate::history::{IndexEntry, SeriesIndex};
use crate::model::{Kind, Pattern, Series};
use crate::store::Error;

const SERIES_PER_PAGE: usize = 2048;
const EXAMPLES: usize = 10;

pub struct EditScan {
    /// The parts of the index that are still to be read, the next one last.
    prefixes: Vec<String>,
    after: Option<Series>,
}

impl EditScan {
    pub fn new(edit: &Edit) -> EditScan {
        let prefixes = edit.prefixes.clone().unwrap_or_else(|| vec![String::new()]);
        EditScan { prefixes: prefixes.into_iter().rev().collect(), after: None }
    }

    /// The series that the edit selects, also those that it leaves as they are.
    pub fn next_selected(&mut self, edit: &Edit, index: &dyn SeriesIndex) -> Result<Option<Vec<IndexEntry>>, Error> {
        let Some(prefix) = self.prefixes.last() else { return Ok(None) };
        let page = index.list_entries(prefix, self.after.as_ref().map(Series::text), SERIES_PER_PAGE)?;
        self.after = page.series.last().filter(|_| page.more).map(|last| last.series.clone());
        if self.after.is_none() {
            self.prefixes.pop();
        }
        Ok(Some(page.series.into_iter().filter(|entry| edit.selector.matches(entry.series.borrowed())).collect()))
    }

    /// A page may be empty. `None` after the last.
    pub fn next_page(
        &mut self,
        edit: &Edit,
        index: &dyn SeriesIndex,
    ) -> Result<Option<Vec<(IndexEntry, Action)>>, Error> {
        let with_action = |entry: IndexEntry| edit.action_on_stored(&entry).map(|action| (entry, action));
        Ok(self.next_selected(edit, index)?.map(|page| page.into_iter().filter_map(with_action).collect()))
    }
}

/// What an edit would do now.
#[derive(Debug, Default)]
pub struct EditPreview {
    pub count: u64,
    /// The first few.
    pub examples: Vec<Series>,
    /// How many of `count` are gauges.
    pub gauges: u64,
    /// Those of a rename's `drop_tags` that none of its series has, if it has any series.
    pub unused_keys: Option<Vec<Pattern>>,
}

impl EditPreview {
    pub fn of(edit: &Edit, index: &dyn SeriesIndex) -> Result<EditPreview, Error> {
        let (mut scan, mut preview) = (EditScan::new(edit), EditPreview::default());
        while let Some(page) = scan.next_selected(edit, index)? {
            for entry in page {
                if let Change::Rename { drop_tags, .. } = &edit.change {
                    let unused = preview.unused_keys.get_or_insert_with(|| drop_tags.clone());
                    unused.retain(|keys| !entry.series.tags().any(|tag| keys.matches(tag.0)));
                }
                if edit.action_on_stored(&entry).is_some() {
                    preview.count += 1;
                    preview.gauges += u64::from(entry.series.kind() == Kind::Gauge);
                    preview.examples.extend((preview.examples.len() < EXAMPLES).then_some(entry.series));
                }
            }
        }
        Ok(preview)
    }
}
