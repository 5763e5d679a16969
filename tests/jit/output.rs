//! Writes a perf map or a jitdump in each of the ways that runtimes do.

use std::fs::{self, File};
use std::io::{IoSlice, Seek, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::script::{self, Step};
use crate::system::check;

pub(crate) struct Output {
    path: PathBuf,
    method: Method,
    /// Where the positioned methods write next.
    offset: u64,
}

enum Method {
    Write(File),
    Writev(File),
    Pwrite(File),
    Pwritev(File),
    /// Each record in three writes.
    Split(File),
    /// A write for each byte.
    Bytes(File),
    Stdio(Stream),
    Reopen,
}

struct Stream(*mut libc::FILE);

// SAFETY: the C library locks its streams.
unsafe impl Send for Stream {}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is open, and is not used again.
        unsafe { libc::fclose(self.0) };
    }
}

impl Output {
    /// Opens the file as an `open` step asks, and maps it as a jitdump's marker if `marker` is set.
    pub(crate) fn open(step: &Step, default_path: &str, marker: bool) -> Result<Self> {
        let path = script::path(step.option("path").unwrap_or(default_path))?;
        let file = File::options()
            .read(true)
            .write(true)
            .create(true)
            .append(step.flag("append"))
            .truncate(!step.flag("append") && !step.flag("overwrite"))
            .mode(step.number_or("mode", 0o644)? as u32)
            .open(&path)
            .with_context(|| format!("cannot open {}", path.display()))?;
        if marker {
            let (run, fd) = (libc::PROT_READ | libc::PROT_EXEC, file.as_raw_fd());
            // SAFETY: the kernel picks the address, and the mapping is never touched.
            check(unsafe { libc::mmap(0 as _, 4096, run, libc::MAP_PRIVATE, fd, 0) } as isize)?;
        }
        let method = match step.option("write").unwrap_or("write") {
            "write" => Method::Write(file),
            "writev" => Method::Writev(file),
            "pwrite" => Method::Pwrite(file),
            "pwritev" => Method::Pwritev(file),
            "split" => Method::Split(file),
            "bytes" => Method::Bytes(file),
            "reopen" => Method::Reopen,
            "stdio" => {
                // SAFETY: the descriptor is given away, and the mode is a C string.
                let stream = unsafe { libc::fdopen(file.into_raw_fd(), c"w".as_ptr()) };
                ensure!(!stream.is_null(), "fdopen failed");
                Method::Stdio(Stream(stream))
            }
            other => bail!("there is no `{other}` way to write"),
        };
        let offset = 0;
        Ok(Self {
            path,
            method,
            offset,
        })
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let (head, tail) = bytes.split_at(bytes.len() / 2);
        let halves = [IoSlice::new(head), IoSlice::new(tail)];
        let in_pieces = |file: &mut File, size| {
            let mut pieces = bytes.chunks(size);
            pieces.try_fold(0, |sum, piece| file.write(piece).map(|count| sum + count))
        };
        let written = match &mut self.method {
            Method::Write(file) => file.write(bytes)?,
            Method::Writev(file) => file.write_vectored(&halves)?,
            Method::Pwrite(file) => file.write_at(bytes, self.offset)?,
            Method::Pwritev(file) => {
                let (fd, offset) = (file.as_raw_fd(), self.offset as i64);
                // SAFETY: an `IoSlice` is laid out as an `iovec`, and there are two.
                check(unsafe { libc::pwritev(fd, halves.as_ptr().cast(), 2, offset) })? as usize
            }
            Method::Split(file) => in_pieces(file, bytes.len() / 3 + 1)?,
            Method::Bytes(file) => in_pieces(file, 1)?,
            // SAFETY: the stream is open, and the pointer and length are a slice's.
            Method::Stdio(stream) => unsafe {
                libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stream.0)
            },
            Method::Reopen => {
                let file = File::options().append(true).create(true).open(&self.path);
                file?.write(bytes)?
            }
        };
        ensure!(written == bytes.len(), "a write was cut short");
        self.offset += written as u64;
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if let Method::Stdio(stream) = &self.method {
            // SAFETY: the stream is open.
            check(unsafe { libc::fflush(stream.0) })?;
        }
        Ok(())
    }

    /// Empties the file through its open descriptor.
    pub(crate) fn truncate(&mut self) -> Result<()> {
        let Method::Write(file) = &mut self.method else {
            bail!("only a file opened with write=write can be truncated");
        };
        file.set_len(0)?;
        Ok(file.rewind()?)
    }

    pub(crate) fn unlink(&self) -> Result<()> {
        Ok(fs::remove_file(&self.path)?)
    }

    pub(crate) fn rename(&mut self, to: PathBuf) -> Result<()> {
        fs::rename(&self.path, &to)?;
        self.path = to;
        Ok(())
    }
}
