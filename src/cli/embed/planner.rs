//! Turns a tree of steps into one job. The plan of a step becomes a subquery of the next, and rows pass through a
//! temporary Arrow file only to or from a verb that has no plan.

use std::ffi::OsString;

use mapfold_core::executor::Job;
use mapfold_core::io::input::{InputStorage, NamedInput};
use mapfold_core::io::output::{Destination, Format, Target};
use mapfold_core::plan::WriteSpec;
use mapfold_core::storage::{Location, OutputCommitter};

use super::options::parse_verb;
use super::step::{Operand, Step};
use crate::Result;
use crate::cli::verb_job::{Bindings, VerbJob, Work};

/// Parses the flags of `step` itself, without planning the steps that it reads.
pub fn check_step(step: &Step) -> Result<VerbJob> {
    let arguments = build_arguments(step, &mut |operand| match operand {
        Operand::Text(text) => Ok(text.clone()),
        _ => Ok("<table>".into()),
    })?;
    parse_verb(arguments)?.into_job(&Bindings { parameters: step.parameters.clone(), ..Bindings::default() })
}

fn build_arguments(step: &Step, resolve: &mut dyn FnMut(&Operand) -> Result<OsString>) -> Result<Vec<OsString>> {
    let mut arguments = vec![OsString::from(&step.verb)];
    for flag in &step.flags {
        arguments.push(flag.to_argument(&mut *resolve)?);
    }
    arguments.push("--".into());
    for input in &step.inputs {
        arguments.push(resolve(input)?);
    }
    Ok(arguments)
}

/// Returns the output of rows in Arrow's form.
pub fn create_arrow_spec(target: Target, infer_types: bool) -> WriteSpec {
    let destination = Destination { target, format: Some(Format::Arrow), infer_types, ..Destination::default() };
    WriteSpec { destination, partition_by: None }
}

pub struct Planner<'a> {
    job: &'a Job,
    table_count: usize,
    /// Each holds one intermediate result, until the planner is dropped.
    scratch_directories: Vec<OutputCommitter>,
    /// True if the job is only explained, and an intermediate result would have been written.
    pub lacks_input: bool,
}

impl Planner<'_> {
    pub fn new(job: &Job) -> Planner<'_> {
        Planner { job, table_count: 0, scratch_directories: Vec::new(), lacks_input: false }
    }

    /// Returns the job of `step`, after writing the intermediate results that it reads.
    pub fn plan_step(&mut self, step: &Step) -> Result<VerbJob> {
        let mut bindings =
            Bindings { parameters: step.parameters.clone(), prefers_header: true, ..Bindings::default() };
        let arguments = build_arguments(step, &mut |operand| self.resolve_operand(operand, &mut bindings))?;
        let verb_job = parse_verb(arguments)?.into_job(&bindings)?;
        if let Work::Function(_) = verb_job.work {
            // Such a verb has one input, and reads its text unchanged.
            for (key, plan) in bindings.plans {
                self.write_intermediate(Work::Plan(plan, None), key, format!("<input of {}>", step.verb), false)?;
            }
        }
        Ok(verb_job)
    }

    /// Returns the text of `operand`. For a table, that is a key of `bindings` or of a [`NamedInput`].
    fn resolve_operand(&mut self, operand: &Operand, bindings: &mut Bindings) -> Result<OsString> {
        self.table_count += 1;
        let key = OsString::from(format!("<table {}>", self.table_count));
        let register = |name: &str, storage| NamedInput { name: name.to_owned(), storage }.register(key.clone());
        match operand {
            Operand::Text(text) => return Ok(text.clone()),
            Operand::File { name, path } => register(name, InputStorage::File(path.clone())),
            Operand::Imported { name, rows, .. } => register(name, InputStorage::Imported(rows.clone())),
            Operand::Step(step) => match self.plan_step(step)?.work {
                Work::Plan(plan, _) => drop(bindings.plans.insert(key.clone(), plan)),
                work => self.write_intermediate(work, key.clone(), format!("<result of {}>", step.verb), true)?,
            },
        }
        Ok(key)
    }

    /// Executes `work`, and registers its rows for the path `key`.
    fn write_intermediate(&mut self, work: Work, key: OsString, name: String, infer_types: bool) -> Result<()> {
        let job = self.job;
        if self.lacks_input {
            return Ok(());
        }
        let path: OsString = job.once("create a temporary directory", || {
            let directory =
                OutputCommitter::create_scratch(&Location::from(&*job.scope().temp_directory()).to_absolute()?)?;
            let path = directory.location().as_local_path().unwrap_or("".as_ref()).join("rows.arrows");
            self.scratch_directories.push(directory);
            Ok(path.into())
        })?;
        let mut spec = create_arrow_spec(Target::File(Location::parse(&path)?), infer_types);
        spec.destination.is_intermediate = true;
        work.execute(job, &spec)?;
        if job.settings().explain {
            self.lacks_input = true;
            return job.write_explanation(&format!("the remaining stages are planned once {name} is written"));
        }
        NamedInput { name, storage: InputStorage::File(path) }.register(key);
        Ok(())
    }
}
