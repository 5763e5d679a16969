//! The program that a user-mode QEMU runs.

use crate::index::Mapping;
use crate::units::Address;

#[derive(Clone, Debug, Default)]
pub(crate) struct Guest {
    /// The mappings of its code, at the host's addresses.
    pub texts: Vec<Mapping>,
    /// QEMU's `guest_base`, once the process has shown it.
    pub base: Option<u64>,
}

impl Guest {
    /// The mapping that holds a guest address, and the offset in its file.
    pub(crate) fn locate(&self, address: u64) -> Option<(&Mapping, u64)> {
        // Unless it is told otherwise, QEMU gives a 64-bit guest the host's own addresses.
        let host = Address(address.checked_add(self.base.unwrap_or(0))?);
        let mut texts = self.texts.iter();
        let text = texts.find(|text| text.region.range.contains(&host))?;
        Some((text, text.file_offset(host)))
    }
}
