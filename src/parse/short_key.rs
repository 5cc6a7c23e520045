//! A line's key, padded to a fixed size so that it is hashed and compared without a loop or a branch.

/// The line without its value. The padding is newlines, since no line holds one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShortKey(pub [u8; ShortKey::BYTES]);

impl ShortKey {
    pub(super) const BYTES: usize = 64;
    pub(super) const FILLER: u8 = b'\n';

    /// `None` if they do not fit.
    #[inline]
    pub fn join(head: &[u8], tail: &[u8]) -> Option<ShortKey> {
        let mut bytes = [ShortKey::FILLER; ShortKey::BYTES];
        let (first, second) = bytes.get_mut(..head.len() + tail.len())?.split_at_mut(head.len());
        first.copy_from_slice(head);
        second.copy_from_slice(tail);
        Some(ShortKey(bytes))
    }
}
