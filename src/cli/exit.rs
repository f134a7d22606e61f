//! Converts a usage error, or the result of a job, to a message and an exit code.

use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use super::output;
use crate::{Error, Result};
use mapfold_core::message::{escape_for_display, escape_message};

/// Returns the command of `T` with the description of each subcommand, which is otherwise deferred with its flags.
pub fn build_command<T: Parser>() -> clap::Command {
    let mut built = T::command();
    built.build();
    T::command().mut_subcommands(|verb| {
        match built.find_subcommand(verb.get_name()).and_then(clap::Command::get_about) {
            Some(description) => verb.about(description.clone()),
            None => verb,
        }
    })
}

/// Parses `arguments`, or prints the usage error and exits. The arguments that the error quotes are escaped.
pub fn parse_arguments<T: Parser>(arguments: impl IntoIterator<Item = OsString>) -> T {
    let arguments = Vec::from_iter(arguments);
    T::try_parse_from(&arguments).unwrap_or_else(|error| {
        // Only the selected verb has been built, but the help describes all of them.
        let mut error = build_command::<T>().try_get_matches_from(&arguments).err().unwrap_or(error);
        let mut escaped_values = Vec::new();
        for (kind, value) in error.context() {
            if let ContextValue::String(text) = value
                && escape_for_display(text.as_bytes()) != *text
            {
                escaped_values.push((kind, ContextValue::String(escape_for_display(text.as_bytes()))));
            }
        }
        for (kind, value) in escaped_values {
            error.insert(kind, value);
            // A tip repeats the argument inside styled text, which cannot be escaped.
            error.remove(ContextKind::Suggested);
        }
        if error.use_stderr() {
            output::invalidate_arrow_output();
        }
        error.exit()
    })
}

/// Prints the error in `result`, if any, on standard error and returns the exit code.
pub fn report_result(result: Result<()>) -> ExitCode {
    match result {
        Ok(()) | Err(Error::ClosedPipe) => ExitCode::SUCCESS,
        Err(error) => {
            output::invalidate_arrow_output();
            let _ = writeln!(std::io::stderr(), "mapfold: {}", escape_message(&error.to_string()));
            ExitCode::from(error.exit_status())
        }
    }
}
