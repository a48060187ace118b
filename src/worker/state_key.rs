//! The keys of a task's state partition.

/// A key in a state partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Checkpoint,
    /// A store's name, and the number of a segment of its changelog.
    Segment(&'a str, u64),
    /// A slot in the ring of pages of watermark raises.
    RaisePage(u64),
    /// One raise of the watermark, just before this offset. Only semel 0.1 wrote these.
    Raised(i64),
}

impl<'a> Key<'a> {
    pub fn text(self) -> String {
        match self {
            Self::Checkpoint => "checkpoint".into(),
            Self::Segment(store, number) => format!("segment/{store}/{number}"),
            Self::RaisePage(slot) => format!("raises/{slot}"),
            Self::Raised(offset) => format!("raised/{offset}"),
        }
    }

    pub fn parse(key: &'a [u8]) -> Option<Self> {
        match std::str::from_utf8(key).ok()?.split('/').collect::<Vec<_>>()[..] {
            ["checkpoint"] => Some(Self::Checkpoint),
            ["segment", store, number] => Some(Self::Segment(store, number.parse().ok()?)),
            ["raises", slot] => Some(Self::RaisePage(slot.parse().ok()?)),
            ["raised", offset] => Some(Self::Raised(offset.parse().ok()?)),
            _ => None,
        }
    }
}
