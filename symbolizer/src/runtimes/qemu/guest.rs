//! The program that a user-mode QEMU runs.

use std::sync::Arc;

use crate::binary::BinaryFile;
use crate::event::Region;
use crate::units::Address;

#[derive(Clone, Debug, Default)]
pub(crate) struct Guest {
    /// The mappings of its code, at the host's addresses.
    pub texts: Vec<(Region, Arc<BinaryFile>)>,
    /// QEMU's `guest_base`, once the process has shown it.
    pub base: Option<u64>,
}

impl Guest {
    /// The file that holds a guest address, and the offset in it.
    pub(crate) fn locate(&self, address: u64) -> Option<(&Arc<BinaryFile>, u64)> {
        // Unless it is told otherwise, QEMU gives a 64-bit guest the host's own addresses.
        let host = Address(address.checked_add(self.base.unwrap_or(0))?);
        let mut texts = self.texts.iter();
        let (region, file) = texts.find(|(region, _)| region.range.contains(&host))?;
        Some((file, region.file_offset_of(host)))
    }
}
