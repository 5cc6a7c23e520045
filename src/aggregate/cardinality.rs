//! Which names are busiest, and which names and tags make the most series.

use std::cmp::Reverse;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::catalog::Catalog;
use super::for_each_id;
use crate::collections::Table;
use crate::model::{Series, Set};

/// Of this daemon's live series.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cardinality {
    /// The names with the most samples.
    pub busiest: Vec<NameUse>,
    /// The names with the most series.
    pub widest: Vec<NameUse>,
    /// The tags with the most distinct values under one name.
    pub tags: Vec<TagUse>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct NameUse {
    pub name: String,
    pub series: u64,
    /// Since the daemon admitted these series.
    pub samples: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TagUse {
    pub name: String,
    pub tag: String,
    /// Estimated, past a thousand.
    pub values: u64,
}

pub(super) fn measure(catalog: &Mutex<Catalog>, most: usize) -> Cardinality {
    let (mut names, mut tags) = (Table::<(u64, u64)>::default(), Table::<Set, u32>::default());
    let count = |catalog: &mut Catalog, id| {
        let Some(entry) = catalog.series.get(id).filter(|entry| entry.cells > 0) else { return };
        let series = Series::from_text(catalog.series.text(id));
        let name = names.find_or_insert((), series.name(), || (0, 0));
        names[name] = (names[name].0 + 1, names[name].1 + entry.samples);
        for (key, value) in series.tags() {
            let tag = tags.find_or_insert(name, key, Set::default);
            tags[tag].add(value.as_bytes());
        }
    };
    for_each_id(catalog, |catalog| catalog.series.id_bound(), count);
    let name_use = |(_, id)| NameUse { name: names.text(id).into(), series: names[id].0, samples: names[id].1 };
    let widest_tags = top(tags.id_bound(), most, |id| tags[id].unique());
    let tag_use = |(values, id)| TagUse { name: names.text(tags.prefix(id)).into(), tag: tags.text(id).into(), values };
    Cardinality {
        busiest: top(names.id_bound(), most, |id| names[id].1).into_iter().map(name_use).collect(),
        widest: top(names.id_bound(), most, |id| names[id].0).into_iter().map(name_use).collect(),
        tags: widest_tags.into_iter().map(tag_use).collect(),
    }
}

/// The highest scores, with their ids.
fn top(ids: u32, most: usize, mut score: impl FnMut(u32) -> u64) -> Vec<(u64, u32)> {
    let mut scores: Vec<_> = (0..ids).map(|id| (score(id), id)).collect();
    scores.sort_unstable_by_key(|&(score, id)| (Reverse(score), id));
    scores.truncate(most);
    scores
}
