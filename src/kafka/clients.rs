//! The three clients of one worker, and the names by which the cluster knows them.

use super::Cluster;
use super::fetcher::KafkaFetcher;
use super::member::Member;
use super::txn_producer::KafkaProducer;
use crate::engine::limits::Limits;
use crate::plan::StageId;
use crate::worker::ports::Clients;
use crate::worker::{Fault, Pipeline};

pub type KafkaClients<'p> = Clients<Member<'p>, KafkaFetcher<'p>, KafkaProducer<'p>>;

/// Who a worker is on the cluster.
pub struct MemberIdentity {
    pub member_id: String,
    pub transactional_id: String,
    /// The stages whose tasks it takes.
    pub stages: Vec<StageId>,
}

impl MemberIdentity {
    /// The broker gives a static member that comes back its old tasks, so `shape` must change when they should.
    pub fn member_id(instance: &str, worker: usize, subscription_hash: u64) -> String {
        format!("{instance}-{worker}-{subscription_hash:06x}")
    }

    pub fn instance_of(member_id: &str) -> &str {
        member_id.rsplitn(3, '-').last().unwrap_or_default()
    }

    pub fn connect<'p>(
        &self,
        pipeline: &'p Pipeline<'p>,
        cluster: &'p Cluster<'p>,
        limits: &Limits,
    ) -> Result<KafkaClients<'p>, Fault> {
        Ok(Clients {
            group: Member::join(pipeline, cluster, &self.member_id, &self.stages)?,
            fetcher: KafkaFetcher::new(pipeline, cluster, &self.stages)?,
            producer: KafkaProducer::new(cluster, &self.transactional_id, limits),
        })
    }
}
