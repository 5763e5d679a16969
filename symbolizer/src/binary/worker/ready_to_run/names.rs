//! Spells a method as the runtime does in its perf map, so that it is one function in every tier:
//!
//! ```text
//! instance bool [System.Private.CoreLib] System.Nullable`1[System.Int32]::Equals(object)[PreJIT]
//! ```
//!
//! The owner is spelled as by reflection, and the signature as in IL.

use super::cursor::Cursor;
use super::metadata::{ASSEMBLY_REF, MODULE_REF, Metadata, TYPE_DEF, TYPE_REF, TYPE_SPEC, Token};
use crate::binary::symbol_table::MAX_NAME_BYTES;

const MAX_DEPTH: u32 = 64;

// The element types that are no primitives.
const POINTER: u8 = 0x0f;
const BY_REF: u8 = 0x10;
const VALUE_TYPE: u8 = 0x11;
const CLASS: u8 = 0x12;
const TYPE_PARAMETER: u8 = 0x13;
const ARRAY: u8 = 0x14;
const GENERIC_INSTANCE: u8 = 0x15;
const FUNCTION_POINTER: u8 = 0x1b;
const VECTOR: u8 = 0x1d;
const METHOD_PARAMETER: u8 = 0x1e;
const REQUIRED_MODIFIER: u8 = 0x1f;
const OPTIONAL_MODIFIER: u8 = 0x20;
/// ReadyToRun's own: every reference type, for which generic code is shared.
const CANON: u8 = 0x3e;
/// ReadyToRun's own: the next type's token is of another assembly.
const OTHER_MODULE: u8 = 0x3f;

/// A primitive's name in IL, and in the namespace `System`.
fn primitive(element: u8) -> Option<(&'static str, &'static str)> {
    Some(match element {
        0x01 => ("void", "Void"),
        0x02 => ("bool", "Boolean"),
        0x03 => ("char", "Char"),
        0x04 => ("int8", "SByte"),
        0x05 => ("uint8", "Byte"),
        0x06 => ("int16", "Int16"),
        0x07 => ("uint16", "UInt16"),
        0x08 => ("int32", "Int32"),
        0x09 => ("uint32", "UInt32"),
        0x0a => ("int64", "Int64"),
        0x0b => ("uint64", "UInt64"),
        0x0c => ("float32", "Single"),
        0x0d => ("float64", "Double"),
        0x0e => ("string", "String"),
        0x16 => ("typedref", "TypedReference"),
        0x18 => ("native int", "IntPtr"),
        0x19 => ("native uint", "UIntPtr"),
        0x1c => ("object", "Object"),
        CANON => ("", "__Canon"),
        _ => return None,
    })
}

/// Passes over a type in a ReadyToRun signature, whichever assembly it is of.
pub(super) fn skip_type(at: &mut Cursor<'_>) -> Option<()> {
    fn skip(at: &mut Cursor<'_>, room: u32) -> Option<()> {
        let room = room.checked_sub(1)?;
        match at.byte()? {
            OTHER_MODULE => at.compressed().and_then(|_| skip(at, room)),
            CLASS | VALUE_TYPE => at.compressed().map(drop),
            GENERIC_INSTANCE => {
                skip(at, room)?;
                (0..at.compressed()?).try_for_each(|_| skip(at, room))
            }
            VECTOR => skip(at, room),
            element => primitive(element).map(drop),
        }
    }
    skip(at, MAX_DEPTH)
}

pub(super) struct Speller<'a> {
    metadata: &'a Metadata<'a>,
    text: String,
    depth: u32,
}

impl<'a> Speller<'a> {
    fn new(metadata: &'a Metadata<'a>) -> Self {
        Self {
            metadata,
            text: String::new(),
            depth: 0,
        }
    }

    /// The method in `row`. `instance` is the signature of its owner, if that is generic.
    pub(super) fn method(
        metadata: &'a Metadata<'a>,
        row: u32,
        instance: Option<Cursor<'_>>,
    ) -> Option<String> {
        let (mut method, mut name) = (metadata.method(row)?, Self::new(metadata));
        name.push(&["[", metadata.assembly()?, "] "])?;
        match instance {
            Some(mut owner) => name.reflected_type(&mut owner)?,
            None => name.reflected_name(method.owner)?,
        }
        name.push(&["::", method.name])?;
        let mut whole = Self::new(metadata);
        whole.signature(&mut method.signature, &name.text)?;
        whole.push(&["[PreJIT]"])?;
        Some(whole.text)
    }

    fn push(&mut self, parts: &[&str]) -> Option<()> {
        self.text.extend(parts.iter().copied());
        (self.text.len() < MAX_NAME_BYTES).then_some(())
    }

    fn deeper(&mut self, work: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        self.depth += 1;
        (self.depth < MAX_DEPTH).then(|| work(self))??;
        self.depth -= 1;
        Some(())
    }

    fn list(
        &mut self,
        [open, close]: [&str; 2],
        count: u32,
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.push(&[open])?;
        for index in 0..count {
            self.push(&[if index == 0 { "" } else { "," }])?;
            item(self)?;
        }
        self.push(&[close])
    }

