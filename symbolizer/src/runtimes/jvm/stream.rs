//! HotSpot's compressed numbers, which it calls UNSIGNED5, and the line tables that use them.

/// A lower byte is the last of its number.
const FIRST_CONTINUING: u8 = 192;
/// From this version, a stream has no zero bytes: each is one more than it stands for.
const AVOIDS_ZERO_FROM: u32 = 20;

pub(super) struct Stream<'a> {
    bytes: &'a [u8],
    excess: u8,
}

impl<'a> Stream<'a> {
    pub(super) fn new(bytes: &'a [u8], version: u32) -> Self {
        let excess = u8::from(version >= AVOIDS_ZERO_FROM);
        Self { bytes, excess }
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// Of up to five bytes, each of which weighs 64 times as much as the one before.
    pub(super) fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..5 {
            let byte = self.byte()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self.excess)?) << (6 * place));
            if byte < FIRST_CONTINUING {
                break;
            }
        }
        Some(sum)
    }

    fn signed(&mut self) -> Option<i32> {
        let zigzag = self.unsigned()?;
        Some((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// The offset in the bytecode at which each line starts, in order, and whether the table has ended.
    pub(super) fn lines(mut self) -> (Vec<(u32, u32)>, bool) {
        let (mut rows, mut offset, mut line) = (Vec::new(), 0_u32, 0_u32);
        let is_whole = loop {
            let steps = match self.byte() {
                Some(0) => break true,
                Some(0xff) => self.signed().zip(self.signed()),
                packed => packed.map(|it| ((it >> 3).into(), (it & 7).into())),
            };
            let Some((bytes, lines)) = steps else {
                break false;
            };
            (offset, line) = (
                offset.wrapping_add_signed(bytes),
                line.wrapping_add_signed(lines),
            );
            rows.push((offset, line));
        };
        rows.sort_by_key(|&(offset, _)| offset);
        rows.dedup_by_key(|&mut (offset, _)| offset);
        (rows, is_whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_in_both_encodings() {
        for (bytes, version, expected) in [
            (&[0][..], 17, Some(0)),
            (&[191], 17, Some(191)),
            (&[192, 1], 17, Some(256)),
            (
                &[255, 255, 255, 255, 200],
                8,
                Some(255 * 266_305 + (200 << 24)),
            ),
            (&[192], 17, None),
            (&[1], 21, Some(0)),
            (&[192, 2], 21, Some(255)),
            (&[0], 21, None),
        ] {
            assert_eq!(
                Stream::new(bytes, version).unsigned(),
                expected,
                "{bytes:?}"
            );
        }
    }

    #[test]
    fn lines_come_in_the_order_of_the_bytecode() {
        let table = [0xff, 0, 20, 9 << 3 | 2, 0xff, 9, 1, 0];
        let rows = vec![(0, 10), (4, 11), (9, 12)];
        assert_eq!(Stream::new(&table, 11).lines(), (rows, true));
        assert_eq!(
            Stream::new(&table[..6], 11).lines(),
            (vec![(0, 10), (9, 12)], false)
        );
    }
}
