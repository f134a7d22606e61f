//! Runs a query on a cluster. Tasks rerun the program that submits them, so that program is the `mapfold` executable,
//! started as a child process with the serialized query. It reports on its standard output, one JSON message a line.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use clap::Parser;
use mapfold_core::cluster::is_task;
use mapfold_core::error::IoContext;
use mapfold_core::executor::{Progress, lock};
use mapfold_core::format::arrow::{BatchSink, send_stream};
use mapfold_core::io::output::Target;
use mapfold_core::scope::Warning;
use mapfold_core::storage::Location;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::request::{JobOptions, Request, execute_step};
use super::step::{Operand, Step};
use crate::cli::exit::parse_arguments;
use crate::cli::interrupt::install_signal_handler;
use crate::{Error, Result};

pub const CLIENT_VERB: &str = "run-plan";

/// The interval of progress messages. The parent checks for cancellation after each.
const REPORT_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
struct Submission {
    step: Step,
    /// The Arrow file that receives the rows, unless the step has an output.
    result_path: Option<OsString>,
    infer_types: bool,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Progress { stage: String, done: u64, total: u64 },
    Finished { result: Result<()>, warnings: Vec<Warning> },
}

#[derive(Parser)]
struct ClientFlags {
    /// The file of a [`Submission`].
    plan: PathBuf,

    #[command(flatten)]
    options: JobOptions,
}

/// The entry point of the child process, and of its tasks.
pub fn run_client(arguments: impl IntoIterator<Item = OsString>) -> Result<()> {
    let (ClientFlags { plan, options }, start_time) = (parse_arguments(arguments), Instant::now());
    install_signal_handler();
    let job = match options.build_settings().and_then(|settings| options.run.create_job(settings)) {
        Err(error) if !is_task() => return send_message(&Message::Finished { result: Err(error), warnings: vec![] }),
        job => job?,
    };
    let result = std::thread::scope(|threads| {
        let (_stop_sender, stop_receiver) = channel::<()>();
        let (progress, is_client) = (job.progress(), !job.is_task());
        threads.spawn(move || {
            while is_client && stop_receiver.recv_timeout(REPORT_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                report_progress(progress);
            }
        });
        options.run.execute_job(&job, options.output.as_deref(), start_time, |job| {
            let bytes = job.once("read the plan", || fs::read(&plan).at(plan.display()))?;
            let Submission { step, result_path, infer_types } = postcard::from_bytes(&bytes).map_err(convert_error)?;
            execute_step(job, &step, result_path.map(Location::parse).transpose()?.map(Target::File), infer_types)
        })
    });
    send_message(&Message::Finished { result, warnings: job.scope().warnings() })
}

fn convert_error(error: impl std::fmt::Display) -> Error {
    Error::Io(format!("the plan cannot be passed to the mapfold executable, which may have another version: {error}"))
}

/// Sends the state of `progress`. If the parent has exited, the job is interrupted.
fn report_progress(progress: &Progress) {
    let (stage, done, total) =
        (lock(&progress.stage).clone(), progress.done.load(Relaxed), progress.total.load(Relaxed));
    if send_message(&Message::Progress { stage, done, total }).is_err() {
        let _ = signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
    }
}

fn send_message(message: &Message) -> Result<()> {
    let line = serde_json::to_string(message).map_err(|error| Error::Io(error.to_string()))?;
    writeln!(std::io::stdout(), "{line}").at("standard output")
}

/// The parent's side of the child process.
pub struct ClientProcess<'a> {
    pub executable: &'a Path,
    pub progress: &'a Progress,
    pub is_cancelled: &'a AtomicBool,
    pub warnings: &'a mut Vec<Warning>,
}

impl ClientProcess<'_> {
    /// Runs `request`, and sends its rows to `sink`, if any.
    pub fn run(mut self, request: Request, sink: Option<&dyn BatchSink>) -> Result<()> {
        let Request { mut step, arguments, options, infer_types } = request;
        let parent = options.build_settings()?.temp_directory.unwrap_or_else(std::env::temp_dir);
        let directory = tempfile::Builder::new().prefix("mapfold-").tempdir_in(&parent).at(parent.display())?;
        let (plan_path, result_path) = (directory.path().join("plan"), directory.path().join("result.arrows"));
        export_imported_rows(&mut step, directory.path())?;
        let submission = Submission { step, result_path: sink.map(|_| result_path.clone().into()), infer_types };
        fs::write(&plan_path, postcard::to_vec(&submission).map_err(convert_error)?).at(plan_path.display())?;
        self.run_child(Command::new(self.executable).arg(CLIENT_VERB).arg(plan_path).args(arguments))?;
        sink.map_or(Ok(()), |sink| send_stream(File::open(&result_path).at(result_path.display())?, sink))
    }

    fn run_child(&mut self, command: &mut Command) -> Result<()> {
        let program = self.executable.display();
        // In its own process group, the child is interrupted only if the parent decides to cancel the job.
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).process_group(0).spawn().at(&program)?;
        let (mut outcome, mut is_signalled) = (None, false);
        for line in child.stdout.take().into_iter().flat_map(|pipe| BufReader::new(pipe).lines()).map_while(Result::ok)
        {
            match serde_json::from_str(&line) {
                Ok(Message::Progress { stage, done, total }) => {
                    *lock(&self.progress.stage) = stage;
                    self.progress.done.store(done, Relaxed);
                    self.progress.total.store(total, Relaxed);
                }
                Ok(Message::Finished { result, warnings }) => (outcome, *self.warnings) = (Some(result), warnings),
                Err(_) => {}
            }
            if self.is_cancelled.load(Relaxed) && !std::mem::replace(&mut is_signalled, true) {
                let _ = kill_process(Pid::from_child(&child), Signal::TERM);
            }
        }
        let status = child.wait().at(&program);
        match outcome {
            Some(result) => result,
            None if is_signalled => Err(Error::Cancelled),
            None => Err(Error::Io(format!("{program} ended without a result ({})", status?))),
        }
    }
}

/// Replaces the imported rows of `step` with copies in `directory`.
fn export_imported_rows(step: &mut Step, directory: &Path) -> Result<()> {
    let mut file_count = 0;
    step.visit_leaves(&mut |operand| {
        let Operand::Imported { name, rows, .. } = operand else { return Ok(()) };
        let path = directory.join(format!("input-{file_count}.arrows"));
        file_count += 1;
        rows.write_stream(&mut File::create(&path).at(path.display())?)?;
        *operand = Operand::File { name: name.clone(), path: path.into() };
        Ok(())
    })
}
