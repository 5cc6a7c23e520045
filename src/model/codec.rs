//! The primitives of every stored format: postcard's varints, floats and length-prefixed bytes.
//! postcard's wire format is stable by its specification.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("stored bytes are damaged")]
pub struct Damaged;

/// Most varints are one byte, which is pushed without a call to `memcpy`.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline(always)]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

#[inline]
pub fn put<T: Serialize + ?Sized>(out: &mut Vec<u8>, value: &T) {
    postcard::serialize_with_flavor(value, Append(out)).expect("writing to memory cannot fail");
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, &bytes.len());
    out.extend_from_slice(bytes);
}

/// Reads a value off the front of `bytes`.
#[inline]
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T, Damaged> {
    let (value, rest) = postcard::take_from_bytes(bytes).map_err(|_| Damaged)?;
    *bytes = rest;
    Ok(value)
}

/// Reads records until the bytes end, or one is damaged.
pub fn records<'a, T>(
    mut bytes: &'a [u8],
    mut read: impl FnMut(&mut &'a [u8]) -> Result<T, Damaged>,
) -> impl Iterator<Item = Result<T, Damaged>> {
    std::iter::from_fn(move || (!bytes.is_empty()).then(|| read(&mut bytes).inspect_err(|_| bytes = &[])))
}

/// Appends the length of `bytes`, and then any that there are under fast zstd.
pub fn put_compressed(out: &mut Vec<u8>, bytes: &[u8]) {
    put(out, &bytes.len());
    if !bytes.is_empty() {
        put_bytes(out, &zstd::bulk::compress(bytes, 1).expect("compressing in memory cannot fail"));
    }
}

/// Reads what [`put_compressed`] wrote, unless it says that it is over `max_bytes`.
pub fn take_compressed(bytes: &mut &[u8], max_bytes: usize) -> Result<Vec<u8>, Damaged> {
    match take(bytes)? {
        0 => Ok(Vec::new()),
        len if len <= max_bytes => zstd::bulk::decompress(take(bytes)?, len).map_err(|_| Damaged),
        _ => Err(Damaged),
    }
}
