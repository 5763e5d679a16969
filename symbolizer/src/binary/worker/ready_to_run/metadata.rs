//! An assembly's tables of types and methods, as ECMA-335 lays them out in II.22 and II.24.
//!
//! Rows are numbered from 1. A column's width depends on the sizes of the tables that it can point
//! to, and each table follows the last with no offset, so finding one takes the shapes of all before it.

use foldhash::HashMap;

use self::Column::{Blob, Coded, Fixed, Guid, Index, Text};
use super::cursor::Cursor;
use crate::text::until_nul;

pub(super) const TYPE_REF: u8 = 0x01;
pub(super) const TYPE_DEF: u8 = 0x02;
pub(super) const METHOD_DEF: u8 = 0x06;
pub(super) const MODULE_REF: u8 = 0x1a;
pub(super) const TYPE_SPEC: u8 = 0x1b;
const ASSEMBLY: u8 = 0x20;
pub(super) const ASSEMBLY_REF: u8 = 0x23;
const NESTED_CLASS: u8 = 0x29;
const MAX_NAME_BYTES: usize = 2048;

#[derive(Clone, Copy)]
enum Column {
    /// So many bytes.
    Fixed(usize),
    Text,
    Guid,
    Blob,
    /// A row of this table.
    Index(u8),
    /// A row of one of these tables, with low bits that say which.
    Coded(&'static [u8]),
}

/// Stands for a table in a coded index that has none there.
const UNUSED: u8 = 0x3f;
const TYPES: &[u8] = &[TYPE_DEF, TYPE_REF, TYPE_SPEC];
const SCOPES: &[u8] = &[0x00, MODULE_REF, ASSEMBLY_REF, TYPE_REF];
const METHOD: Column = Coded(&[METHOD_DEF, 0x0a]);
const IMPLEMENTATION: Column = Coded(&[0x26, ASSEMBLY_REF, 0x27]);
const HAS_ATTRIBUTE: Column = Coded(&[
    0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23,
    0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
]);

/// The columns of each table, up to the last that is needed. Neighbours of fixed size are one column.
#[rustfmt::skip]
const SHAPES: [&[Column]; NESTED_CLASS as usize + 1] = [
    /* Module */ &[Fixed(2), Text, Guid, Guid, Guid],
    /* TypeRef */ &[Coded(SCOPES), Text, Text],
    /* TypeDef */ &[Fixed(4), Text, Text, Coded(TYPES), Index(0x04), Index(METHOD_DEF)],
    /* FieldPtr */ &[Index(0x04)],
    /* Field */ &[Fixed(2), Text, Blob],
    /* MethodPtr */ &[Index(METHOD_DEF)],
    /* MethodDef */ &[Fixed(8), Text, Blob, Index(0x08)],
    /* ParamPtr */ &[Index(0x08)],
    /* Param */ &[Fixed(4), Text],
    /* InterfaceImpl */ &[Index(TYPE_DEF), Coded(TYPES)],
    /* MemberRef */ &[Coded(&[TYPE_DEF, TYPE_REF, MODULE_REF, METHOD_DEF, TYPE_SPEC]), Text, Blob],
    /* Constant */ &[Fixed(2), Coded(&[0x04, 0x08, 0x17]), Blob],
    /* CustomAttribute */ &[HAS_ATTRIBUTE, Coded(&[UNUSED, UNUSED, METHOD_DEF, 0x0a, UNUSED]), Blob],
    /* FieldMarshal */ &[Coded(&[0x04, 0x08]), Blob],
    /* DeclSecurity */ &[Fixed(2), Coded(&[TYPE_DEF, METHOD_DEF, ASSEMBLY]), Blob],
    /* ClassLayout */ &[Fixed(6), Index(TYPE_DEF)],
    /* FieldLayout */ &[Fixed(4), Index(0x04)],
    /* StandAloneSig */ &[Blob],
    /* EventMap */ &[Index(TYPE_DEF), Index(0x14)],
    /* EventPtr */ &[Index(0x14)],
    /* Event */ &[Fixed(2), Text, Coded(TYPES)],
    /* PropertyMap */ &[Index(TYPE_DEF), Index(0x17)],
    /* PropertyPtr */ &[Index(0x17)],
    /* Property */ &[Fixed(2), Text, Blob],
    /* MethodSemantics */ &[Fixed(2), Index(METHOD_DEF), Coded(&[0x14, 0x17])],
    /* MethodImpl */ &[Index(TYPE_DEF), METHOD, METHOD],
    /* ModuleRef */ &[Text],
    /* TypeSpec */ &[Blob],
    /* ImplMap */ &[Fixed(2), Coded(&[0x04, METHOD_DEF]), Text, Index(MODULE_REF)],
    /* FieldRVA */ &[Fixed(4), Index(0x04)],
    /* EncLog */ &[Fixed(8)],
    /* EncMap */ &[Fixed(4)],
    /* Assembly */ &[Fixed(16), Blob, Text, Text],
    /* AssemblyProcessor */ &[Fixed(4)],
    /* AssemblyOS */ &[Fixed(12)],
    /* AssemblyRef */ &[Fixed(12), Blob, Text, Text, Blob],
    /* AssemblyRefProcessor */ &[Fixed(4), Index(ASSEMBLY_REF)],
    /* AssemblyRefOS */ &[Fixed(12), Index(ASSEMBLY_REF)],
    /* File */ &[Fixed(4), Text, Blob],
    /* ExportedType */ &[Fixed(8), Text, Text, IMPLEMENTATION],
    /* ManifestResource */ &[Fixed(8), Text, IMPLEMENTATION],
    /* NestedClass */ &[Index(TYPE_DEF), Index(TYPE_DEF)],
];

/// A table, and a row in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Token(pub u8, pub u32);

impl Token {
    /// The type that a signature's coded index stands for.
    pub(super) fn of_type(coded: u32) -> Option<Self> {
        Self::decode(TYPES, coded)
    }

