//! The file header, and the checksummed chunks that carry one zstd stream.

use std::io::{self, BufRead, Read, Write};

use zstd::stream::raw::{self, DParameter, InBuffer, Operation as _, OutBuffer};

use super::ReadError;

const MAGIC: [u8; 8] = *b"\x89JITSYM\n";
pub(super) const VERSION: u32 = 4;
const FILE_HEADER_SIZE: usize = 12;
const CHUNK_HEADER_SIZE: usize = 12;
/// The most that a chunk holds once unpacked.
pub(super) const MAX_UNPACKED: usize = 32 << 20;
const MAX_PACKED: usize = MAX_UNPACKED + (1 << 20);
const LEVEL: i32 = 3;
const WINDOW_LOG: u32 = 20;

fn checksum(lengths: &[u8], packed: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(lengths);
    hasher.update(packed);
    hasher.finalize()
}

pub(super) struct ChunkWriter<W> {
    pub out: W,
    pub written: u64,
    /// One stream runs through all chunks: half a second of samples is too little to pack alone.
    encoder: zstd::Encoder<'static, Vec<u8>>,
}

impl<W: Write> ChunkWriter<W> {
    pub(super) fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        out.flush()?;
        Self::after(out, FILE_HEADER_SIZE as u64)
    }

    /// Starts a zstd frame in a file that has `written` bytes.
    pub(super) fn after(out: W, written: u64) -> io::Result<Self> {
        let mut encoder = zstd::Encoder::new(Vec::new(), LEVEL)?;
        encoder.window_log(WINDOW_LOG)?;
        Ok(Self {
            out,
            written,
            encoder,
        })
    }

    /// The last chunk ends the frame.
    pub(super) fn write(&mut self, unpacked: &[u8], is_last: bool) -> io::Result<()> {
        if unpacked.len() > MAX_UNPACKED {
            return Err(io::Error::other("a record is too large for a recording"));
        }
        self.encoder.get_mut().resize(CHUNK_HEADER_SIZE, 0);
        self.encoder.write_all(unpacked)?;
        match is_last {
            true => self.encoder.do_finish()?,
            false => self.encoder.flush()?,
        }
        let mut chunk = std::mem::take(self.encoder.get_mut());
        let (header, packed) = chunk.split_at_mut(CHUNK_HEADER_SIZE);
        header[..4].copy_from_slice(&(packed.len() as u32).to_le_bytes());
        header[4..8].copy_from_slice(&(unpacked.len() as u32).to_le_bytes());
        let sum = checksum(&header[..8], packed);
        header[8..].copy_from_slice(&sum.to_le_bytes());
        self.out.write_all(&chunk)?;
        self.written += chunk.len() as u64;
        self.out.flush()
    }
}

pub(super) enum Chunk {
    Whole(Vec<u8>),
    /// The file ends before or within it.
    Missing,
    Damaged(&'static str),
}

pub(super) struct ChunkReader<R> {
    input: R,
    /// Where the next chunk starts.
    pub offset: u64,
    decoder: raw::Decoder<'static>,
}

/// Up to `length` bytes. Memory follows what is there, not what was asked for.
fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(length.min(1 << 16));
    input.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<R: BufRead> ChunkReader<R> {
    pub(super) fn new(mut input: R) -> Result<Self, ReadError> {
        let header = read_up_to(&mut input, FILE_HEADER_SIZE)?;
        if header.is_empty() {
            return Err(ReadError::Empty);
        }
        let version = header
            .strip_prefix(&MAGIC)
            .and_then(|rest| rest.try_into().ok());
        match version.map(u32::from_le_bytes) {
            None | Some(0) => return Err(ReadError::NotARecording),
            // Each version has only added to the one before.
            Some(1..=VERSION) => {}
            Some(version) => return Err(ReadError::NewerVersion { version }),
        }
        let mut decoder = raw::Decoder::new()?;
        decoder.set_parameter(DParameter::WindowLogMax(WINDOW_LOG))?;
        Ok(Self {
            input,
            offset: FILE_HEADER_SIZE as u64,
            decoder,
        })
    }

    pub(super) fn at_end(&mut self) -> io::Result<bool> {
        Ok(self.input.fill_buf()?.is_empty())
    }

    pub(super) fn next(&mut self) -> io::Result<Chunk> {
        let header = read_up_to(&mut self.input, CHUNK_HEADER_SIZE)?;
        let &[packed_size, size, sum] = header.as_chunks().0 else {
            return Ok(Chunk::Missing);
        };
        let [packed_size, size] = [packed_size, size].map(|word| u32::from_le_bytes(word) as usize);
        if packed_size > MAX_PACKED || size > MAX_UNPACKED {
            return Ok(Chunk::Damaged("a chunk's length is impossible"));
        }
        let packed = read_up_to(&mut self.input, packed_size)?;
        if packed.len() < packed_size {
            return Ok(Chunk::Missing);
        }
        if checksum(&header[..8], &packed) != u32::from_le_bytes(sum) {
            return Ok(Chunk::Damaged("a chunk fails its checksum"));
        }
        self.offset += (CHUNK_HEADER_SIZE + packed_size) as u64;
        let unpacked = self.unpack(&packed, size);
        Ok(unpacked.map_or(Chunk::Damaged("a chunk does not unpack"), Chunk::Whole))
    }

    fn unpack(&mut self, packed: &[u8], size: usize) -> Option<Vec<u8>> {
        // The spare byte shows up a chunk that holds more than it says.
        let mut unpacked = Vec::with_capacity(size + 1);
        let (mut input, mut output) = (InBuffer::around(packed), OutBuffer::around(&mut unpacked));
        loop {
            let before = (input.pos(), output.pos());
            self.decoder.run(&mut input, &mut output).ok()?;
            if (input.pos(), output.pos()) == before {
                return None;
            }
            if input.pos() == packed.len() && output.pos() == size {
                return Some(unpacked);
            }
        }
    }
}
