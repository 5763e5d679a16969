//! V8's tables from code to source.

/// A place in a script, and the inlined call that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position(pub u64);

impl Position {
    /// In characters. The positions in V8's own code have none.
    pub(super) fn script_offset(self) -> Option<u32> {
        let offset = (self.0 >> 1) as u32 & ((1 << 30) - 1);
        offset.checked_sub(1).filter(|_| self.0 & 1 == 0)
    }

    pub(super) fn inlining(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Numbers of seven bits a byte, lowest first.
pub(super) fn numbers(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let numbers = bytes.split_inclusive(|byte| byte & 0x80 == 0);
    numbers.map(|bytes| {
        bytes
            .iter()
            .rfold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
    })
}

fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed()
}

/// The offset in the code from which each position holds, in order. The table has a step for each of the two.
pub(super) fn decode(table: &[u8], has_unsigned_steps: bool) -> Vec<(u32, Position)> {
    let (mut numbers, mut rows) = (numbers(table), Vec::new());
    // The function's entry comes before its first bytecode.
    let (mut offset, mut position) = (-1_i64, 0_u64);
    while let Some((step, change)) = numbers.next().zip(numbers.next()) {
        // The sign, or else the two lowest bits, say whether the position is a statement's.
        let step = if has_unsigned_steps {
            step >> 2
        } else {
            step >> 1
        };
        offset = offset.saturating_add(step.cast_signed());
        position = position.wrapping_add_signed(signed(change));
        rows.push((offset.clamp(0, u32::MAX.into()) as u32, Position(position)));
    }
    rows
}

/// What holds at `offset`, in rows that are in order.
pub(super) fn find<T: Copy>(rows: &[(u32, T)], offset: u32) -> Option<T> {
    let earlier = &rows[..rows.partition_point(|&(start, _)| start <= offset)];
    Some(earlier.last()?.1)
}

#[cfg(test)]
#[test]
fn both_encodings_give_the_same_rows() {
    // 5 bytes on, a statement at character 99. Then 2 more, an expression a character before it.
    let (older, newer) = ([10, 0x90, 3, 5, 3], [5 << 2 | 1, 0x90, 3, 2 << 2, 3]);
    for rows in [decode(&older, false), decode(&newer, true)] {
        let offsets = rows
            .iter()
            .map(|(at, it)| (*at, it.script_offset(), it.inlining()));
        assert!(
            offsets.eq([(4, Some(99), None), (6, Some(98), None)]),
            "{rows:?}"
        );
    }
}