    fn decode(tables: &[u8], coded: u32) -> Option<Self> {
        let (row, tag) = (
            coded >> tag_bits(tables),
            coded & ((1 << tag_bits(tables)) - 1),
        );
        Some(Self(*tables.get(tag as usize)?, row))
    }
}

fn tag_bits(tables: &[u8]) -> u32 {
    tables.len().next_power_of_two().ilog2()
}

pub(super) struct TypeName<'a> {
    /// The type that it is nested in, or where a type of another assembly is to be found.
    pub scope: Option<Token>,
    pub namespace: &'a str,
    pub name: &'a str,
}

pub(super) struct Method<'a> {
    pub owner: Token,
    pub name: &'a str,
    pub signature: Cursor<'a>,
}

struct Table<'a> {
    rows: &'a [u8],
    widths: Vec<usize>,
}

pub(super) struct Metadata<'a> {
    tables: Vec<Table<'a>>,
    strings: &'a [u8],
    blobs: &'a [u8],
    /// The first method of each type. A type's methods reach up to the next type's.
    first_methods: Vec<u32>,
    /// The type that each nested type is in.
    enclosing: HashMap<u32, u32>,
}

impl<'a> Metadata<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut metadata = Self {
            tables: tables(Cursor(stream(bytes, b"#~")?))?,
            strings: stream(bytes, b"#Strings")?,
            blobs: stream(bytes, b"#Blob")?,
            first_methods: Vec::new(),
            enclosing: HashMap::default(),
        };
        let column = |table, column| {
            let metadata = &metadata;
            (1..).map_while(move |row| metadata.cell(Token(table, row), column))
        };
        (metadata.first_methods, metadata.enclosing) = (
            column(TYPE_DEF, 5).collect(),
            column(NESTED_CLASS, 0)
                .zip(column(NESTED_CLASS, 1))
                .collect(),
        );
        Some(metadata)
    }

    fn cell(&self, Token(table, row): Token, column: usize) -> Option<u32> {
        let Table { rows, widths } = self.tables.get(usize::from(table))?;
        let row = rows
            .chunks(widths.iter().sum())
            .nth(row.checked_sub(1)? as usize)?;
        let before = widths[..column].iter().sum();
        Cursor(row).skipping(before)?.fixed(widths[column])
    }

    fn text(&self, token: Token, column: usize) -> Option<&'a str> {
        let rest = self.strings.get(self.cell(token, column)? as usize..)?;
        let text = until_nul(&rest[..rest.len().min(MAX_NAME_BYTES)]);
        str::from_utf8(text).ok()
    }

    fn blob(&self, token: Token, column: usize) -> Option<Cursor<'a>> {
        let mut blob = Cursor(self.blobs).skipping(self.cell(token, column)? as usize)?;
        let length = blob.compressed()?;
        blob.take(length as usize).map(Cursor)
    }

    pub(super) fn assembly(&self) -> Option<&'a str> {
        self.text(Token(ASSEMBLY, 1), 2)
    }

    /// The name of another assembly or module.
    pub(super) fn reference(&self, token: Token) -> Option<&'a str> {
        match token.0 {
            ASSEMBLY_REF => self.text(token, 2),
            MODULE_REF => self.text(token, 0),
            _ => None,
        }
    }

    pub(super) fn type_name(&self, token: Token) -> Option<TypeName<'a>> {
        let scope = match token {
            Token(TYPE_DEF, row) => self.enclosing.get(&row).map(|&it| Token(TYPE_DEF, it)),
            Token(TYPE_REF, _) => Token::decode(SCOPES, self.cell(token, 0)?),
            _ => return None,
        };
        Some(TypeName {
            scope,
            namespace: self.text(token, 2)?,
            name: self.text(token, 1)?,
        })
    }

    pub(super) fn type_spec(&self, row: u32) -> Option<Cursor<'a>> {
        self.blob(Token(TYPE_SPEC, row), 0)
    }

    pub(super) fn method(&self, row: u32) -> Option<Method<'a>> {
        let owner = self.first_methods.partition_point(|&first| first <= row);
        Some(Method {
            owner: Token(TYPE_DEF, owner as u32),
            name: self.text(Token(METHOD_DEF, row), 1)?,
            signature: self.blob(Token(METHOD_DEF, row), 2)?,
        })
    }
}

