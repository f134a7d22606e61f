//! The input and output that the graph verbs share.

use std::ffi::OsString;

use mapfold_core::executor::Job;
use mapfold_core::expr::Expr;
use mapfold_core::format::{ReadOptions, TextInference};
use mapfold_core::io::output::{Destination, Output, OutputSchema};
use mapfold_core::plan::{LogicalPlan, Relation};

use crate::Result;

pub struct GraphQuery {
    pub inputs: Vec<OsString>,
    pub read_options: ReadOptions,
    pub filter: Option<Expr>,
    pub destination: Destination,
}

impl GraphQuery {
    /// Opens the output with the columns `names`. The first ones hold ids, one for each of `id_inferences`.
    pub fn open_output(&self, job: &Job, names: &[&str], id_inferences: &[TextInference]) -> Result<Output> {
        let mut schema = OutputSchema::from_names(names);
        for (field, &inference) in schema.fields.iter_mut().zip(id_inferences) {
            field.text_inference = inference.max(TextInference::Keys);
        }
        Output::open(job, &self.destination, &schema)
    }

    /// Opens the filtered input as a table. `used_exprs` are the expressions that the caller will add to it.
    pub fn bind_table<'a>(&self, job: &Job, used_exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Relation> {
        let plan = LogicalPlan::scan(self.inputs.clone(), self.read_options.clone()).filter(self.filter.clone());
        Relation::bind(job, &plan, used_exprs)
    }
}
