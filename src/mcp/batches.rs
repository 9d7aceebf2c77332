//! Holds back the answers to a batch until all of them are there.

use serde_json::Value;

#[derive(Default)]
pub struct Batches(Vec<Batch>);

struct Batch {
    /// The ids of the requests that are still running.
    awaited: Vec<Value>,
    answers: Vec<String>,
}

impl Batches {
    /// Returns the line to write, if nothing is awaited and there is something to say.
    pub fn begin(&mut self, awaited: Vec<Value>, answers: Vec<String>) -> Option<String> {
        self.0.push(Batch { awaited, answers });
        self.take_if_complete(self.0.len() - 1)
    }

    /// Takes a request's answer, or `None` if it will get none. Returns the line to write now.
    pub fn settle(&mut self, id: &Value, answer: Option<String>) -> Option<String> {
        let Some(index) = self.0.iter().position(|batch| batch.awaited.contains(id)) else {
            return answer;
        };
        self.0[index].awaited.retain(|other| other != id);
        self.0[index].answers.extend(answer);
        self.take_if_complete(index)
    }

    fn take_if_complete(&mut self, index: usize) -> Option<String> {
        let answers = self.0[index].awaited.is_empty().then(|| self.0.remove(index).answers)?;
        (!answers.is_empty()).then(|| format!("[{}]", answers.join(",")))
    }
}
