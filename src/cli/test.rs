//! `semel test`.

use std::path::PathBuf;

use super::{file, print};
use crate::model::event_time::WallTime;
use crate::offline::example;
use crate::plan::Purpose;
use crate::worker::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// The pipeline files
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let now = WallTime(jiff::Timestamp::now().as_millisecond());
    let (mut passed, mut failed, mut unread) = (0, 0, Vec::new());
    for path in &arguments.files {
        let Ok(plan) = file::load(path, Purpose::Offline).map_err(|failure| unread.push(failure.to_string())) else {
            continue;
        };
        print(&format!("{}{}", path.display(), if plan.examples.is_empty() { ": no tests" } else { "" }))?;
        for example in &plan.examples {
            let differences = example::differences(&plan, example, now);
            let (verdict, count) = if differences.is_empty() { ("ok", &mut passed) } else { ("FAILED", &mut failed) };
            *count += 1;
            print(&format!("  {verdict:6}  {}", example.name))?;
            differences
                .iter()
                .flat_map(|text| text.lines())
                .try_for_each(|line| print(&format!("          {line}")))?;
        }
    }
    if passed + failed > 0 {
        print(&format!("\n{passed} passed, {failed} failed"))?;
    }
    match (passed, failed) {
        _ if !unread.is_empty() => Err(Failure::Usage(unread.join("; "))),
        (0, 0) => Err(Failure::Usage("there is nothing to test; add [[tests]], as in `semel init`".into())),
        (_, 0) => Ok(()),
        _ => Err(Failure::Failed(format!("{failed} of {} tests failed", passed + failed))),
    }
}
