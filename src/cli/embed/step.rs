//! The serializable form of a query: a tree of command lines, whose arguments may be tables.

use std::ffi::OsString;
use std::sync::Arc;

use mapfold_core::format::arrow::ImportedRows;
use mapfold_core::message::quote_value;
use mapfold_core::sql::Parameter;
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Clone, Serialize, Deserialize)]
pub struct Step {
    pub verb: String,
    pub flags: Vec<Flag>,
    /// The positional arguments.
    pub inputs: Vec<Operand>,
    pub parameters: Vec<(String, Parameter)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Flag {
    pub long_name: String,
    /// The `NAME=` of `--table NAME=PATH`.
    pub value_prefix: String,
    pub value: Option<Operand>,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Operand {
    Text(OsString),
    /// The result of another step.
    Step(Box<Step>),
    /// A copy of imported rows as a local Arrow file.
    File {
        name: String,
        path: OsString,
    },
    /// It must be the last variant, so that the others have the same indexes when they are deserialized.
    #[serde(skip)]
    Imported {
        name: String,
        rows: ImportedRows,
        /// Stays alive with `rows`. pandas modifies shared buffers in place unless another frame refers to them.
        _owner: Arc<dyn Send + Sync>,
    },
}

impl Flag {
    pub fn new(long_name: impl Into<String>, value: Option<Operand>) -> Flag {
        Flag { long_name: long_name.into(), value_prefix: String::new(), value }
    }

    /// Returns the flag as one argument. `resolve` returns the text of its value.
    pub fn to_argument(&self, resolve: impl FnOnce(&Operand) -> Result<OsString>) -> Result<OsString> {
        let mut argument = OsString::from(format!("--{}", self.long_name));
        if let Some(value) = &self.value {
            argument.push(format!("={}", self.value_prefix));
            argument.push(resolve(value)?);
        }
        Ok(argument)
    }
}

impl Step {
    pub fn new(verb: &str, inputs: Vec<Operand>) -> Step {
        Step { verb: verb.to_owned(), flags: Vec::new(), inputs, parameters: Vec::new() }
    }

    pub fn describe(&self) -> String {
        let describe_input = |input: &Operand| match input {
            Operand::Text(text) => quote_value(text.as_encoded_bytes()),
            Operand::Step(step) => step.describe(),
            Operand::File { name, .. } | Operand::Imported { name, .. } => name.clone(),
        };
        let inputs = self.inputs.iter().take(2).map(describe_input).chain((self.inputs.len() > 2).then(|| "…".into()));
        format!("{}({})", self.verb, inputs.collect::<Vec<_>>().join(", "))
    }

    /// Calls `visit` for each operand in the tree that is not a step.
    pub fn visit_leaves(&mut self, visit: &mut dyn FnMut(&mut Operand) -> Result<()>) -> Result<()> {
        let values = self.flags.iter_mut().filter_map(|flag| flag.value.as_mut());
        values.chain(&mut self.inputs).try_for_each(|operand| match operand {
            Operand::Step(step) => step.visit_leaves(visit),
            leaf => visit(leaf),
        })
    }
}
