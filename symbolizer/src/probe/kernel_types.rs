//! Reads the kernel's BTF on another thread. aya parses a copy of its own meanwhile, and each takes
//! a third of start-up.

use std::fs;
use std::sync::mpsc::{self, Receiver};

use anyhow::Context as _;
use aya::{Btf, BtfError, Endianness};

use super::abi::Offsets;
use super::btf::{self, BTF_PATH};
use super::error::{Attempt as _, ProbeError};

pub(super) struct KernelTypes {
    offsets: Receiver<Result<Offsets, ProbeError>>,
    parsed: Receiver<Result<Btf, BtfError>>,
}

impl KernelTypes {
    /// Only the fentry hooks and the iterator need all of it parsed.
    pub(super) fn read(is_parsed: bool) -> Result<Self, ProbeError> {
        let ((give_offsets, offsets), (give_parsed, parsed)) = (mpsc::channel(), mpsc::channel());
        let read = move || match fs::read(BTF_PATH) {
            Ok(bytes) => {
                let _ = give_offsets.send(btf::offsets(&bytes).map_err(ProbeError::UnusableBtf));
                if is_parsed {
                    let _ = give_parsed.send(Btf::parse(&bytes, Endianness::default()));
                }
            }
            Err(error) => drop(give_offsets.send(Err(ProbeError::NoBtf(error)))),
        };
        std::thread::Builder::new()
            .spawn(read)
            .to("start a thread")?;
        Ok(Self { offsets, parsed })
    }

    /// It can be asked once.
    pub(super) fn offsets(&self) -> Result<Offsets, ProbeError> {
        self.offsets.recv().to("read the kernel's BTF")?
    }

    pub(super) fn parsed(self) -> anyhow::Result<Btf> {
        let parsed = self.parsed.recv();
        Ok(parsed.context("the kernel's BTF could not be parsed")??)
    }
}
