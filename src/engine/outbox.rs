//! The sending end of a shuffle: packs shipments for each partition, with the watermark behind those that it covers.

use super::batch::{Batch, Message, Topic};
use super::rows::Replay;
use super::shuffle::{self, Header};
use super::{Layout, TaskId};
use crate::model::event_time::Watermark;
use crate::model::record::Record;
use crate::model::sizes::Sizes;
use crate::plan::{Plan, StageId};

pub struct Outbox<'p> {
    to: StageId,
    header: Header<'p>,
    pub promised: Watermark,
    sizes: Sizes,
    lanes: Vec<Lane>,
    message: Vec<u8>,
}

#[derive(Clone, Default)]
struct Lane {
    body: Vec<u8>,
    told: Watermark,
}

impl Lane {
    #[inline]
    fn tell(&mut self, watermark: Watermark) {
        if self.told < watermark {
            self.told = watermark;
            shuffle::put_watermark(&mut self.body, watermark);
        }
    }
}

impl<'p> Outbox<'p> {
    pub fn new(plan: &'p Plan, layout: &Layout, from: TaskId, to: StageId) -> Self {
        let header = Header {
            to: &plan.stages[to].name,
            from: &plan.stages[from.stage].name,
            partition: from.partition,
            width: layout.widths[from.stage],
            part: 0,
            more: 0,
        };
        let lanes = vec![Lane::default(); layout.widths[to] as usize];
        Self { to, header, promised: Watermark::NONE, sizes: layout.sizes, lanes, message: Vec::new() }
    }

    #[inline]
    pub fn ship(&mut self, route: u64, payload: &[u8], record: Option<&Record<'_>>, batch: &mut Batch) {
        let partition = ((u128::from(route) * self.lanes.len() as u128) >> 64) as usize;
        self.ship_to(partition, payload, record, batch);
    }

    /// Ships a record for a sink's outbox. All of a task's go to one partition, so that they keep their order.
    #[inline]
    pub fn enqueue(&mut self, record: &Record<'_>, batch: &mut Batch) {
        let payload = Replay::encode(batch.rows.replay);
        self.ship_to(self.header.partition as usize % self.lanes.len(), &payload, Some(record), batch);
    }

    #[inline]
    fn ship_to(&mut self, partition: usize, payload: &[u8], record: Option<&Record<'_>>, batch: &mut Batch) {
        let lane = &mut self.lanes[partition];
        lane.tell(self.promised);
        shuffle::put_shipment(&mut lane.body, payload, record);
        if lane.body.len() >= self.sizes.shuffle_body_bytes {
            self.send(partition, batch);
        }
    }

    /// Sends what is left, and the watermark to every partition that has not heard it.
    pub fn seal(&mut self, batch: &mut Batch) {
        for partition in 0..self.lanes.len() {
            self.lanes[partition].tell(self.promised);
            self.send(partition, batch);
        }
    }

    fn send(&mut self, partition: usize, batch: &mut Batch) {
        let body = &mut self.lanes[partition].body;
        let count = body.len().div_ceil(self.sizes.shuffle_part_bytes) as u64;
        for (part, bytes) in (0..).zip(body.chunks(self.sizes.shuffle_part_bytes)) {
            self.message.clear();
            Header { part, more: count - part - 1, ..self.header }.encode(&mut self.message);
            self.message.extend_from_slice(bytes);
            shuffle::seal(&mut self.message);
            batch.push(&Message::internal(Topic::Input(self.to), partition as i32, None, Some(&self.message)));
        }
        body.clear();
        body.shrink_to(2 * self.sizes.shuffle_body_bytes);
    }
}
