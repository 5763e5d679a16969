//! Takes a recording's entries out of their chunks and puts others in, so that tests and the fuzzer
//! get past the checksums.

use super::chunk::{Chunk, ChunkReader, ChunkWriter};

/// The entries of the whole chunks.
pub(crate) fn entries(file: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Ok(mut chunks) = ChunkReader::new(file) {
        while let Ok(Chunk::Whole(chunk)) = chunks.next() {
            bytes.extend(chunk);
        }
    }
    bytes
}

/// Panics if a chunk is too large.
pub(crate) fn file_of<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut writer = ChunkWriter::new(Vec::new()).expect("memory takes all");
    for chunk in chunks {
        writer.write(chunk, false).expect("the chunk fits");
    }
    writer.out
}
