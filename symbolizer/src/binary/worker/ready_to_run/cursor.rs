//! Reads the two kinds of compressed number in a .NET image.

/// The bytes from a place to the end of what holds it.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub(super) fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    pub(super) fn skipping(self, count: usize) -> Option<Self> {
        self.0.get(count..).map(Self)
    }

    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// A little-endian number of up to four bytes.
    pub(super) fn fixed(&mut self, bytes: usize) -> Option<u32> {
        let bytes = self.take(bytes)?.iter().rev();
        Some(bytes.fold(0, |value, &byte| value << 8 | u32::from(byte)))
    }

    /// ECMA-335's kind: big-endian, with 0, 10 or 110 in the top bits for one, two or four bytes.
    pub(super) fn compressed(&mut self) -> Option<u32> {
        let first = self.byte()?;
        let (mask, more) = match first.leading_ones() {
            0 => (0x7f, 0),
            1 => (0x3f, 1),
            2 => (0x1f, 3),
            _ => return None,
        };
        let rest = self.take(more)?.iter();
        Some(rest.fold(u32::from(first & mask), |value, &byte| {
            value << 8 | u32::from(byte)
        }))
    }

    /// The same with its sign in the lowest bit.
    pub(super) fn compressed_signed(&mut self) -> Option<i64> {
        let bits = [6, 13, 28].get(self.0.first()?.leading_ones() as usize)?;
        let value = i64::from(self.compressed()?);
        Some((value >> 1) - ((value & 1) << bits))
    }

    /// ReadyToRun's kind: little-endian, with a one in the low bits for each further byte.
    pub(super) fn native(&mut self) -> Option<u32> {
        match self.0.first()?.trailing_ones() {
            more @ 0..4 => Some(self.fixed(more as usize + 1)? >> (more + 1)),
            4 => self.byte().and_then(|_| self.fixed(4)),
            _ => None,
        }
    }

    /// The same with its sign in the highest bit.
    pub(super) fn native_signed(&mut self) -> Option<i32> {
        let unused = 32u32.saturating_sub(7 * (self.0.first()?.trailing_ones() + 1));
        Some((self.native()? << unused).cast_signed() >> unused)
    }
}

#[cfg(test)]
#[test]
fn numbers_of_every_length_are_read() {
    // The examples of ECMA-335, II.23.2.
    assert_eq!(Cursor(&[0x7f]).compressed(), Some(0x7f));
    assert_eq!(Cursor(&[0xae, 0x57]).compressed(), Some(0x2e57));
    assert_eq!(Cursor(&[0xc0, 0, 0x40, 0]).compressed(), Some(0x4000));
    assert_eq!(Cursor(&[0x7b]).compressed_signed(), Some(-3));
    assert_eq!(Cursor(&[0x80, 0x01]).compressed_signed(), Some(-8192));
    assert_eq!(Cursor(&[0xc0, 0]).compressed(), None);

    assert_eq!(Cursor(&[0xfe]).native(), Some(127));
    assert_eq!(Cursor(&[0x01, 0x02]).native(), Some(128));
    assert_eq!(Cursor(&[0x0f, 1, 0, 0, 0x80]).native(), Some(0x8000_0001));
    assert_eq!(Cursor(&[0xfe]).native_signed(), Some(-1));
    assert_eq!(Cursor(&[0x01, 0xfe]).native_signed(), Some(-128));
    assert_eq!(Cursor(&[0x1f, 0, 0, 0, 0]).native(), None);
}
