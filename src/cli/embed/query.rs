//! Builds a query from calls with keyword arguments. Each call is checked at once, and opens no file.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use clap::{Arg, ArgAction};
use mapfold_core::format::arrow::ImportedRows;
use mapfold_core::message::quote_value;
use mapfold_core::sql::Parameter;

use super::options::{FlagScope, find_verb, get_scope, iter_flags};
use super::planner::check_step;
use super::step::{Flag, Operand, Step};
use crate::cli::keywords::{find_flag, select_switch};
use crate::cli::verb_job::Work;
use crate::{Error, Result, refuse};

/// The maximum number of steps in a query, which is planned recursively. A table counts each time that it is used.
const STEP_LIMIT: usize = 256;

/// A path or other text, or a table.
pub enum Value {
    Text(OsString),
    Table(Query),
}

pub enum OptionValue {
    Switch(bool),
    Values(Vec<Value>),
}

/// Keyword arguments. A keyword is a flag's long name with underscores, or its short name.
pub(super) type Options = Vec<(String, OptionValue)>;

#[derive(Clone)]
pub struct Query {
    pub(super) step: Step,
    /// True if `step` only reads its inputs, so that the next verb can take them over.
    is_scan: bool,
    /// The arguments for each flag of [`FlagScope::Job`] that any step was given, by its long name.
    pub(super) job_arguments: BTreeMap<String, Vec<OsString>>,
    /// The input flags of the chain's source, with which a later verb reads the files that it joins.
    input_flags: Vec<Flag>,
    step_count: usize,
}

impl Query {
    pub fn read_files(paths: Vec<OsString>, options: Options) -> Result<Query> {
        if paths.is_empty() {
            refuse!("the list of paths is empty");
        }
        Query::create_scan(paths.into_iter().map(Operand::Text).collect(), options)
    }

    /// `name` identifies `rows` in messages. `owner` is kept for as long as `rows` is.
    pub fn read_rows(name: String, rows: ImportedRows, owner: Arc<dyn Send + Sync>, options: Options) -> Result<Query> {
        Query::create_scan(vec![Operand::Imported { name, rows, _owner: owner }], options)
    }

    /// A name that is repeated in `tables` gets several paths.
    pub fn from_sql(
        sql: String,
        tables: Vec<(String, Value)>,
        parameters: Vec<(String, Parameter)>,
        options: Options,
    ) -> Result<Query> {
        let mut query = Query::new(Step { parameters, ..Step::new("sql", vec![Operand::Text(sql.into())]) });
        for (name, table) in tables {
            if name.is_empty() || name.contains('=') {
                refuse!("the table name {} is empty or contains =", quote_value(name.as_bytes()));
            }
            let value = Some(query.add_operand(table)?);
            query.step.flags.push(Flag { value_prefix: format!("{name}="), ..Flag::new("table", value) });
        }
        query.add_options("sql", options, &[FlagScope::Input, FlagScope::Job])?;
        query.check()
    }

    /// Returns the result of `verb` for this table. `right` is the second input of `join`.
    pub fn apply_verb(&self, verb: &str, right: Option<Value>, options: Options) -> Result<Query> {
        let mut query = Query::new(Step::new(verb, Vec::new()));
        // `join` takes one argument for each side.
        if self.is_scan && (right.is_none() || self.step.inputs.len() == 1) {
            query = Query { is_scan: false, ..self.clone() };
            query.step.verb = verb.to_owned();
        } else {
            let input = query.add_operand(Value::Table(self.clone()))?;
            query.step.inputs.push(input);
            query.step.flags.extend(self.step.flags.iter().filter(|_| self.is_scan).cloned());
        }
        if let Some(right) = right {
            let right = query.add_operand(right)?;
            query.step.inputs.push(right);
        }
        query.add_options(verb, options, &[FlagScope::Input, FlagScope::Verb, FlagScope::Job])?;
        let reads_files = |flag: &&Flag| flag.long_name == "sample" || get_scope(&flag.long_name) == FlagScope::Input;
        if let Some(flag) = query.step.flags.iter().find(reads_files).filter(|_| !self.is_scan) {
            refuse!(
                "{} applies to the source's rows; pass it to the first verb of the chain",
                flag.long_name.replace('-', "_")
            );
        }
        let is_join = |flag: &Flag| matches!(&*flag.long_name, "join" | "left-join");
        if !self.is_scan {
            query.input_flags.clone_from(&self.input_flags);
            if verb == "join" || query.step.flags.iter().any(is_join) {
                query.step.flags.extend(self.input_flags.iter().cloned());
            }
        }
        query.check()
    }

    /// Returns true if any step was given the flag `long_name`, which applies to the whole job.
    pub fn has_job_option(&self, long_name: &str) -> bool {
        self.job_arguments.contains_key(long_name)
    }

    /// Returns the verbs and their first inputs, as in `top(group("orders.csv"))`.
    pub fn describe(&self) -> String {
        self.step.describe()
    }

    /// Adds the options of the call `function` that runs the query.
    pub(super) fn with_final_options(
        mut self,
        function: &str,
        options: Options,
        scopes: &[FlagScope],
    ) -> Result<Query> {
        self.add_options(function, options, scopes)?;
        Ok(self)
    }

