//! Faults on three real brokers. `make chaos` runs the long form of [`fault_run`].

// Public, since no one program uses all of the kit.
#[path = "../kit/mod.rs"]
pub mod kit;

mod acks;
mod checker;
mod faults;
mod fleet;
mod ledger;
mod outages;
mod proxy;
mod world;

use std::time::Instant;

use faults::Storm;
use fleet::Fleet;
use ledger::Bank;
use world::World;

/// Faults overlap, so a pipeline could be down for all of them. After this many it must be seen to work again.
const ROUND: u64 = 20;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

#[test]
fn fault_run() {
    let (seed, faults) = (setting("SEMEL_CHAOS_SEED", 1), setting("SEMEL_CHAOS_FAULTS", 30));
    println!("{faults} faults from seed {seed}");
    let world = World::lock();
    let (books, started) = (ledger::Books::open(&world), Instant::now());
    let bank = Bank::open(&world.kafka, &books.transfers, seed);
    let mut fleet = Fleet::new(&books.pipeline, 3);
    fleet.wait_for_work(&books);

    let tally = std::thread::scope(|scope| {
        let mut storm = Storm::new(scope, &books, seed);
        for number in 1..=faults {
            let what = storm.strike(&mut fleet);
            println!("{:6.1} s  fault {number}: {what}", started.elapsed().as_secs_f64());
            storm.pause(&mut fleet);
            if number % ROUND == 0 && number < faults {
                fleet.wait_for_work(&books);
                fleet.audit();
            }
        }
        storm.end(&mut fleet)
    });
    fleet.wait_for_work(&books);
    let sent = bank.close();
    let audits = fleet.drain();

    let summary = checker::check(&books, &sent);
    let mut audit = books.pipeline.semel(&["audit"], &[], &[]);
    let code = audit.wait(5 * kit::PATIENCE);
    let report = audit.stdout();
    assert!(code == Some(0) && !report.contains("not judged"), "audit disagrees with the checker:\n{report}");
    println!("{report}\n{tally}{audits} audits under faults raised no alarm");
    println!("{summary}, after {faults} faults in {:.0} s", started.elapsed().as_secs_f64());
}
