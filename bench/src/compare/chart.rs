//! Draws the comparisons with peers as bars, in SVG. Each workload has a scale of its own.

use crate::report::Row;

const WIDTH: usize = 760;
const BARS_LEFT: usize = 235;
const LONGEST_BAR: f64 = 420.0;
const LINE_HEIGHT: usize = 18;
const GAP: usize = 14;

const OURS: &str = "#1f6fb2";
const PEER: &str = "#a5adb5";

pub fn draw(rows: &[(&str, Row)]) -> String {
    let (mut shapes, mut top) = (Vec::new(), GAP);
    for (workload, row) in rows.iter().filter(|(_, row)| row.is_against_peers) {
        shapes.push(text(GAP, top, r#" font-weight="bold""#, workload));
        shapes.push(text(
            GAP,
            top + LINE_HEIGHT,
            "",
            &format!("{:.1}× the best peer", row.ratio()),
        ));
        let bars = [&[("ferrylog", row.ours), row.baseline], &row.others[..]].concat();
        let greatest = bars.iter().map(|bar| bar.1).fold(0.0, f64::max);
        for (name, figure) in bars {
            let width = (figure / greatest * LONGEST_BAR).ceil() as usize;
            let paint = match name {
                _ if name.starts_with("ferrylog") => format!(r#"fill="{OURS}""#),
                crate::bare::NAME => format!(r#"fill="none" stroke="{PEER}""#),
                _ => format!(r#"fill="{PEER}""#),
            };
            shapes.extend([
                text(BARS_LEFT - 8, top, r#" text-anchor="end""#, name),
                format!(r#"<rect x="{BARS_LEFT}" y="{top}" width="{width}" height="14" {paint}/>"#),
                text(BARS_LEFT + width + 8, top, "", &row.unit.show(figure)),
            ]);
            top += LINE_HEIGHT;
        }
        top += GAP;
    }
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" font-family="sans-serif" font-size="13">
<title>Messages a second: ferrylog, its peers, and a bare loop</title>
<rect width="100%" height="100%" fill="white"/>
{}
</svg>
"#,
        shapes.join("\n")
    )
}

fn text(left: usize, top: usize, attributes: &str, words: &str) -> String {
    format!(r#"<text x="{left}" y="{}"{attributes}>{words}</text>"#, top + 12)
}
