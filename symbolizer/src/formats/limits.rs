//! Bounds on what a file may claim, well above real use.

/// The longest function name, in bytes. V8 cuts its own at 4 KiB.
pub(crate) const MAX_NAME: usize = 64 << 10;

/// The longest jitdump record, in bytes. Memory is taken only as its bytes arrive.
pub(crate) const MAX_RECORD: usize = 128 << 20;

/// The largest function, in bytes.
pub(crate) const MAX_CODE_BYTES: u32 = 1 << 30;