    /// A type in a ReadyToRun signature: ``System.Nullable`1[System.Int32]``. This file does not have
    /// the name of one in another module.
    fn reflected_type(&mut self, at: &mut Cursor<'_>) -> Option<()> {
        self.deeper(|this| match at.byte()? {
            OTHER_MODULE => (at.compressed()? == 0).then(|| this.reflected_type(at))?,
            CLASS | VALUE_TYPE => this.reflected_name(Token::of_type(at.compressed()?)?),
            GENERIC_INSTANCE => {
                this.reflected_type(at)?;
                this.list(["[", "]"], at.compressed()?, |this| this.reflected_type(at))
            }
            VECTOR => this.reflected_type(at).and_then(|()| this.push(&["[]"])),
            element => this.push(&["System.", primitive(element)?.1]),
        })
    }

    fn reflected_name(&mut self, token: Token) -> Option<()> {
        let name = self.metadata.type_name(token)?;
        if let Some(outer @ Token(TYPE_DEF | TYPE_REF, _)) = name.scope {
            self.deeper(|this| this.reflected_name(outer))?;
            self.push(&["+"])?;
        }
        let dot = if name.namespace.is_empty() { "" } else { "." };
        for letter in [name.namespace, dot, name.name]
            .into_iter()
            .flat_map(str::chars)
        {
            self.text
                .extend(",[]&*+\\".contains(letter).then_some('\\'));
            self.text.push(letter);
        }
        self.push(&[])
    }

    /// `instance void NAME(int32,string)`
    fn signature(&mut self, at: &mut Cursor<'_>, name: &str) -> Option<()> {
        let convention = at.byte()?;
        let word = |flag: u8, word| if convention & flag != 0 { word } else { "" };
        let kind = match convention & 0xf {
            0 => "",
            1 => "unmanaged cdecl ",
            2 => "unmanaged stdcall ",
            3 => "unmanaged thiscall ",
            4 => "unmanaged fastcall ",
            5 => "vararg ",
            9 => "unmanaged ",
            _ => return None,
        };
        self.push(&[word(0x40, "explicit "), word(0x20, "instance "), kind])?;
        // The number of a generic method's parameters is not spelled.
        if convention & 0x10 != 0 {
            at.compressed()?;
        }
        let count = at.compressed()?;
        self.il_type(at)?;
        self.push(&[" ", name])?;
        self.list(["(", ")"], count, |this| this.il_type(at))
    }

    fn il_type(&mut self, at: &mut Cursor<'_>) -> Option<()> {
        self.deeper(|this| match at.byte()? {
            element @ (CLASS | VALUE_TYPE) => {
                this.push(&[if element == CLASS {
                    "class "
                } else {
                    "valuetype "
                }])?;
                this.il_name(Token::of_type(at.compressed()?)?)
            }
            TYPE_PARAMETER => this.push(&["!", &at.compressed()?.to_string()]),
            METHOD_PARAMETER => this.push(&["!!", &at.compressed()?.to_string()]),
            POINTER => this.il_type(at).and_then(|()| this.push(&["*"])),
            BY_REF => this.il_type(at).and_then(|()| this.push(&["&"])),
            VECTOR => this.il_type(at).and_then(|()| this.push(&["[]"])),
            ARRAY => this.il_type(at).and_then(|()| this.array_shape(at)),
            GENERIC_INSTANCE => {
                this.il_type(at)?;
                this.list(["<", ">"], at.compressed()?, |this| this.il_type(at))
            }
            FUNCTION_POINTER => this
                .push(&["method "])
                .and_then(|()| this.signature(at, "*")),
            element @ (REQUIRED_MODIFIER | OPTIONAL_MODIFIER) => {
                let modifier = Token::of_type(at.compressed()?)?;
                this.il_type(at)?;
                this.push(&[if element == REQUIRED_MODIFIER {
                    " modreq("
                } else {
                    " modopt("
                }])?;
                this.il_name(modifier).and_then(|()| this.push(&[")"]))
            }
            element => this.push(&[primitive(element)?.0]),
        })
    }

    /// `[0...,0...]`
    fn array_shape(&mut self, at: &mut Cursor<'_>) -> Option<()> {
        let rank = at.compressed()?;
        let sizes: Option<Vec<_>> = (0..at.compressed()?).map(|_| at.compressed()).collect();
        let starts: Option<Vec<_>> = (0..at.compressed()?)
            .map(|_| at.compressed_signed())
            .collect();
        let (mut sizes, mut starts) = (sizes?.into_iter(), starts?.into_iter());
        self.list(["[", "]"], rank, |this| {
            this.push(&[&match (starts.next(), sizes.next()) {
                (None | Some(0), Some(size)) => size.to_string(),
                (Some(start), Some(size)) => format!("{start}...{}", start + i64::from(size) - 1),
                (Some(start), None) => format!("{start}..."),
                (None, None) => if rank == 1 { "..." } else { "" }.to_owned(),
            }])
        })
    }

    /// `[System.Runtime]System.Environment/SpecialFolder`
    fn il_name(&mut self, token: Token) -> Option<()> {
        if let Token(TYPE_SPEC, row) = token {
            return self.il_type(&mut self.metadata.type_spec(row)?);
        }
        let name = self.metadata.type_name(token)?;
        match name.scope {
            Some(outer @ Token(TYPE_DEF | TYPE_REF, _)) => {
                self.deeper(|this| this.il_name(outer))?;
                self.push(&["/"])?;
            }
            Some(scope @ Token(ASSEMBLY_REF, _)) => {
                self.push(&["[", self.metadata.reference(scope)?, "]"])?
            }
            Some(scope @ Token(MODULE_REF, _)) => {
                self.push(&["[.module ", self.metadata.reference(scope)?, "]"])?
            }
            _ => {}
        }
        let dot = if name.namespace.is_empty() { "" } else { "." };
        self.push(&[name.namespace, dot, name.name])
    }
}
