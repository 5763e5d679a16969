//! The size of each of Ignition's bytecodes, which newer builds do not export.
//!
//! Each list has a digit for each opcode. They come from `Bytecodes::kBytecodeSizes`, which an unstripped
//! build has in its symbol table.

/// The opcodes that widen the operands of the next. The last two do so at a breakpoint.
const WIDER_BY: [u32; 4] = [1, 3, 1, 3];

#[derive(Clone, Copy, Debug)]
pub(super) struct Sizes {
    narrow: &'static str,
    /// How many of its operands a prefix widens.
    scalable: &'static str,
}

pub(super) const NODE_20: Sizes = Sizes {
    narrow: "11111234556212111112442223222111233342244244344333444545333333333333333333333333\
            22221112224554565345556445533333333222215412414342333311142222222222222222222222\
            42335211112112454412211111111111111111",
    scalable: "00000123423101000001331112111000022231133133133222333333222222222222222222222222\
            11110001113443454234423224422222222111102201202221222200031111111111111111111111\
            31224100001001343301100000000000000000",
};

pub(super) const NODE_22: Sizes = Sizes {
    narrow: "11111234556212111112442223222111233342422442443443533444545333333333333333333333\
            33322221112224554565345556445533333333312221154124143423333111422222222222222222\
            2222242335211112112454412211111111111111111",
    scalable: "00000123423101000001331112111000022231311331331332422333333222222222222222222222\
            22211110001113443454234423224422222222201110022012022212222000311111111111111111\
            1111131224100001001343301100000000000000000",
};

pub(super) const NODE_24: Sizes = Sizes {
    narrow: "11111234556212111112444222232221112333424224442444344353344454533333333333333333\
            33333332222112222455456534555644553333333331222115412414342333311142222222222422\
            222222222244235211112112454412211111111111111111",
    scalable: "00000123423101000001333111121110000222313113331333133242233333322222222222222222\
            22222221111001111344345423442322442222222220111002201202221222200031111111111311\
            111111111133124100001001343301100000000000000000",
};

pub(super) const NODE_26: Sizes = Sizes {
    narrow: "11111234556212111112444222232221112333424224442444344353344454533333333333334333\
            33333333322221122224554565345556445534444443312221154124143423333311142222222222\
            4222222222222442352511112112454412211111111111111111",
    scalable: "00000123423101000001333111121110000222313113331333133242233333322222222222222222\
            22222222211110011113443454234423224421111112201110022012022212222200031111111111\
            3111111111111331241400001001343301000000000000000000",
};

/// The opcode of the instruction that begins with these bytes.
pub(super) fn opcode(instruction: &[u8]) -> Option<u8> {
    let has_prefix = usize::from(*instruction.first()?) < WIDER_BY.len();
    instruction.get(usize::from(has_prefix)).copied()
}

impl Sizes {
    /// The offset of each bytecode. `None` unless the last of them ends where `bytecode` does.
    pub(super) fn starts(self, bytecode: &[u8]) -> Option<Vec<u32>> {
        let digit = |list: &str, opcode: u8| {
            char::from(*list.as_bytes().get(usize::from(opcode))?).to_digit(10)
        };
        let (mut starts, mut next) = (Vec::new(), 0);
        while let Some(&first) = bytecode.get(next) {
            starts.push(next as u32);
            let wider_by = WIDER_BY.get(usize::from(first));
            next += usize::from(wider_by.is_some());
            let opcode = *bytecode.get(next)?;
            next += (digit(self.narrow, opcode)?
                + digit(self.scalable, opcode)? * wider_by.unwrap_or(&0))
                as usize;
        }
        (next == bytecode.len()).then_some(starts)
    }
}

#[cfg(test)]
#[test]
fn a_prefix_widens_the_next_bytecode() {
    // Opcode 11 has one operand, and 14 has none.
    assert_eq!(
        NODE_22.starts(&[11, 0, 0, 11, 0, 0, 1, 11, 0, 0, 0, 0, 14]),
        Some(vec![0, 2, 6, 12])
    );
    assert_eq!(NODE_22.starts(&[14, 11]), None);
    assert_eq!(NODE_22.starts(&[255]), None);
}
