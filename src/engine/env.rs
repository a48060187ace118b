//! What a driver shares among its tasks.

use super::batch::Batch;
use super::limits::Limits;
use super::tables::Tables;
use crate::format::decode::Schemas;
use crate::model::event_time::WallTime;

pub struct Env {
    pub batch: Batch,
    pub tables: Tables,
    pub limits: Limits,
    pub schemas: Schemas,
    pub now: WallTime,
}
