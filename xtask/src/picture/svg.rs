//! Turns a screen that tmux has captured into SVG. Every character is taken to be one cell wide.

use std::fmt::Write as _;

const CELL_WIDTH: usize = 9;
const CELL_HEIGHT: usize = 20;
const MARGIN: usize = 14;
const PAPER: &str = "#ffffff";
const INK: &str = "#1f2328";
const BARS: &str = "▁▂▃▄▅▆▇";

#[derive(Clone, Copy, Default)]
struct Pen {
    /// One of the 256 indexed colours.
    colour: Option<u8>,
    bold: bool,
    dim: bool,
    underlined: bool,
    reversed: bool,
}

impl Pen {
    fn apply(&mut self, parameters: &str) {
        let mut codes = parameters.split(';').map(|code| code.parse().unwrap_or(0));
        while let Some(code) = codes.next() {
            match code {
                0 => *self = Self::default(),
                1 => self.bold = true,
                2 => self.dim = true,
                4 => self.underlined = true,
                7 => self.reversed = true,
                38 => self.colour = codes.nth(1),
                39 => self.colour = None,
                48 => drop(codes.nth(1)),
                _ => {}
            }
        }
    }

    fn ink(self) -> String {
        let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
        match self.colour {
            _ if self.reversed => PAPER.into(),
            Some(index @ 16..232) => {
                let [r, g, b] = [36, 6, 1].map(|unit| level((index - 16) / unit % 6));
                format!("#{r:02x}{g:02x}{b:02x}")
            }
            _ if self.dim => "#6e7781".into(),
            _ => INK.into(),
        }
    }
}

pub(super) fn draw(screen: &str, columns: usize, rows: usize) -> String {
    let (width, height) = (
        columns * CELL_WIDTH + 2 * MARGIN,
        rows * CELL_HEIGHT + 2 * MARGIN,
    );
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="15">
<title>jitsym top on Node, a JVM and CPython</title>
<rect x="0.5" y="0.5" width="{}" height="{}" rx="6" fill="{PAPER}" stroke="#d0d7de"/>
"##,
        width - 1,
        height - 1
    );
    let mut pen = Pen::default();
    for (row, line) in screen.lines().enumerate() {
        let mut column = 0;
        for (number, part) in line.split("\x1b[").enumerate() {
            let (parameters, text) = part.split_once('m').filter(|_| number > 0).unzip();
            parameters.into_iter().for_each(|it| pen.apply(it));
            let text = text.unwrap_or(part);
            draw_run(&mut svg, text, pen, column, MARGIN + row * CELL_HEIGHT);
            column += text.chars().count();
        }
    }
    svg + "</svg>\n"
}

/// Words are placed one by one, and bars and rules are shapes, so that any font lines up.
fn draw_run(svg: &mut String, text: &str, pen: Pen, column: usize, top: usize) {
    let (ink, mut x) = (pen.ink(), MARGIN + column * CELL_WIDTH);
    let rectangle = |x, y, cells: usize, height, fill: &str| {
        let width = cells * CELL_WIDTH;
        format!(
            r#"<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{fill}" shape-rendering="crispEdges"/>"#
        ) + "\n"
    };
    if pen.reversed && !text.is_empty() {
        *svg += &rectangle(x, top, text.chars().count(), CELL_HEIGHT, INK);
    }
    for word in text.split(' ') {
        let cells = word.chars().count();
        if word.chars().all(|c| BARS.contains(c)) {
            for (at, bar) in word.chars().enumerate() {
                let height = 2 * (BARS.chars().take_while(|&c| c != bar).count() + 1);
                *svg += &rectangle(x + at * CELL_WIDTH, top + 17 - height, 1, height, &ink);
            }
        } else if word.chars().all(|c| c == '─') {
            *svg += &rectangle(x, top + CELL_HEIGHT / 2, cells, 1, &ink);
        } else {
            let weight = if pen.bold {
                r#" font-weight="bold""#
            } else {
                ""
            };
            let line = if pen.underlined {
                r#" text-decoration="underline""#
            } else {
                ""
            };
            let (y, length) = (top + 15, cells * CELL_WIDTH);
            let word = word
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;");
            let _ = writeln!(
                svg,
                r#"<text x="{x}" y="{y}" textLength="{length}" fill="{ink}"{weight}{line}>{word}</text>"#
            );
        }
        x += (cells + 1) * CELL_WIDTH;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_keep_their_cells_and_colours() {
        let svg = draw("am \x1b[1m\x1b[38;5;28m<b>\x1b[0m\nc", 6, 2);
        for element in [
            r##"<text x="14" y="29" textLength="18" fill="#1f2328">am<"##,
            r##"<text x="41" y="29" textLength="27" fill="#008700" font-weight="bold">&lt;b&gt;<"##,
            r##"<text x="14" y="49" textLength="9" fill="#1f2328">c<"##,
        ] {
            assert!(svg.contains(element), "{svg}");
        }
    }
}
