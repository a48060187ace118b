//! From the objects that Debezium makes of PostgreSQL's geometric types to the text of those types.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::json;
use crate::model::value::Value;
use crate::model::wire::Reader;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Point,
    Line,
    Circle,
    Segment,
    Box,
    Path,
    Polygon,
}

/// The numbers of a line string and of a polygon in well-known binary (WKB).
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;

impl Figure {
    pub fn text(self, object: &[u8]) -> Result<String, String> {
        self.of_object(object).ok_or_else(|| {
            let fields = match self {
                Self::Point => "the numbers x and y",
                Self::Line => "the numbers a, b and c",
                Self::Circle => "a center and a radius",
                Self::Segment | Self::Box | Self::Path | Self::Polygon => "the figure as WKB, in the field wkb",
            };
            format!("the object does not have {fields}")
        })
    }

    fn of_object(self, object: &[u8]) -> Option<String> {
        // NaN and the infinities come as text.
        let number = |name| Value::from_json(json::member(object, name)?).to_text().parse::<f64>().ok();
        Some(match self {
            Self::Point => points(&[[number("x")?, number("y")?]]),
            Self::Line => format!("{{{:?},{:?},{:?}}}", number("a")?, number("b")?, number("c")?),
            Self::Circle => {
                format!("<{},{:?}>", Self::Point.of_object(json::member(object, "center")?)?, number("radius")?)
            }
            Self::Segment => format!("[{}]", points(&vertices(object, LINE_STRING)?)),
            Self::Path => {
                let closed = json::member(object, "extensions").and_then(|more| json::member(more, "closed"));
                let list = points(&vertices(object, LINE_STRING)?);
                if closed == Some(b"\"true\"") { format!("({list})") } else { format!("[{list}]") }
            }
            Self::Box => match vertices(object, POLYGON)?[..] {
                [corner, _, opposite, _, _] => points(&[corner, opposite]),
                _ => return None,
            },
            // A ring ends with its first vertex, which PostgreSQL does not repeat.
            Self::Polygon => match &vertices(object, POLYGON)?[..] {
                [open @ .., _] if !open.is_empty() => format!("({})", points(open)),
                single => format!("({})", points(single)),
            },
        })
    }
}

fn points(points: &[[f64; 2]]) -> String {
    points.iter().map(|[x, y]| format!("({x:?},{y:?})")).collect::<Vec<_>>().join(",")
}

/// Those of a line string, or of a polygon with no holes, in the little-endian WKB that Debezium writes.
fn vertices(object: &[u8], kind: u32) -> Option<Vec<[f64; 2]>> {
    let wkb = BASE64_STANDARD.decode(&*json::read_string(json::member(object, "wkb")?)).ok()?;
    let mut input = Reader(wkb.strip_prefix(&[1])?);
    let mut count = || input.array().ok().map(u32::from_le_bytes);
    if count()? != kind || (kind == POLYGON && count()? != 1) {
        return None;
    }
    let length = count()?;
    let mut coordinate = || input.array().ok().map(f64::from_le_bytes);
    (0..length).map(|_| Some([coordinate()?, coordinate()?])).collect()
}
