//! The tables in which HotSpot describes its own structs for debuggers, known as vmStructs.
//!
//! Older versions fill them in as the library is loaded, so they are read from the process.

use foldhash::HashMap;

use crate::runtimes::reader::{Image, Memory};
use crate::text::from_c_string;

const MAX_ENTRIES: u64 = 4096;
const MAX_NAME_BYTES: usize = 64;
const PAGE: u64 = 4096;
const MAX_PAGES: usize = 1024;

/// The addresses of the pointers to the two tables.
#[derive(Clone, Copy, Debug)]
pub(super) struct Roots {
    pub fields: u64,
    pub types: u64,
}

impl Roots {
    pub(super) fn of(image: Image<'_>) -> Option<Self> {
        Some(Self {
            fields: image.variable("gHotSpotVMStructs")?,
            types: image.variable("gHotSpotVMTypes")?,
        })
    }
}

#[derive(Default)]
pub(super) struct Tables {
    /// By `Class::_field`: an offset, or the address of a static field.
    fields: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
}

impl Tables {
    pub(super) fn read(roots: Roots, memory: &mut dyn Memory) -> Option<Self> {
        let pages = &mut Pages {
            memory,
            pages: HashMap::default(),
        };
        let mut tables = Self::default();
        for [class, field, _type, is_static, offset, address] in pages.entries(roots.fields)? {
            let name = format!("{}::{}", pages.text(class), pages.text(field));
            let value = if is_static as u32 == 0 {
                offset
            } else {
                address
            };
            tables.fields.insert(name, value);
        }
        for [name, _, _, _, size] in pages.entries(roots.types)? {
            tables.sizes.insert(pages.text(name), size);
        }
        Some(tables)
    }

    pub(super) fn offset(&self, field: &str) -> Option<u16> {
        (*self.fields.get(field)?).try_into().ok()
    }

    pub(super) fn size(&self, class: &str) -> Option<u16> {
        (*self.sizes.get(class)?).try_into().ok()
    }

    pub(super) fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    /// The word at a field of `object`, which is zero for a static field.
    pub(super) fn value(&self, object: u64, field: &str, memory: &mut dyn Memory) -> Option<u64> {
        memory.word(object.wrapping_add(*self.fields.get(field)?))
    }
}

/// Reads each page once. The tables have thousands of names, which lie close together.
struct Pages<'a> {
    memory: &'a mut dyn Memory,
    pages: HashMap<u64, Vec<u8>>,
}

impl Pages<'_> {
    /// The entries of the table that `root` points to, up to the one with no name.
    fn entries<const N: usize>(&mut self, root: u64) -> Option<Vec<[u64; N]>> {
        let (first, mut entries) = (self.word(root)?, Vec::new());
        for index in 0..MAX_ENTRIES {
            let bytes = self.read_all(first.wrapping_add(index * 8 * N as u64), 8 * N)?;
            let words = bytes.as_chunks().0;
            let entry: [u64; N] = std::array::from_fn(|at| u64::from_le_bytes(words[at]));
            match entry[0] {
                0 => return Some(entries),
                _ => entries.push(entry),
            }
        }
        None
    }

    fn text(&mut self, address: u64) -> String {
        from_c_string(&self.read_some(address, MAX_NAME_BYTES))
    }
}

impl Memory for Pages<'_> {
    fn read_some(&mut self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(length);
        while bytes.len() < length && self.pages.len() < MAX_PAGES {
            let next = address.wrapping_add(bytes.len() as u64);
            let page = self.pages.entry(next - next % PAGE);
            let page =
                page.or_insert_with_key(|&start| self.memory.read_some(start, PAGE as usize));
            match page.get((next % PAGE) as usize..) {
                None | Some([]) => break,
                Some(rest) => bytes.extend(&rest[..rest.len().min(length - bytes.len())]),
            }
        }
        bytes
    }
}
