//! `semel completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::print;
use crate::worker::Failure;

#[derive(clap::Args)]
pub struct Arguments {
    /// The shell to write them for [default: the one in $SHELL]
    shell: Option<Shell>,
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    let shell = arguments.shell.or_else(Shell::from_env).ok_or_else(|| {
        Failure::Usage("$SHELL names no shell that semel knows; add bash, zsh, fish, elvish or powershell".into())
    })?;
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut super::Arguments::command(), "semel", &mut script);
    print(String::from_utf8_lossy(&script).trim_end())
}
