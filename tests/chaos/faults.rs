//! Chooses faults from a seed, and brings them about.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::thread::{Scope, ScopedJoinHandle, sleep};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::fleet::Fleet;
use crate::kit::{PATIENCE, files_under, wait_until};
use crate::ledger::Books;
use crate::proxy::{Harm, Request};
use crate::world::{BROKERS, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Kill,
    Freeze,
    JoinOrLeave,
    DeleteState,
    DamageState,
    KillBroker,
    KillCoordinator,
    CrashPostgres,
    Darken,
    HarmEnd,
    HarmWrite,
    HarmOther,
}

/// Faults are dealt from this pack, shuffled, so that a short run meets every kind.
const PACK: [(Kind, usize); 12] = [
    (Kind::Kill, 3),
    (Kind::Freeze, 3),
    (Kind::JoinOrLeave, 2),
    (Kind::DeleteState, 1),
    (Kind::DamageState, 1),
    (Kind::KillBroker, 1),
    (Kind::KillCoordinator, 1),
    (Kind::CrashPostgres, 1),
    (Kind::Darken, 1),
    (Kind::HarmEnd, 8),
    (Kind::HarmWrite, 4),
    (Kind::HarmOther, 4),
];

pub struct Storm<'s, 'w> {
    world: &'w World,
    group: &'w str,
    scope: &'s Scope<'s, 'w>,
    random: Rng,
    hand: Vec<Kind>,
    /// The return of the broker that is down, and of PostgreSQL.
    broker: Option<ScopedJoinHandle<'s, ()>>,
    postgres: Option<ScopedJoinHandle<'s, ()>>,
    dealt: BTreeMap<Kind, usize>,
}

fn is_over(repair: &mut Option<ScopedJoinHandle<'_, ()>>) -> bool {
    if let Some(repair) = repair.take_if(|repair| repair.is_finished()) {
        repair.join().expect("bringing a server back");
    }
    repair.is_none()
}

impl<'s, 'w> Storm<'s, 'w> {
    pub fn new(scope: &'s Scope<'s, 'w>, books: &'w Books<'w>, seed: u64) -> Self {
        let (world, group, random) = (books.world, books.pipeline.name(), Rng::with_seed(!seed));
        Storm { world, group, scope, random, hand: Vec::new(), broker: None, postgres: None, dealt: BTreeMap::new() }
    }

    /// Brings about the next fault that can be, and says what it was.
    pub fn strike(&mut self, fleet: &mut Fleet<'_>) -> String {
        loop {
            if self.hand.is_empty() {
                self.hand = PACK.iter().flat_map(|&(kind, count)| vec![kind; count]).collect();
                self.random.shuffle(&mut self.hand);
            }
            let kind = self.hand.pop().expect("a card");
            // A generator of its own, so that a fault which cannot be had changes none of the later ones.
            let mut random = self.random.fork();
            if let Some(what) = self.bring_about(kind, &mut random, fleet) {
                *self.dealt.entry(kind).or_default() += 1;
                return what;
            }
        }
    }

    /// Lets a little time pass, and more while the proxy has harm to do that no request has come for.
    pub fn pause(&mut self, fleet: &mut Fleet<'_>) {
        let until = Instant::now() + Duration::from_millis(self.random.u64(100..1_200));
        wait_until("requests for the proxy to harm", PATIENCE, || {
            fleet.tend();
            Instant::now() >= until && self.world.proxy.traps().1 < 4
        });
    }

    /// Waits until every fault has happened and every server is back, and gives the count of each kind.
    pub fn end(mut self, fleet: &mut Fleet<'_>) -> String {
        wait_until("the faults to end", 3 * PATIENCE, || {
            fleet.tend();
            is_over(&mut self.broker) && is_over(&mut self.postgres) && self.world.proxy.traps().1 == 0
        });
        let lines = self.dealt.iter().map(|(kind, count)| format!("{count:5} {kind:?}\n"));
        lines.chain([format!("the proxy harmed {} requests\n", self.world.proxy.traps().0)]).collect()
    }

