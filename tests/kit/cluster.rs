//! A throw-away Kafka cluster to develop against.

#[path = "mod.rs"]
pub mod kit;

use std::process::{Command, ExitCode};

use clap::Parser;

use kit::{Kafka, Setup};

/// Starts a throw-away Kafka cluster, prints its bootstrap address, and runs until it is interrupted.
#[derive(Parser)]
struct Arguments {
    /// How many brokers to start
    #[arg(default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
    brokers: u8,
    /// A broker property
    #[arg(long, value_name = "PROPERTY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// A topic to create
    #[arg(long, value_name = "NAME=PARTITIONS", value_parser = topic)]
    topic: Vec<(String, usize)>,
    /// Tune for throughput, as the benchmark does, on these CPUs (a taskset list)
    #[arg(long, value_name = "CPUS")]
    full_speed: Option<String>,
    /// A command to run with KAFKA_BROKERS set; the cluster ends with it
    #[arg(last = true)]
    command: Vec<String>,
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("it has no '='")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn topic(text: &str) -> Result<(String, usize), String> {
    let (name, partitions) = pair(text)?;
    Ok((name, partitions.parse().map_err(|_| format!("{partitions:?} is not a number of partitions"))?))
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let mut setup = Setup::brokers(arguments.brokers.into());
    for (property, value) in &arguments.set {
        setup = setup.set(property, value);
    }
    if let Some(cpus) = &arguments.full_speed {
        setup = setup.full_speed(Some(cpus));
    }
    let kafka = Kafka::with(setup);
    for (name, partitions) in &arguments.topic {
        kafka.create_topic(name, *partitions, &[]);
    }
    let Some((program, rest)) = arguments.command.split_first() else {
        println!("{}", kafka.brokers());
        eprintln!("Kafka is up. Ctrl-C stops it and removes its data.");
        loop {
            std::thread::park();
        }
    };
    match Command::new(program).args(rest).env("KAFKA_BROKERS", kafka.brokers()).status() {
        Ok(status) => ExitCode::from(status.code().unwrap_or(1) as u8),
        Err(error) => {
            eprintln!("cannot run {program}: {error}");
            ExitCode::FAILURE
        }
    }
}
