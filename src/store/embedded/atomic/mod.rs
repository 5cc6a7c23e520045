//! Counters, rate limits, id sequences and leases in `state.db`. Requests that come together are
//! one transaction, at one instant. The rules are those of the scripts in `redis/lua/atomic/`.

mod counter;
mod limit;
mod lock;
mod rows;

use async_trait::async_trait;

use super::Embedded;
use crate::store::Error;
use crate::store::atomic::{Answer, Atomics, Keep, Kind, Op, Outcome, Refusal, Request};
use rows::{Place, Rows};

#[async_trait]
impl Atomics for Embedded {
    async fn perform(&self, requests: Vec<Request>) -> Vec<Result<Outcome, Error>> {
        let count = requests.len();
        let written = self.state.write(move |connection| {
            let mut rows = Rows::new(connection, crate::clock::now() / 1000);
            let outcomes =
                requests.into_iter().map(|request| run_once(&mut rows, request)).collect::<Result<_, _>>()?;
            rows.finish()?;
            Ok::<Vec<Outcome>, _>(outcomes)
        });
        match written.await {
            Ok(outcomes) => outcomes.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error); count],
        }
    }

    async fn names(&self, after: Option<&str>) -> Result<(Vec<(Kind, String)>, Option<String>), Error> {
        let (kind, name) = after.and_then(|after| after.split_once(' ')).unwrap_or_default();
        let kind = if kind == Kind::Sequence.name() { Kind::Sequence } else { Kind::Counter };
        let name = name.to_owned();
        let names = self.state.write(move |connection| rows::names(connection, kind, &name)).await?;
        let next = match names.last() {
            Some(last) => Some(format!("{} {last}", kind.name())),
            None => (kind == Kind::Counter).then(|| format!("{} ", Kind::Sequence.name())),
        };
        Ok((names.into_iter().map(|name| (kind, name)).collect(), next))
    }

    fn fences(&self) -> usize {
        1
    }
}

/// Runs a request, unless its memo has the answer.
fn run_once(rows: &mut Rows, mut request: Request) -> Result<Outcome, Error> {
    let Some(memo) = request.memo.take() else {
        return Ok(Outcome { answer: run(rows, request)?, repeated: false });
    };
    let place = ("answer", format!("{}:{}:{:032x}", request.name, request.kind.name(), memo.key));
    if matches!(memo.keep, Keep::Any | Keep::Success)
        && let Some(((digest, answer), _)) = rows.get::<(String, Answer)>(&place)?
    {
        let repeated = digest == memo.digest;
        return Ok(Outcome { answer: if repeated { answer } else { Refusal::KeyReused.into() }, repeated });
    }
    let answer = run(rows, request)?;
    match (memo.keep, &answer) {
        (Keep::Nothing, _) => rows.remove(place),
        (Keep::Success, Answer::Refused(_)) => {}
        _ => rows.put(place, &(memo.digest, &answer), Some(rows.now + memo.ttl))?,
    }
    Ok(Outcome { answer, repeated: false })
}

fn run(rows: &mut Rows, request: Request) -> Result<Answer, Error> {
    let place = (request.kind.name(), request.state_name().into_owned());
    match request.op {
        Op::Add { add, .. } => counter::change(rows, place, |counter| counter.add(add)),
        Op::Set { value, field, ttl } => counter::change(rows, place, |counter| counter.set(value, field, ttl)),
        Op::Merge { content, ttl } => counter::change(rows, place, |counter| counter.merge(content, ttl)),
        Op::Delete { field } => counter::change(rows, place, |counter| counter.delete(field)),
        Op::Get { field } => counter::get(rows, &place, field.as_deref()),
        Op::Spend(spend) => limit::spend(rows, place, spend).map(Answer::Budget),
        Op::Next { count } => advance(rows, place, |last| last.saturating_add(count)).map(Answer::Last),
        Op::Raise { last } => advance(rows, place, |_| last).map(Answer::Last),
        Op::Acquire { token, owner, ttl } => lock::acquire(rows, place, token, owner, ttl),
        Op::Reenter { token, ttl } => lock::change(rows, place, &token, 1, |left| left.max(ttl)),
        Op::Renew { token, ttl } => lock::change(rows, place, &token, 0, |_| ttl),
        Op::Release { token } => lock::change(rows, place, &token, -1, |left| left),
        Op::Settle(_) => Err(Error::Unusable("the embedded store cannot be part of a quorum".into())),
        Op::Note => Ok(Answer::Done),
    }
}

/// Moves a sequence or the fence, never back, and gives its last number. As this store loses
/// nothing that it has acknowledged, neither ever jumps.
fn advance(rows: &mut Rows, place: Place, to: impl FnOnce(i64) -> i64) -> Result<i64, Error> {
    let last = rows.get(&place)?.map_or(0, |row| row.0);
    let next = to(last).max(last);
    if next > last {
        rows.put(place, &next, None)?;
    }
    Ok(next)
}
