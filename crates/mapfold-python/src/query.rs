//! The immutable query of a `mapfold.Table`, and the conversion of the arguments that build it.

use std::ffi::OsString;
use std::sync::Arc;

use mapfold::embed::{self, OptionValue, Value};
use mapfold_core::sql::Parameter;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::batches::import_stream;
use crate::errors::Result;

/// A stream that is not backed by an object in memory is spilled beyond this size.
const MAX_STREAM_MEMORY_BYTES: usize = 16 << 20;

#[derive(FromPyObject)]
pub enum ValueArgument {
    Table(Py<Query>),
    Text(OsString),
}

#[derive(FromPyObject)]
pub enum OptionArgument {
    Switch(bool),
    Values(Vec<ValueArgument>),
}

pub type OptionArguments = Vec<(String, OptionArgument)>;

#[derive(FromPyObject)]
enum ParameterArgument {
    Boolean(bool),
    Text(String),
    Number((String,)),
    Interval {
        #[pyo3(item)]
        interval: String,
    },
    List(Vec<Option<ParameterArgument>>),
}

fn convert_value(value: ValueArgument) -> Value {
    match value {
        ValueArgument::Table(query) => Value::Table(query.get().0.clone()),
        ValueArgument::Text(text) => Value::Text(text),
    }
}

pub fn convert_options(options: OptionArguments) -> Vec<(String, OptionValue)> {
    let convert_option = |option| match option {
        OptionArgument::Switch(is_set) => OptionValue::Switch(is_set),
        OptionArgument::Values(values) => OptionValue::Values(values.into_iter().map(convert_value).collect()),
    };
    options.into_iter().map(|(keyword, option)| (keyword, convert_option(option))).collect()
}

fn convert_parameter(parameter: Option<ParameterArgument>) -> Parameter {
    match parameter {
        None => Parameter::Null,
        Some(ParameterArgument::Boolean(value)) => Parameter::Boolean(value),
        Some(ParameterArgument::Text(text)) => Parameter::Text(text),
        Some(ParameterArgument::Number((text,))) => Parameter::Number(text),
        Some(ParameterArgument::Interval { interval }) => Parameter::Interval(interval),
        Some(ParameterArgument::List(items)) => Parameter::List(items.into_iter().map(convert_parameter).collect()),
    }
}

#[pyclass(frozen, module = "mapfold._native")]
pub struct Query(pub embed::Query);

#[pymethods]
impl Query {
    #[staticmethod]
    fn read_files(paths: Vec<OsString>, options: OptionArguments) -> Result<Query> {
        Ok(Query(embed::Query::read_files(paths, convert_options(options))?))
    }

    /// If the stream's buffers belong to an `owner` in memory, they are shared whatever their size, and the query keeps
    /// a reference to it.
    #[staticmethod]
    fn read_stream(
        capsule: &Bound<PyCapsule>,
        name: String,
        owner: Option<Py<PyAny>>,
        options: OptionArguments,
    ) -> Result<Query> {
        let rows = import_stream(capsule, &name, if owner.is_some() { usize::MAX } else { MAX_STREAM_MEMORY_BYTES })?;
        Ok(Query(embed::Query::read_rows(name, rows, Arc::new(owner), convert_options(options))?))
    }

    #[staticmethod]
    fn from_sql(
        sql: String,
        tables: Vec<(String, ValueArgument)>,
        parameters: Vec<(String, Option<ParameterArgument>)>,
        options: OptionArguments,
    ) -> Result<Query> {
        let tables = tables.into_iter().map(|(name, table)| (name, convert_value(table))).collect();
        let parameters = parameters.into_iter().map(|(name, value)| (name, convert_parameter(value))).collect();
        Ok(Query(embed::Query::from_sql(sql, tables, parameters, convert_options(options))?))
    }

    fn has_job_option(&self, long_name: &str) -> bool {
        self.0.has_job_option(long_name)
    }

    fn describe(&self) -> String {
        self.0.describe()
    }

    fn apply_verb(&self, verb: &str, right: Option<ValueArgument>, options: OptionArguments) -> Result<Query> {
        Ok(Query(self.0.apply_verb(verb, right.map(convert_value), convert_options(options))?))
    }
}
