//! Cuts a stream into what may be parsed, wherever its reads happen to split it.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Framing {
    /// A newline ends each line.
    Lines,
    /// Four little-endian bytes of length come before each datagram.
    Prefixed,
}

#[derive(Debug, PartialEq)]
pub(super) enum Frame<'a> {
    /// Whole lines, none longer than the second field.
    Whole(&'a [u8], usize),
    /// The start of something too long, and its length as far as it is known. The rest is skipped.
    TooLong(&'a [u8], usize),
}

#[derive(Debug)]
pub(super) struct Frames {
    framing: Framing,
    longest: usize,
    /// The start of a frame whose end has not come.
    held: Vec<u8>,
    /// Bytes still to pass over; for lines, anything but 0 means up to the next newline.
    skip: usize,
}

impl Frames {
    pub fn new(framing: Framing, longest: usize) -> Frames {
        Frames { framing, longest, held: Vec::new(), skip: 0 }
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Frame)) {
        match self.framing {
            Framing::Lines => self.push_lines(bytes, emit),
            Framing::Prefixed => self.push_prefixed(bytes, emit),
        }
    }

    /// The sender has closed the stream in good order: a last line needs no newline.
    pub fn finish(&mut self, emit: &mut dyn FnMut(Frame)) {
        if self.framing == Framing::Lines {
            self.push(b"\n", emit);
        }
    }

    pub fn is_mid_frame(&self) -> bool {
        !self.held.is_empty()
    }

    fn push_lines(&mut self, mut bytes: &[u8], emit: &mut dyn FnMut(Frame)) {
        while !bytes.is_empty() {
            // Lines that end within the limit of a line's start are all short enough.
            let window = &bytes[..bytes.len().min(self.longest.saturating_add(1))];
            if let Some(end) = memchr::memrchr(b'\n', window).filter(|_| self.held.is_empty() && self.skip == 0) {
                emit(Frame::Whole(&bytes[..end], memchr::memchr(b'\n', window).unwrap_or(end)));
                bytes = &bytes[end + 1..];
                continue;
            }
            let end = memchr::memchr(b'\n', bytes);
            if self.skip == 0 {
                self.held.extend_from_slice(&bytes[..end.unwrap_or(bytes.len())]);
                if self.held.len() > self.longest {
                    emit(Frame::TooLong(&self.held, self.held.len()));
                    (self.held, self.skip) = (Vec::new(), 1);
                } else if end.is_some() {
                    emit(Frame::Whole(&self.held, self.held.len()));
                    self.held.clear();
                }
            }
            let Some(end) = end else { return };
            (bytes, self.skip) = (&bytes[end + 1..], 0);
        }
    }

    fn push_prefixed(&mut self, bytes: &[u8], emit: &mut dyn FnMut(Frame)) {
        let skipped = self.skip.min(bytes.len());
        self.skip -= skipped;
        self.held.extend_from_slice(&bytes[skipped..]);
        let mut rest = &self.held[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*length) as usize;
            let (frame, next) = after.split_at(length.min(after.len()));
            if length > self.longest {
                emit(Frame::TooLong(frame, length));
                self.skip = length - frame.len();
            } else if frame.len() == length {
                emit(Frame::Whole(frame, length));
            } else {
                break;
            }
            rest = next;
        }
        let used = self.held.len() - rest.len();
        self.held.drain(..used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_gives_the_same_lines() {
        let mut random = fastrand::Rng::with_seed(5);
        for framing in [Framing::Lines, Framing::Prefixed].repeat(200) {
            let lines: Vec<Vec<u8>> = (0..30).map(|_| vec![random.alphabetic() as u8; random.usize(1..14)]).collect();
            let framed = |line: &Vec<u8>| match framing {
                Framing::Lines => [line, &b"\n"[..]].concat(),
                Framing::Prefixed => [&(line.len() as u32).to_le_bytes(), &line[..]].concat(),
            };
            let (stream, mut frames, mut found) =
                (lines.iter().flat_map(framed).collect::<Vec<_>>(), Frames::new(framing, 10), Vec::new());
            for piece in stream.chunks(random.usize(1..40)) {
                frames.push(piece, &mut |frame| match frame {
                    Frame::Whole(bytes, _) => {
                        found.extend(bytes.split(|byte| *byte == b'\n').map(|line| Some(line.to_vec())))
                    }
                    Frame::TooLong(..) => found.push(None),
                });
            }
            assert_eq!(found, lines.into_iter().map(|line| (line.len() <= 10).then_some(line)).collect::<Vec<_>>());
        }
    }
}
