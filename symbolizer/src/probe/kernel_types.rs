//! Reads the kernel's BTF on another thread. aya parses a copy of its own meanwhile, and each takes
//! a third of start-up.

use std::fs;
use std::sync::mpsc::{self, Receiver};

use anyhow::Context as _;
use aya::{Btf, BtfError, Endianness};

use super::btf::{self, BTF_PATH, KernelLayout};
use super::error::{Attempt as _, ProbeError};

pub(super) struct KernelTypes {
    layout: Receiver<Result<KernelLayout, ProbeError>>,
    parsed: Receiver<Result<Btf, BtfError>>,
}

impl KernelTypes {
    /// Only the fentry hooks and the iterator need all of it parsed.
    pub(super) fn read(is_parsed: bool) -> Result<Self, ProbeError> {
        let ((give_layout, layout), (give_parsed, parsed)) = (mpsc::channel(), mpsc::channel());
        let read = move || match fs::read(BTF_PATH) {
            Ok(bytes) => {
                let _ = give_layout.send(btf::layout(&bytes).map_err(ProbeError::UnusableBtf));
                if is_parsed {
                    let _ = give_parsed.send(Btf::parse(&bytes, Endianness::default()));
                }
            }
            Err(error) => drop(give_layout.send(Err(ProbeError::NoBtf(error)))),
        };
        std::thread::Builder::new()
            .spawn(read)
            .to("start a thread")?;
        Ok(Self { layout, parsed })
    }

    /// It can be asked once.
    pub(super) fn layout(&self) -> Result<KernelLayout, ProbeError> {
        self.layout.recv().to("read the kernel's BTF")?
    }

    pub(super) fn parsed(self) -> anyhow::Result<Btf> {
        let parsed = self.parsed.recv();
        Ok(parsed.context("the kernel's BTF could not be parsed")??)
    }
}
