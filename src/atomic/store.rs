//! What a store does for counters, rate limits, id sequences and leases: a [`Request`] goes in, is
//! one atomic step on the store's clock, and its [`OpResult`] comes out once it is committed.
//!
//! A refusal is a result, not an error, and changes nothing. Redis' script reads requests and writes answers as
//! the JSON of these types, so their names are part of the stored format.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use super::amount::Amount;
pub use super::result::{Budget, Content, Grant, Holder, OpResponse, OpResult, Refusal, unexpected};

use crate::model::Pattern;
use crate::store::Error;

pub type Millis = i64;

/// The most fields of one counter. Redis keeps a hash compact up to this size.
pub const MAX_FIELDS: usize = 512;
/// A sliding window is kept as this many slices, whatever its limit.
pub const SLICES: i64 = 60;
/// The most requests of one call that are sure to run in order. They share one Redis script, and this many take it
/// a millisecond or two.
pub const MAX_ORDERED: usize = 128;

#[async_trait]
pub trait AtomicStore: Send + Sync {
    /// One result for each request. Up to [`MAX_ORDERED`] increments that are `ordered` run in order.
    async fn perform(&self, requests: Vec<Request>) -> Vec<Result<OpResponse, Error>>;

    /// A page of the names of counters and sequences, and the cursor of the next page. A name may repeat.
    async fn names(&self, after: Option<&str>) -> Result<(Vec<(ObjectType, String)>, Option<String>), Error>;

    /// The next `limit` names of counters, in order. Those created since the listing's first page may be left out.
    async fn counters(&self, listing: &Listing, limit: usize) -> Result<Vec<String>, Error>;

    /// The number of counters that issue fencing tokens. They are named `0`, `1` and so on. In a request of type
    /// [`ObjectType::Fence`], a lock's name selects the counter that this lock uses.
    fn fences(&self) -> usize;

    /// Records that the store is whole up to now. After a loss, sequences skip what they can have issued since.
    async fn mark_alive(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Has every sequence pass over this many numbers, also those that do not exist yet.
    async fn skip(&self, count: i64) -> Result<(), Error>;

    /// Whether it was found to be an older copy of itself when it was opened.
    fn was_restored(&self) -> bool {
        false
    }
}

/// How far a client has got with listing counters.
#[derive(Clone)]
pub struct Listing {
    /// The same for all pages of one listing.
    pub id: u64,
    pub pattern: Pattern,
    /// The last name of the page before.
    pub after: String,
}

/// Each type is a separate namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectType {
    Counter,
    Limit,
    Sequence,
    /// A counter that issues fencing tokens.
    Fence,
    /// An application's lock.
    Lock,
    /// A lock of tallyd's own.
    Lease,
    /// Has no state. It holds the idempotency records of whole lists of increments.
    List,
}

impl ObjectType {
    pub fn name(self) -> &'static str {
        ["counter", "limit", "sequence", "fence", "lock", "lease", "list"][self as usize]
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    #[serde(skip)]
    pub kind: ObjectType,
    #[serde(skip)]
    pub name: String,
    #[serde(flatten)]
    pub op: Op,
    pub record: Option<IdempotencyRecord>,
}

impl Request {
    pub fn new(kind: ObjectType, name: impl Into<String>, op: Op) -> Request {
        Request { kind, name: name.into(), op, record: None }
    }

    /// The name under which its state is kept. One key may have several rate limits, each with a
    /// window or an algorithm of its own.
    pub fn state_name(&self) -> std::borrow::Cow<'_, str> {
        match &self.op {
            Op::Spend(Spend { algorithm, window, .. }) => format!("{}:{}:{window}", self.name, algorithm.name()).into(),
            _ => self.name.as_str().into(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Op {
    /// Unless `ordered` is set, later requests may overtake it.
    Add {
        #[serde(flatten)]
        add: Add,
        #[serde(skip)]
        ordered: bool,
    },
    /// Without `ttl`, a plain counter loses its expiry, and one with fields keeps it.
    Set {
        value: Amount,
        field: Option<String>,
        ttl: Option<Millis>,
    },
    Get {
        field: Option<String>,
    },
    /// Like [`Op::Get`], with the counter's expiry.
    Show {
        field: Option<String>,
    },
    /// Returns what the counter held.
    Delete {
        field: Option<String>,
    },
    /// Adds a whole counter. `ttl` is set on creation only.
    Merge {
        content: Content,
        ttl: Option<Millis>,
    },
    Spend(Spend),
    /// Gives back what a key has spent, in every algorithm and window.
    Clear,
    /// Issues numbers of a sequence or a fence. A count of 0 only reads.
    Next {
        count: i64,
    },
    /// Makes sure that a sequence or a fence issues nothing up to `last`.
    Raise {
        last: i64,
    },
    Acquire {
        token: String,
        owner: String,
        ttl: Millis,
    },
    /// Says who holds a lock.
    Inspect,
    /// Frees a lock, and says who held it.
    Free,
    /// Takes the lock once more for its holder. It never shortens the time that is left.
    Reenter {
        token: String,
        ttl: Millis,
    },
    Renew {
        token: String,
        ttl: Millis,
    },
    Release {
        token: String,
    },
    /// Redlock only: records the grant that the majority agreed on, and raises this server's fence to it.
    Settle(Grant),
    /// Does nothing, but its idempotency record is kept.
    Nothing,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Add {
    pub by: Amount,
    pub field: Option<String>,
    /// Set if the counter has none.
    pub ttl: Option<Millis>,
    /// If it is set, a missing counter or field is refused and not created.
    pub min: Option<Amount>,
    pub max: Option<Amount>,
}

/// A request to spend `cost` from a rate limit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spend {
    pub algorithm: Algorithm,
    pub limit: i64,
    pub window: Millis,
    /// At most `limit`.
    pub cost: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    #[default]
    Fixed,
    Sliding,
    TokenBucket,
}

impl Algorithm {
    pub(super) const ALL: [Algorithm; 3] = [Algorithm::Fixed, Algorithm::Sliding, Algorithm::TokenBucket];

    pub(super) fn name(self) -> &'static str {
        ["fixed", "sliding", "token_bucket"][self as usize]
    }
}

/// Asks the store to save the result, atomically with the operation, and to return it for a retry instead of
/// running the operation again.
#[derive(Clone, Debug, Serialize)]
pub struct IdempotencyRecord {
    /// The hash of the idempotency key. It is unique within one object type and name.
    #[serde(skip)]
    pub key: u128,
    /// A hash of the request in 16 hex digits, to detect a key that is reused for another request.
    pub digest: String,
    pub ttl: Millis,
    pub keep: KeepPolicy,
}

/// Which results an [`IdempotencyRecord`] saves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeepPolicy {
    /// Every result, refusals included.
    Any,
    /// A refusal is not kept, so that the request can be tried again.
    Success,
    /// The request runs in any case, and its answer replaces the one that was kept.
    Instead,
    /// The request runs in any case, and the answer that was kept is dropped.
    Nothing,
}
