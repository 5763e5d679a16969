//! One form for the frames of both profilers, so that the same rules judge them.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::rc::Rc;

use super::binary::Binary;

/// An address in a binary.
#[derive(Clone)]
pub(super) struct Place {
    pub binary: Rc<Binary>,
    pub address: u64,
}

/// Tells places apart without holding their binaries.
pub(super) type PlaceId = (*const Binary, u64);

impl Place {
    pub(super) fn id(&self) -> PlaceId {
        (Rc::as_ptr(&self.binary), self.address)
    }

    /// Another address in the same binary.
    pub(super) fn at(&self, address: u64) -> Self {
        let binary = Rc::clone(&self.binary);
        Self { binary, address }
    }

    pub(super) fn name(&self) -> &str {
        self.binary.name_at(self.address)
    }

    /// The start of the function that holds it.
    pub(super) fn function(&self) -> Option<Self> {
        Some(self.at(self.binary.function_at(self.address)?.start))
    }
}

/// A leaf is at its instruction. A caller of jitsym's is one byte before its return address.
#[derive(Clone)]
pub(super) enum Frame {
    /// In a program or a library.
    Native(Place),
    /// In generated code, of which jitsym's export has a copy.
    Jit(Place),
    /// In executable memory whose bytes are not to be had, such as the vDSO.
    Opaque,
    /// In no executable memory.
    Stray(u64),
}

impl Frame {
    pub(super) fn place(&self) -> Option<&Place> {
        match self {
            Self::Native(place) | Self::Jit(place) => Some(place),
            Self::Opaque | Self::Stray(_) => None,
        }
    }

    /// Its function and binary, by which frames are grouped in a failure's message.
    pub(super) fn label(&self) -> String {
        match self {
            Self::Native(place) if place.name().is_empty() => {
                let start = place.function().map_or(place.address, |it| it.address);
                format!("{start:#x} in {}", place.binary.name)
            }
            Self::Native(place) => format!("{:.100} in {}", place.name(), place.binary.name),
            Self::Jit(place) => format!("{:.100}", place.name()),
            Self::Opaque => "[unread code]".to_owned(),
            Self::Stray(address) => format!("[not code at {address:#x}]"),
        }
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label())?;
        let address = self.place().map(|place| place.address);
        address.map_or(Ok(()), |address| write!(f, " at {address:#x}"))
    }
}

/// Opens each file once.
#[derive(Default)]
pub(super) struct Binaries(HashMap<String, Option<Rc<Binary>>>);

impl Binaries {
    pub(super) fn place(&mut self, path: &str, file_offset: u64) -> Option<Place> {
        let binary = self.open(path)?;
        let address = binary.address_of(file_offset)?;
        Some(Place { binary, address })
    }

    pub(super) fn open(&mut self, path: &str) -> Option<Rc<Binary>> {
        if let Some(binary) = self.0.get(path) {
            return binary.clone();
        }
        let binary = Binary::open(Path::new(path)).map(Rc::new);
        self.0.insert(path.to_owned(), binary.clone());
        binary
    }

    /// Each function that an import of `name` may lead to. Gives nothing if that is not known.
    pub(super) fn definitions(&self, name: &str) -> Option<Vec<Place>> {
        let mut places = Vec::new();
        for binary in self.0.values().flatten() {
            for &address in binary.exports.get(name).into_iter().flatten() {
                let (binary, address) = (Rc::clone(binary), address?);
                places.push(Place { binary, address });
            }
        }
        (!places.is_empty()).then_some(places)
    }
}
