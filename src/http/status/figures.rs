//! Reads the daemon's own metrics back from their Prometheus text, so that nothing is counted twice.

use std::collections::BTreeMap;

/// Each sample's name without `tallyd_`, its labels as written, and its value.
pub(super) struct Figures<'a>(Vec<(&'a str, &'a str, f64)>);

impl<'a> Figures<'a> {
    pub fn read(page: &'a str) -> Figures<'a> {
        let sample = |line: &'a str| {
            let (series, value) = line.strip_prefix("tallyd_")?.rsplit_once(' ')?;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            Some((name, labels, value.parse().ok()?))
        };
        Figures(page.lines().filter_map(sample).collect())
    }

    /// The sum over all labels; 0 if there is no such metric.
    pub fn total(&self, name: &str) -> u64 {
        self.0.iter().filter(|sample| sample.0 == name).map(|sample| sample.2 as u64).sum()
    }

    /// The sum for each value of one label.
    pub fn by(&self, name: &str, key: &str) -> BTreeMap<String, u64> {
        let mut sums = BTreeMap::new();
        for (_, labels, value) in self.0.iter().filter(|sample| sample.0 == name) {
            *sums.entry(label(labels, key).unwrap_or_default()).or_default() += *value as u64;
        }
        sums
    }

    /// As [`Figures::by`], without the zeros.
    pub fn above_zero(&self, name: &str, key: &str) -> BTreeMap<String, u64> {
        self.by(name, key).into_iter().filter(|sum| sum.1 > 0).collect()
    }
}

/// A label's value is escaped as a JSON string is.
fn label(mut labels: &str, wanted: &str) -> Option<String> {
    loop {
        let (key, rest) = labels.split_once('=')?;
        let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
        let value = strings.next()?.ok()?;
        if key == wanted {
            return Some(value);
        }
        labels = rest.get(strings.byte_offset() + 1..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_by_a_label_whatever_its_text() {
        let page = "# HELP tallyd_a_total 9\ntallyd_a_total{name=\"x\\\",why=\\\" {\",why=\"b\"} 2\n\
            tallyd_a_total{name=\"y\",why=\"b\"} 3\ntallyd_a_total{name=\"y\",why=\"c\"} 0\ntallyd_b 1.5e3\n";
        let figures = Figures::read(page);
        assert_eq!((figures.total("a_total"), figures.total("b"), figures.total("c")), (5, 1500, 0));
        assert_eq!(figures.above_zero("a_total", "why"), [("b".into(), 5)].into());
        assert_eq!(figures.by("a_total", "name"), [("x\",why=\" {".into(), 2), ("y".into(), 3)].into());
    }
}
