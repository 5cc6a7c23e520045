//! Times as people write them, and the hours of a local date.

use std::ops::Range;

use jiff::civil::Date;
use jiff::{Timestamp, tz::TimeZone};

use super::Error;
use crate::model::{Micros, SECOND, Step};
use crate::settings::Period;

/// The first moment of the year 2400.
const LATEST: Micros = 13_569_465_600 * SECOND;

/// RFC 3339, a date (its start, in UTC), Unix seconds, `now`, or an offset from now.
pub fn parse_time(name: &str, text: &str, now: Micros) -> Result<Micros, Error> {
    // A `+` that was not escaped in a URL arrives as a space.
    let restored = text.rsplit_once(' ').map(|(before, after)| format!("{before}+{after}"));
    let time = read(text, now).or_else(|| read(&restored?, now)).filter(|time| (0..LATEST).contains(time));
    time.ok_or_else(|| {
        Error::Invalid(format!(
            "{name}={text} is not a time from 1970 to 2399; write RFC 3339 with its offset (2027-01-01T13:00:00Z), a date, Unix seconds, now, or an offset such as -90m"
        ))
    })
}

fn read(text: &str, now: Micros) -> Option<Micros> {
    let length = |text: &str| text.parse().ok().map(Period::micros);
    match text.strip_prefix("now").unwrap_or(text).split_at_checked(1) {
        None if text == "now" => Some(now),
        Some(("-", offset)) => Some(now - length(offset)?),
        Some(("+", offset)) => Some(now + length(offset)?),
        _ => {
            let seconds =
                text.parse::<f64>().ok().filter(|seconds| seconds.is_finite()).map(|seconds| (seconds * 1e6) as Micros);
            let instant = || {
                text.parse::<Timestamp>()
                    .ok()
                    .or_else(|| Some(date(text)?.to_zoned_datetime(TimeZone::UTC).ok()?.timestamp()))
            };
            seconds.or_else(|| instant().map(Timestamp::as_microsecond))
        }
    }
}

fn date(text: &str) -> Option<Date> {
    Date::strptime("%Y-%m-%d", text).ok().filter(|date| (1970..2400).contains(&date.year()))
}

/// The UTC hours that start within a local date, and the local time at which each does.
pub fn local_day(day: Option<&str>, zone: Option<&str>, now: Micros) -> Result<(Range<u32>, Vec<String>), Error> {
    let unknown = |name| {
        Error::Invalid(format!(
            "tz={name} is not a time zone that this host knows; write an IANA name such as America/Sao_Paulo"
        ))
    };
    let zone = zone.map_or(Ok(TimeZone::UTC), |name| {
        TimeZone::get(&name.replace(' ', "+")).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| unknown(name))
    })?;
    let invalid = || {
        Error::Invalid(format!(
            "date={} is not a date from 1970 to 2399; write one such as 2027-01-31",
            day.unwrap_or_default()
        ))
    };
    let today = || zone.to_datetime(Timestamp::from_microsecond(now).unwrap_or_default()).date();
    let day = day.map_or_else(|| Some(today()), date).ok_or_else(invalid)?;
    let first_hour = |day: Date| {
        Some(
            Step::Hour
                .bucket_at(
                    day.to_zoned_datetime(zone.clone()).ok()?.timestamp().as_microsecond() + Step::Hour.length() - 1,
                )
                .index,
        )
    };
    let hours = first_hour(day).ok_or_else(invalid)?..day.tomorrow().ok().and_then(first_hour).ok_or_else(invalid)?;
    let labels = hours
        .clone()
        .map(|hour| zone.to_datetime(Step::Hour.bucket(hour).timestamp()).strftime("%H:%M").to_string())
        .collect();
    Ok((hours, labels))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_spelling_of_a_time() {
        let midnight = 1_798_761_600 * SECOND;
        let now = midnight + 5400 * SECOND;
        for text in [
            "2027-01-01",
            "2027-01-01T00:00:00Z",
            "2027-01-01T02:00:00 02:00",
            "2027-01-01 02:00:00+02:00",
            "1798761600",
            "-90m",
            "now-1h30m",
        ] {
            assert_eq!(parse_time("from", text, now).unwrap(), midnight, "{text}");
        }
        for text in ["", "01/02/2027", "2027-01-01T00:00:00", "1798761600000", "-5", "nan", "é"] {
            assert!(parse_time("from", text, now).is_err(), "{text}");
        }
    }

    #[test]
    fn a_local_day_has_its_own_hours() {
        let labels = |day, zone| local_day(Some(day), Some(zone), 0).unwrap().1;
        let spring = labels("2027-03-14", "America/New_York");
        assert_eq!((spring.len(), &spring[1..3]), (23, &["01:00".to_owned(), "03:00".to_owned()][..]));
        let autumn = labels("2027-11-07", "America/New_York");
        assert_eq!((autumn.len(), &autumn[1..3]), (25, &["01:00".to_owned(), "01:00".to_owned()][..]));
        let india = labels("2027-01-01", "Asia/Kolkata");
        assert_eq!((india.len(), india[0].as_str(), india[5].as_str()), (24, "00:30", "05:30"));
    }
}