fn stream<'a>(metadata: &'a [u8], wanted: &[u8]) -> Option<&'a [u8]> {
    let mut header = Cursor(metadata.strip_prefix(b"BSJB")?).skipping(8)?;
    let version_bytes = header.fixed(4)?;
    header.take(version_bytes as usize + 2)?;
    for _ in 0..header.fixed(2)? {
        let (offset, size) = (header.fixed(4)?, header.fixed(4)?);
        let name = until_nul(header.0);
        header.take((name.len() + 1).next_multiple_of(4))?;
        if name == wanted {
            return metadata.get(offset as usize..)?.get(..size as usize);
        }
    }
    None
}

fn tables(mut stream: Cursor<'_>) -> Option<Vec<Table<'_>>> {
    let header = stream.take(24)?;
    let (wide_heaps, present) = (header[6], u64::from_le_bytes(*header[8..].first_chunk()?));
    let mut counts = [0; 64];
    for table in (0..64).filter(|table| present >> table & 1 == 1) {
        counts[table] = stream.fixed(4)? as usize;
    }
    let is_wide = |tables: &[u8]| {
        let limit = 1 << (16 - tag_bits(tables));
        tables.iter().any(|&it| counts[usize::from(it)] >= limit)
    };
    let width = |column: &Column| {
        let is_wide = match *column {
            Fixed(bytes) => return bytes,
            Text => wide_heaps & 1 != 0,
            Guid => wide_heaps & 2 != 0,
            Blob => wide_heaps & 4 != 0,
            Index(table) => is_wide(&[table]),
            Coded(tables) => is_wide(tables),
        };
        if is_wide { 4 } else { 2 }
    };
    let tables = SHAPES.iter().zip(counts).map(|(shape, count)| {
        let widths: Vec<_> = shape.iter().map(width).collect();
        let rows = stream.take(count * widths.iter().sum::<usize>())?;
        Some(Table { rows, widths })
    });
    tables.collect()
}