    fn bring_about(&mut self, kind: Kind, random: &mut Rng, fleet: &mut Fleet<'_>) -> Option<String> {
        let world = self.world;
        let active: Vec<_> = (0..fleet.seats.len()).filter(|&seat| fleet.seats[seat].is_active()).collect();
        let seat = active.get(random.usize(..60) % active.len().max(1)).copied();
        let mut millis = |range| Duration::from_millis(random.u64(range));
        Some(match kind {
            Kind::Kill => {
                // Mostly within the session time-out, and now and then past it.
                let (seat, away) = (seat?, millis(0..2_000).mul_f64(millis(1_000..2_200).as_secs_f64()));
                fleet.kill(seat);
                fleet.seats[seat].start_after(away);
                format!("kill -9 process {seat}, back in {away:.1?}")
            }
            Kind::Freeze => {
                let (seat, time) = (seat?, millis(2_000..7_000));
                fleet.seats[seat].freeze(time);
                format!("SIGSTOP process {seat} for {time:.1?}")
            }
            Kind::JoinOrLeave => match fleet.seats.iter().rposition(|seat| seat.is_empty()) {
                Some(empty) if active.len() < 3 || random.bool() => {
                    fleet.seats[empty].start_after(Duration::ZERO);
                    format!("process {empty} joins")
                }
                _ => {
                    fleet.seats[seat?].leave();
                    format!("process {} leaves", seat?)
                }
            },
            Kind::DeleteState | Kind::DamageState => {
                let seat = seat?;
                fleet.kill(seat);
                fleet.seats[seat].start_after(Duration::ZERO);
                let dir = &fleet.seats[seat].dir;
                if kind == Kind::DeleteState {
                    _ = fs::remove_dir_all(dir);
                    format!("kill -9 process {seat}, and delete its state folder")
                } else {
                    format!("kill -9 process {seat}, and damage {} of its files", damage(dir, random))
                }
            }
            Kind::KillBroker | Kind::KillCoordinator => {
                is_over(&mut self.broker).then_some(())?;
                let (broker, role) = match kind {
                    Kind::KillBroker => (random.usize(1..=BROKERS), "broker"),
                    _ if random.bool() => (self.group_coordinator()?, "the group's coordinator, broker"),
                    _ => {
                        let partitions = world.kafka.partitions("__transaction_state");
                        (random.choice(partitions)?.leader?, "a transaction coordinator, broker")
                    }
                };
                world.kafka.kill_broker(broker);
                self.broker = Some(self.scope.spawn(move || {
                    world.kafka.start_broker(broker);
                    world.wait_until_whole();
                }));
                format!("kill -9 {role} {broker}")
            }
            Kind::CrashPostgres => {
                is_over(&mut self.postgres).then_some(())?;
                let away = millis(0..1_000);
                world.postgres.crash();
                self.postgres = Some(self.scope.spawn(move || {
                    sleep(away);
                    world.postgres.restart();
                }));
                "crash PostgreSQL".into()
            }
            Kind::Darken => {
                let (time, broker) = (millis(200..4_000), random.usize(1..=BROKERS));
                world.proxy.darken(broker, time);
                format!("cut off broker {broker} for {time:.1?}")
            }
            Kind::HarmEnd => self.harm(&[Request::EndTxn], random),
            Kind::HarmWrite => self.harm(&[Request::Produce], random),
            Kind::HarmOther => {
                use Request::*;
                self.harm(
                    &[AddPartitionsToTxn, AddOffsetsToTxn, TxnOffsetCommit, Heartbeat, Fetch, ListOffsets],
                    random,
                )
            }
        })
    }

    fn harm(&self, requests: &[Request], random: &mut Rng) -> String {
        // Half land within the next few transactions, and the others up to past the transaction's time-out.
        let most = if random.bool() { 700 } else { 5_000 };
        let time = Duration::from_millis(random.u64(20..most));
        let harms = [Harm::Cut, Harm::DropReply, Harm::Delay(time), Harm::Straggle(time), Harm::Repeat(time)];
        let (request, harm) = (requests[random.usize(..requests.len())], harms[random.usize(..harms.len())]);
        self.world.proxy.trap(request, harm);
        format!("{harm:?} for the next {request:?}")
    }

    /// The leader of the partition that Java's hash of the group's name picks.
    fn group_coordinator(&self) -> Option<usize> {
        let hash = self.group.bytes().fold(0i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
        let partitions = self.world.kafka.partitions("__consumer_offsets");
        partitions.get((hash.unsigned_abs() as usize).checked_rem(partitions.len())?)?.leader
    }
}

/// Removes, cuts short or scribbles on about half of the files, and says how many.
fn damage(dir: &Path, random: &mut Rng) -> usize {
    let files: Vec<_> = files_under(dir).into_iter().filter(|_| random.bool()).collect();
    for path in &files {
        let mut bytes = fs::read(path).expect("reading a state file");
        match random.u8(..4) {
            0 => {
                fs::remove_file(path).expect("removing a state file");
                continue;
            }
            1 => bytes.truncate(random.usize(..=bytes.len())),
            _ if bytes.is_empty() => bytes.extend(b"rubbish"),
            _ => (0..8).for_each(|_| {
                let at = random.usize(..bytes.len());
                bytes[at] ^= random.u8(1..);
            }),
        }
        fs::write(path, bytes).expect("damaging a state file");
    }
    files.len()
}
