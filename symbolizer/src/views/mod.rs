//! What people look at: the live screen, reports, listings and checks of the machine.

pub(crate) mod annotate;
pub(crate) mod cells;
pub(crate) mod clock;
pub(crate) mod diff;
pub(crate) mod doctor;
pub(crate) mod grid;
pub(crate) mod label;
pub(crate) mod lens;
pub(crate) mod ps;
pub(crate) mod report;
pub(crate) mod shorten;
pub(crate) mod top;
