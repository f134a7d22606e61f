//! The command line. Each verb has one module, which builds a job from its flags.

mod choices;
mod describe;
mod distinct;
pub mod embed;
mod event_flags;
mod exit;
mod friends;
mod funnel;
mod graph;
mod group;
mod index;
mod input;
mod interrupt;
mod job_flags;
mod join;
mod join_flags;
mod keywords;
mod latest;
mod manual;
mod mrjob;
mod output;
mod pack;
mod program;
mod progress;
mod rank;
mod recommend;
mod retention;
mod row_verbs;
mod run;
mod select;
mod sessions;
mod sort;
mod sql;
mod stream;
mod table;
mod top;
mod verb_job;
mod weblog;
mod words;

use std::process::ExitCode;

use clap::{Parser, Subcommand};
pub(crate) use input::InputFlags;
pub(crate) use interrupt::on_interrupt;
pub(crate) use job_flags::JobFlags;
pub(crate) use output::OutputFlags;
pub use program::{run, run_with};
pub(crate) use run::RunFlags;

use crate::Result;

/// MapReduce for logs and delimited text: exact, within a memory limit, on one machine or a cluster.
#[derive(Parser)]
#[command(name = "mapfold", version, max_term_width = 110, after_help = "`mapfold VERB --help` begins with examples.")]
struct Command {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Verb {
    #[command(flatten)]
    Rows(Box<row_verbs::RowVerb>),
    Pack(pack::PackFlags),
    Unpack(pack::UnpackFlags),
    Stream(Box<stream::Flags>),
    #[command(hide = true)]
    Mrjob(mrjob::Flags),
    Completions(manual::CompletionFlags),
    Man(manual::ManFlags),
}

/// Runs the verb named in the process's arguments, and reports its result.
pub fn run_command() -> ExitCode {
    exit::report_result(run_verb())
}

fn run_verb() -> Result<()> {
    // This verb is internal, so it is in neither the help nor the completions.
    if std::env::args_os().nth(1).is_some_and(|verb| verb == embed::CLIENT_VERB) {
        return embed::run_client(std::env::args_os().skip(1));
    }
    match exit::parse_arguments::<Command>(stream::normalize_hadoop_flags(std::env::args_os())).verb {
        Verb::Rows(verb) => verb.into_job(&verb_job::Bindings::default())?.run(),
        Verb::Pack(flags) => flags.run(),
        Verb::Unpack(flags) => flags.run(),
        Verb::Stream(flags) => flags.run(),
        Verb::Mrjob(flags) => flags.run(),
        Verb::Completions(flags) => flags.run(exit::build_command::<Command>()),
        Verb::Man(flags) => flags.run(exit::build_command::<Command>()),
    }
}

#[test]
fn flag_definitions_do_not_conflict() {
    exit::build_command::<Command>().debug_assert();
}
