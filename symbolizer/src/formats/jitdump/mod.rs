//! An incremental parser for jitdump files, in either byte order.
//!
//! Half a record means "not yet". After damage the parser looks for the next record and goes on.
//! The result does not depend on how the file is split into pieces.
//!
//! ```
//! use jitsym::jitdump::{Body, Item, Parser};
//!
//! // A header, and a record that loads one byte of code named `f` at 0x1000.
//! let header = [0x4a69_5444_u32, 1, 40, 62, 0, 42, 0, 0, 0, 0];
//! let load = [0_u32, 59, 0, 0, 42, 42, 0x1000, 0, 0x1000, 0, 1, 0, 0, 0];
//! let mut file: Vec<u8> = header.into_iter().chain(load).flat_map(u32::to_le_bytes).collect();
//! file.extend(b"f\0\xc3");
//!
//! let mut found = Vec::new();
//! let mut visit = |item: Item<'_>| {
//!     if let Item::Record(record) = item
//!         && let Body::Load(load) = record.body
//!     {
//!         found.push((load.code_address, load.name.to_vec()));
//!     }
//! };
//! let mut parser = Parser::new();
//! for piece in file.chunks(7) {
//!     parser.feed(piece, &mut visit);
//! }
//! parser.finish(&mut visit);
//! assert_eq!(found, [(0x1000, b"f".to_vec())]);
//! ```

mod debug;
mod decode;
pub(super) mod layout;
mod parser;
mod record;
mod repeats;
mod search;
#[cfg(test)]
mod tests;
mod vet;

pub use self::debug::{DebugEntries, DebugEntry, DebugInfo};
pub use self::parser::Parser;
pub use self::record::{Body, Header, Item, Load, Move, Record, UnwindInfo};
pub use super::{Damage, DamageKind};
