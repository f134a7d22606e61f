//! Word count. Writes `word count` rows, sorted bytewise by word or by descending count.

mod corpus;
mod counts;

pub use corpus::Corpus;
pub(super) use corpus::open_columns;

use self::counts::WordCounter;
use super::key_counter;
use crate::Result;
use mapfold_core::block::{Cell, Kind};
use mapfold_core::executor::Job;
use mapfold_core::format::{ReadOptions, TextInference};
use mapfold_core::io::input::Files;
use mapfold_core::io::output::{Destination, Output, OutputSchema};
use mapfold_core::runtime::memory::Reservation;

pub fn count_words(
    job: &Job,
    corpus: &Corpus,
    files: Files,
    options: &ReadOptions,
    destination: &Destination,
) -> Result<()> {
    let rows = corpus.open_input(job, files, options)?;
    let mut schema = OutputSchema::from_names(&["word", "count"]);
    schema.fields[0].text_inference = TextInference::Disabled;
    let output = Output::open(job, destination, &schema)?;
    let shuffle = job.create_shuffle();
    job.run_stage("tokenize the text, and count the words", &rows, |task| {
        // The job has no side data, so the tables take as much of that memory as is available.
        let reserve_share = |divisor: usize| job.reserve_side_data_in_stage(job.memory() / divisor / job.threads());
        let reservation = reserve_share(3).or_else(|| reserve_share(5));
        let memory = job.task_memory() + reservation.as_ref().map_or(0, Reservation::bytes);
        let mut counter = WordCounter::new(corpus, &shuffle, memory);
        corpus.read_words(task, |text, words, _| counter.add_words(text, words))?;
        counter.finish()
    })?;
    corpus.reduce_and_write(
        job,
        &shuffle,
        &output,
        |merge, _| key_counter::sum_counts(merge),
        |word, count, _, row_buffer, context| {
            let word = row_buffer.block.append_cell(Kind::Text, word);
            row_buffer.push([word, Cell::from_count(count)], context)
        },
    )?;
    output.commit(job)
}
