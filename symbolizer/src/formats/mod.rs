//! Pure parsers for the files that JIT runtimes write.

#[cfg(test)]
pub(crate) mod build;
mod damage;
pub mod jitdump;
pub(crate) mod limits;
pub(crate) mod lines;
pub(crate) mod names;
pub(crate) mod pairing;
pub mod perf_map;
pub(crate) mod unwind;

pub use damage::{Damage, DamageKind};