    fn new(step: Step) -> Query {
        Query { step, is_scan: false, job_arguments: BTreeMap::new(), input_flags: Vec::new(), step_count: 1 }
    }

    fn create_scan(inputs: Vec<Operand>, options: Options) -> Result<Query> {
        let mut query = Query { is_scan: true, ..Query::new(Step::new("select", inputs)) };
        query.add_options("read", options, &[FlagScope::Input, FlagScope::Job])?;
        query.check()
    }

    fn check(mut self) -> Result<Query> {
        if self.step_count > STEP_LIMIT {
            refuse!("the query exceeds the limit of {STEP_LIMIT} verbs; write an intermediate result, and read it");
        }
        let is_input_flag = |flag: &&Flag| get_scope(&flag.long_name) == FlagScope::Input;
        let own_flags: Vec<_> = self.step.flags.iter().filter(is_input_flag).cloned().collect();
        match check_step(&self.step)?.work {
            // The next verb reads an intermediate Arrow file, to which these flags must not apply.
            Work::Function(_) => self.input_flags.clear(),
            Work::Plan(..) if !own_flags.is_empty() => self.input_flags = own_flags,
            Work::Plan(..) => {}
        }
        Ok(self)
    }

    fn add_operand(&mut self, value: Value) -> Result<Operand> {
        let table = match value {
            Value::Text(text) => return Ok(Operand::Text(text)),
            Value::Table(table) => table,
        };
        self.step_count += table.step_count;
        table.job_arguments.into_iter().try_for_each(|(name, arguments)| self.add_job_arguments(name, arguments))?;
        Ok(Operand::Step(Box::new(table.step)))
    }

    fn add_job_arguments(&mut self, long_name: String, arguments: Vec<OsString>) -> Result<()> {
        if self.job_arguments.get(&long_name).is_some_and(|previous| *previous != arguments) {
            refuse!(
                "{} applies to the whole job, and two of its tables have different values",
                long_name.replace('-', "_")
            );
        }
        self.job_arguments.insert(long_name, arguments);
        Ok(())
    }

    /// Adds the options of the call `function`. Its job options replace those of the tables that it reads.
    fn add_options(&mut self, function: &str, options: Options, scopes: &[FlagScope]) -> Result<()> {
        let (verb, mut job_arguments) = (find_verb(&self.step.verb)?, BTreeMap::new());
        for (keyword, value) in options {
            let is_short_name = |flag: &&Arg| flag.get_short().is_some_and(|name| keyword == name.to_string());
            let flag = match iter_flags(verb, scopes).find(is_short_name) {
                Some(flag) => flag,
                None => find_flag(iter_flags(verb, scopes), &keyword, function).map_err(Error::Usage)?,
            };
            let long_name = flag.get_long().unwrap_or_default();
            let flags: Vec<_> = match (flag.get_action().takes_values(), value) {
                (false, OptionValue::Switch(is_set)) => {
                    select_switch(verb, flag, is_set).map(|name| Flag::new(name, None)).into_iter().collect()
                }
                (false, OptionValue::Values(_)) => refuse!("the option {keyword} of {function} is True or False"),
                (true, value) => {
                    let operands = self.convert_values(flag, &keyword, value)?;
                    operands.into_iter().map(|operand| Flag::new(long_name, Some(operand))).collect()
                }
            };
            if get_scope(long_name) == FlagScope::Job {
                let arguments = flags.iter().map(|flag| flag.to_argument(get_text)).collect::<Result<_>>()?;
                job_arguments.insert(long_name.to_owned(), arguments);
            } else {
                self.step.flags.extend(flags);
            }
        }
        self.job_arguments.append(&mut job_arguments);
        Ok(())
    }

    /// Returns one operand for each occurrence of `flag`. The values of a flag that cannot be repeated form a list.
    fn convert_values(&mut self, flag: &Arg, keyword: &str, value: OptionValue) -> Result<Vec<Operand>> {
        let values = match value {
            OptionValue::Switch(is_set) => vec![Value::Text(is_set.to_string().into())],
            OptionValue::Values(values) => values,
        };
        if flag.get_value_hint() != clap::ValueHint::AnyPath
            && values.iter().any(|value| matches!(value, Value::Table(_)))
        {
            refuse!("the option {keyword} does not take a table");
        }
        let operands = values.into_iter().map(|value| self.add_operand(value)).collect::<Result<Vec<_>>>()?;
        // A repeated flag of a join belongs to the next joined file.
        let join_count = self.step.flags.iter().filter(|flag| matches!(&*flag.long_name, "join" | "left-join")).count();
        let is_one_list = matches!(flag.get_long(), Some("on" | "join-columns")) && join_count <= 1;
        if operands.len() <= 1 || matches!(flag.get_action(), ArgAction::Append) && !is_one_list {
            return Ok(operands);
        }
        Ok(vec![Operand::Text(operands.iter().map(get_text).collect::<Result<Vec<_>>>()?.join(OsStr::new(",")))])
    }
}

fn get_text(operand: &Operand) -> Result<OsString> {
    let Operand::Text(text) = operand else { refuse!("expected text as the value of an option, but found a table") };
    Ok(text.clone())
}
