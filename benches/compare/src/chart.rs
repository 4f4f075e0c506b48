//! The results as an SVG chart: a panel of bars for each row, each on its own scale.

use crate::results::{CPU, RowResult};
use crate::table::number;

const PANEL_WIDTH: usize = 460;
const LABEL_WIDTH: f64 = 104.0;
const BAR_WIDTH: f64 = 280.0;
const LINE_HEIGHT: usize = 17;
const TITLE_HEIGHT: usize = 42;
const MARGIN: usize = 16;

pub(crate) fn render(setting: &str, results: &[RowResult]) -> String {
    let (mut body, mut top) = (String::new(), 56);
    for pair in results.chunks(2) {
        for (column, result) in pair.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            body += &format!("<g transform=\"translate({left} {top})\">\n{}</g>\n", panel(result));
        }
        top += TITLE_HEIGHT + LINE_HEIGHT * pair.iter().map(|it| it.cells.len()).max().unwrap_or(0);
    }
    let (width, height, setting) = (2 * (PANEL_WIDTH + MARGIN), top + MARGIN, escape(setting));
    let title = "Client CPU per record, in nanoseconds: less is better";
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" role="img" font-family="sans-serif" font-size="12" fill="#1f2933">
<title>{title}</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="28" font-size="17" font-weight="bold">{title}</text>
<text x="{MARGIN}" y="47" fill="#52606d">Bars are medians, and lines run from the least to the most. {setting}.</text>
{body}</svg>
"##
    )
}

fn panel(result: &RowResult) -> String {
    let mut cells = Vec::from_iter(result.cells.iter().map(|cell| (cell, cell.spread(CPU))));
    cells.sort_by_key(|(_, spread)| spread.map_or(u64::MAX, |it| it.median as u64));
    let longest = cells.iter().filter_map(|(_, spread)| Some(spread.as_ref()?.max));
    let scale = BAR_WIDTH / longest.fold(1.0, f64::max);
    let x = |value: f64| LABEL_WIDTH + value * scale;

    let title = escape(&result.row.title);
    let mut svg = format!("<text y=\"24\" font-weight=\"bold\" font-size=\"13\">{title}</text>\n");
    for (line, (cell, spread)) in cells.into_iter().enumerate() {
        let y = TITLE_HEIGHT + line * LINE_HEIGHT;
        let (name, right) = (cell.client.name, LABEL_WIDTH - 6.0);
        svg += &format!("<text x=\"{right}\" y=\"{y}\" text-anchor=\"end\">{name}</text>");
        let (label, start) = match (spread, &cell.samples) {
            (Some(spread), _) => {
                let colour = if cell.client.is_ours() { "#0b7285" } else { "#bcc5ce" };
                let (width, from, to) = (spread.median * scale, x(spread.min), x(spread.max));
                svg += &format!(
                    "<rect x=\"{LABEL_WIDTH}\" y=\"{}\" width=\"{width:.1}\" height=\"12\" fill=\"{colour}\"/>\
                     <path d=\"M{from:.1} {}H{to:.1}\" stroke=\"#1f2933\"/>",
                    y - 10,
                    y - 4,
                );
                (number(spread.median), to + 5.0)
            }
            // The table has the whole reason.
            (None, samples) => {
                let fault = samples.as_ref().err().and_then(|it| it.split(':').next());
                (escape(fault.unwrap_or_default()), LABEL_WIDTH)
            }
        };
        svg += &format!("<text x=\"{start:.1}\" y=\"{y}\">{label}</text>\n");
    }
    svg
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_are_to_scale_and_text_stays_text() {
        let svg = render("a <b> & c", &[crate::results::tests::example()]);
        for part in ["width=\"280.0\"", "width=\"14.0\"", ">failed<", "a &lt;b&gt; &amp; c"] {
            assert!(svg.contains(part), "no {part} in {svg}");
        }
    }
}
