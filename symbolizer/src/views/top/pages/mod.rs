//! What each page shows of a snapshot. Nothing here touches a terminal.

pub(super) mod code;
pub(super) mod detail;
pub(super) mod flame;
pub(super) mod functions;
pub(super) mod header;
pub(super) mod help;
pub(super) mod list_view;
pub(super) mod log;
pub(super) mod processes;
pub(super) mod theme;
pub(super) mod timeline;
