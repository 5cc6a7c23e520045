//! Counts how each operation ends. Its handles are made once, as a look-up by label would cost more
//! than an increment does.

use metrics::{Counter, counter, describe_counter};

use super::Error;
use crate::store::atomic::{Answer, Budget, Outcome};

const NAME: &str = "tallyd_atomic_operations_total";
const OPERATIONS: [&str; 9] = ["incr", "set", "get", "delete", "limit", "ids", "lock", "renew", "release"];
const OUTCOMES: [&str; 4] = ["ok", "refused", "repeated", "unavailable"];

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Incr,
    Set,
    Get,
    Delete,
    Limit,
    Ids,
    Lock,
    Renew,
    Release,
}

pub(super) struct Outcomes([[Counter; OUTCOMES.len()]; OPERATIONS.len()]);

impl Outcomes {
    pub fn new() -> Outcomes {
        describe_counter!(NAME, "Operations on counters, rate limits, id sequences and locks, by how they ended.");
        Outcomes(
            OPERATIONS.map(|name| OUTCOMES.map(|outcome| counter!(NAME, "operation" => name, "outcome" => outcome))),
        )
    }

    /// Counts a result, and makes an error of a refusal.
    pub fn note(&self, operation: Operation, result: Result<Outcome, crate::store::Error>) -> Result<Answer, Error> {
        let [ok, refused, repeated, unavailable] = &self.0[operation as usize];
        let counter = match &result {
            Err(_) => unavailable,
            Ok(Outcome { repeated: true, .. }) => repeated,
            Ok(Outcome { answer: Answer::Refused(_) | Answer::Budget(Budget { allowed: false, .. }), .. }) => refused,
            Ok(_) => ok,
        };
        counter.increment(1);
        match result?.answer {
            Answer::Refused(refusal) => Err(Error::Refused(refusal)),
            answer => Ok(answer),
        }
    }
}
