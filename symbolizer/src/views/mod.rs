//! What people look at: the live screen, reports, listings and checks of the machine.

pub(crate) mod annotate;
pub(crate) mod doctor;
pub(crate) mod ps;
pub(crate) mod report;
pub(crate) mod top;
