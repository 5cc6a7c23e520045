//! A spelling of a fixed size, which is hashed and compared without a loop or a branch.

/// The bytes of a line around its value, and then newlines, which no line holds.
#[derive(Clone, Copy, Debug)]
#[repr(align(8))]
pub struct Short(pub [u8; Short::BYTES]);

/// Derived, this would be a call to `memcmp`.
impl PartialEq for Short {
    #[inline(always)]
    fn eq(&self, other: &Short) -> bool {
        let words = |short: &Short| -> [u64; Short::BYTES / 8] {
            std::array::from_fn(|place| u64::from_ne_bytes(short.0.as_chunks().0[place]))
        };
        words(self).into_iter().zip(words(other)).fold(0, |differs, (one, other)| differs | (one ^ other)) == 0
    }
}

impl Short {
    pub(super) const BYTES: usize = 48;
    pub(super) const FILLER: u8 = b'\n';

    /// `None` if they do not fit.
    pub fn join(head: &[u8], tail: &[u8]) -> Option<Short> {
        let mut bytes = [Short::FILLER; Short::BYTES];
        let (first, second) = bytes.get_mut(..head.len() + tail.len())?.split_at_mut(head.len());
        first.copy_from_slice(head);
        second.copy_from_slice(tail);
        Some(Short(bytes))
    }
}
