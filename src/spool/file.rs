//! One batch, one file. Every format starts with `TLYD`, a CRC-32 of all that follows it, and the
//! format as two bytes. Numbers are little-endian. Then come:
//!
//! - in format 1, the header, and one item after another;
//! - in format 2, the header, and the items in columns.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::columns;

use crate::model::{Batch, Damaged, Entry, Header, Item, Items, Series, SessionEvent, Steps, codec};

const MAGIC: &[u8; 4] = b"TLYD";
pub(super) const FORMAT: u16 = 2;
/// The format is within this many bytes of a file's start.
pub(super) const START_BYTES: usize = 10;
pub(super) const PARTIAL: &str = "partial";

/// The part of a file's name that gives its position in the queue, so that start-up reads no batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BatchName {
    pub order: u64,
    pub writer: u64,
    pub first: u64,
    pub last: u64,
}

/// The extensions of files.
pub(super) const UNSENT: &str = "unsent";
pub(super) const STORED: &str = "stored";
pub(super) const DAMAGED: &str = "damaged";

impl BatchName {
    pub fn of(order: u64, header: &Header) -> BatchName {
        BatchName { order, writer: header.writer, first: header.first, last: header.last }
    }

    pub fn path(self, dir: &Path, extension: &str) -> PathBuf {
        let BatchName { order, writer, first, last } = self;
        dir.join(format!("{order:012}-{writer}-{first}-{last}.{extension}"))
    }

    pub fn parse(stem: &str) -> Option<BatchName> {
        let numbers: Vec<u64> = stem.split('-').map(str::parse).collect::<Result<_, _>>().ok()?;
        let [order, writer, first, last] = numbers[..] else { return None };
        (first <= last).then_some(BatchName { order, writer, first, last })
    }
}

/// The bytes of a spool file.
pub fn encode(batch: &Batch) -> Vec<u8> {
    let mut bytes = [MAGIC, &[0; 4][..], &FORMAT.to_le_bytes()].concat();
    codec::put(&mut bytes, &batch.header);
    columns::encode(&batch.items, &mut bytes);
    let checksum = crc32fast::hash(&bytes[8..]);
    bytes[4..8].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// The file appears whole or not at all.
pub(super) fn write(dir: &Path, name: BatchName, bytes: &[u8], sync: bool) -> io::Result<()> {
    let partial = dir.join(PARTIAL);
    let write = || {
        let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
        file.write_all(bytes)?;
        if sync {
            file.sync_data()?;
        }
        fs::rename(&partial, name.path(dir, UNSENT))
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))?;
    if sync {
        // The batch is in place whether or not this works.
        drop(fs::File::open(dir).and_then(|dir| dir.sync_all()));
    }
    Ok(())
}

pub(super) fn read(path: &Path, name: BatchName) -> io::Result<Batch> {
    let is_as_named = |batch: &Batch| BatchName::of(name.order, &batch.header) == name;
    decode(&fs::read(path)?).ok().filter(is_as_named).ok_or(io::Error::other(Damaged))
}

/// The format that the start of a file claims.
pub(super) fn format_of(start: &[u8]) -> Option<u16> {
    Some(u16::from_le_bytes(*start.get(8..)?.first_chunk()?))
}

/// The format of a file, and what follows it, if the checksum holds.
pub(super) fn open_envelope(bytes: &[u8]) -> Option<(u16, &[u8])> {
    let (checksum, rest) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
    let (format, body) = rest.split_first_chunk()?;
    (crc32fast::hash(rest) == u32::from_le_bytes(*checksum)).then_some((u16::from_le_bytes(*format), body))
}

/// Reads the bytes of a spool file.
pub fn decode(bytes: &[u8]) -> Result<Batch, Damaged> {
    let (format, mut body) = open_envelope(bytes).ok_or(Damaged)?;
    let header: Header = codec::take(&mut body)?;
    let items = match format {
        1 => items_of_format_1(body)?,
        FORMAT => columns::decode(body)?,
        _ => return Err(Damaged),
    };
    Some(items.seal(header.writer, header.first..=header.last, header.sealed))
        .filter(|batch| batch.header == header)
        .ok_or(Damaged)
}

/// An entry starts with 0, and a session event with 1.
fn items_of_format_1(mut bytes: &[u8]) -> Result<Items, Damaged> {
    let mut items = Items::default();
    while let Some(tag) = bytes.split_off_first() {
        items.push(match tag {
            0 => {
                let (series, minute, steps, value) = codec::take(&mut bytes)?;
                Item::Entry(Entry { series: Series::from_text(series), minute, steps: Steps::from_bits(steps), value })
            }
            1 => {
                let (pool, id, time, ttl) = codec::take(&mut bytes)?;
                Item::Session(SessionEvent { pool, id, time, ttl })
            }
            _ => return Err(Damaged),
        });
    }
    Ok(items)
}
