//! The verbs that read and write rows, which an embedding program can chain.

use super::verb_job::{Bindings, VerbJob};
use super::{
    describe, distinct, friends, funnel, group, index, join, latest, rank, recommend, retention, select, sessions,
    sort, sql, top, weblog, words,
};
use crate::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum RowVerb {
    Latest(latest::Flags),
    Top(top::Flags),
    Group(group::Flags),
    Distinct(distinct::Flags),
    Sort(sort::Flags),
    Join(join::Flags),
    Select(select::Flags),
    Describe(describe::Flags),
    Sessions(sessions::Flags),
    Funnel(funnel::Flags),
    Retention(retention::Flags),
    Sql(sql::Flags),
    Words(words::Flags),
    Index(index::Flags),
    Weblog(weblog::Flags),
    Friends(friends::Flags),
    Rank(rank::Flags),
    Recommend(recommend::Flags),
}

impl RowVerb {
    pub fn into_job(self, bindings: &Bindings) -> Result<VerbJob> {
        match self {
            RowVerb::Latest(flags) => flags.into_job(bindings),
            RowVerb::Top(flags) => flags.into_job(bindings),
            RowVerb::Group(flags) => flags.into_job(bindings),
            RowVerb::Distinct(flags) => flags.into_job(bindings),
            RowVerb::Sort(flags) => flags.into_job(bindings),
            RowVerb::Join(flags) => flags.into_job(bindings),
            RowVerb::Select(flags) => flags.into_job(bindings),
            RowVerb::Describe(flags) => flags.into_job(bindings),
            RowVerb::Sessions(flags) => flags.into_job(bindings),
            RowVerb::Funnel(flags) => flags.into_job(bindings),
            RowVerb::Retention(flags) => flags.into_job(bindings),
            RowVerb::Sql(flags) => flags.into_job(bindings),
            RowVerb::Words(flags) => flags.into_job(),
            RowVerb::Index(flags) => flags.into_job(),
            RowVerb::Weblog(flags) => flags.into_job(),
            RowVerb::Friends(flags) => flags.into_job(),
            RowVerb::Rank(flags) => flags.into_job(),
            RowVerb::Recommend(flags) => flags.into_job(),
        }
    }
}
