//! What became of the records that reached a source, step or sink. Counts are committed, so no record counts twice.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    #[serde(rename = "in", skip_serializing_if = "is_zero")]
    pub taken: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub out: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub filtered: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub repeated: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub late: u64,
    /// Bad records. Late ones are not among them, even where they go to the dead letters.
    #[serde(skip_serializing_if = "is_zero")]
    pub set_aside: u64,
    /// Tombstones that the component has no use for.
    #[serde(skip_serializing_if = "is_zero")]
    pub tombstones: u64,
    /// Values of fields that a sink's table has no column for. Their records are among `out`.
    #[serde(skip_serializing_if = "is_zero")]
    pub left_out: u64,
    /// Rows of a lookup's table that came after records which should have met them.
    #[serde(skip_serializing_if = "is_zero")]
    pub late_rows: u64,
    /// Records that got null from a lookup, because every row of their key is newer. They are among `out`.
    #[serde(skip_serializing_if = "is_zero")]
    pub before_first_row: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Counts {
    /// What has been added to `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            taken: self.taken.saturating_sub(earlier.taken),
            out: self.out.saturating_sub(earlier.out),
            filtered: self.filtered.saturating_sub(earlier.filtered),
            repeated: self.repeated.saturating_sub(earlier.repeated),
            late: self.late.saturating_sub(earlier.late),
            set_aside: self.set_aside.saturating_sub(earlier.set_aside),
            tombstones: self.tombstones.saturating_sub(earlier.tombstones),
            left_out: self.left_out.saturating_sub(earlier.left_out),
            late_rows: self.late_rows.saturating_sub(earlier.late_rows),
            before_first_row: self.before_first_row.saturating_sub(earlier.before_first_row),
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.taken += other.taken;
        self.out += other.out;
        self.filtered += other.filtered;
        self.repeated += other.repeated;
        self.late += other.late;
        self.set_aside += other.set_aside;
        self.tombstones += other.tombstones;
        self.left_out += other.left_out;
        self.late_rows += other.late_rows;
        self.before_first_row += other.before_first_row;
    }
}
