//! Colours that can be read on light and dark backgrounds. None carries a meaning by itself.

use ratatui::style::{Color, Modifier, Style};

use crate::profile::CodeKind;

pub(in crate::views::top) const PLAIN: Style = Style::new();
pub(in crate::views::top) const STRONG: Style = PLAIN.add_modifier(Modifier::BOLD);
pub(in crate::views::top) const FAINT: Style = PLAIN.add_modifier(Modifier::DIM);
pub(in crate::views::top) const ALERT: Style = STRONG.fg(Color::Indexed(166));
pub(in crate::views::top) const ACCENT: Style = PLAIN.fg(Color::Indexed(32));
/// Replaces the colours beneath it, so that a selected row is one bar.
pub(in crate::views::top) const SELECTED: Style = PLAIN
    .fg(Color::Reset)
    .bg(Color::Reset)
    .remove_modifier(Modifier::DIM)
    .add_modifier(Modifier::REVERSED);

pub(in crate::views::top) fn code(kind: CodeKind) -> Style {
    match kind {
        CodeKind::Jit => STRONG.fg(Color::Indexed(28)),
        CodeKind::Native => PLAIN,
        CodeKind::Kernel => PLAIN.fg(Color::Indexed(133)),
    }
}

/// A box of a flame graph. `variety` picks a shade, and no kind means a process.
pub(in crate::views::top) fn flame(kind: Option<CodeKind>, variety: u64) -> Style {
    let shades = match kind {
        Some(CodeKind::Jit) => [114, 150, 120],
        Some(CodeKind::Native) => [222, 223, 216],
        Some(CodeKind::Kernel) => [182, 183, 219],
        None => [152, 153, 117],
    };
    let shade = shades[(variety % 3) as usize];
    PLAIN.fg(Color::Indexed(16)).bg(Color::Indexed(shade))
}

/// A box that a search has found.
pub(in crate::views::top) const FOUND: Style = STRONG
    .fg(Color::Indexed(231))
    .bg(Color::Indexed(161))
    .add_modifier(Modifier::UNDERLINED);
