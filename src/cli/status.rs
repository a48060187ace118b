//! `semel status`.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use super::{file, print};
use crate::daemon::start;
use crate::kafka::KafkaProbe;
use crate::plan::Purpose;
use crate::status::trend::Trend;
use crate::status::{Snapshot, text};
use crate::worker::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline file
    file: PathBuf,
    /// Print all of it as JSON, as /status does
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let plan = file::load(&arguments.file, Purpose::Kafka)?;
    // Closing its clients could wait for a broker that is gone, and the process is about to end.
    let mut probe = std::mem::ManuallyDrop::new(KafkaProbe::new(start::connect(&plan)?));
    let sleep = |millis| std::thread::sleep(Duration::from_millis(millis as u64));
    let facts = Trend::default().look(&plan, &mut *probe, true, sleep)?;
    let snapshot = Snapshot::new(&plan, Some(&facts), None);
    let colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    print(&if arguments.json { snapshot.json() } else { text::render(&snapshot, colour) })
}
