//! The throughput figures as an SVG bar chart.

use std::fmt::Write;

use crate::engine::Engine;
use crate::report::{Row, Spread};

const WIDTH: f64 = 760.0;
const BARS_LEFT: f64 = 220.0;
const LONGEST_BAR: f64 = 470.0;
const LINE: f64 = 20.0;

/// `bars` has each job's engines together. All bars share one scale, which starts at zero.
pub fn draw(bars: &[(&Row, Spread)]) -> String {
    let highest = bars.iter().map(|(_, rate)| rate.high).fold(1.0, f64::max);
    let x = |rate: f64| BARS_LEFT + rate / highest * LONGEST_BAR;
    let (mut body, mut y) = (String::new(), 64.0);
    for job in bars.chunk_by(|(a, _), (b, _)| a.case == b.case) {
        let _ = writeln!(body, r#"<text x="16" y="{}" font-weight="bold">{}</text>"#, y + 12.0, job[0].0.case);
        for (row, rate) in job {
            let (text_y, middle, colour) = (y + 12.0, y + 8.0, colour(row.engine));
            let (name, length) = (row.engine.title(), x(rate.median) - BARS_LEFT);
            let _ = writeln!(body, r#"<text x="{}" y="{text_y}" text-anchor="end">{name}</text>"#, BARS_LEFT - 8.0);
            let _ =
                writeln!(body, r#"<rect x="{BARS_LEFT}" y="{y}" width="{length:.1}" height="16" fill="{colour}"/>"#);
            let _ = writeln!(body, r#"<path d="M{:.1} {middle}H{:.1}" stroke="black"/>"#, x(rate.low), x(rate.high));
            let _ =
                writeln!(body, r#"<text x="{:.1}" y="{text_y}">{:.0}</text>"#, x(rate.high) + 6.0, rate.median / 1e3);
            y += LINE;
        }
        y += LINE / 2.0;
    }
    // A background of its own keeps the text readable on a dark page.
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" viewBox="0 0 {WIDTH} {y}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Thousand records a second on one core, by job and engine</title>
<rect width="100%" height="100%" fill="white"/>
<text x="16" y="26" font-size="16" font-weight="bold">Thousand records a second on one core, exactly once</text>
<text x="16" y="46" fill="#59636e">Medians; a line spans the lowest to the highest run. The bare loop parses nothing and keeps no state.</text>
{body}</svg>
"##
    )
}

fn colour(engine: Engine) -> &'static str {
    match engine {
        Engine::Semel => "#0b6bcb",
        Engine::Bare => "#d1d9e0",
        Engine::Streams => "#818b98",
        Engine::Flink => "#e08a3c",
    }
}
