//! All that lives in Redis, and the types that the two planes exchange through it.
//!
//! Every key of a shard starts with `tg:{<shard>}:`, so each script touches one cluster slot:
//!
//! | Key | Holds |
//! |---|---|
//! | `ready` | the Redis instance that the shard was published to, and the publication's epoch |
//! | `recovering` | the same, while a publication is under way |
//! | `versions`, `entries` | hashes from each published entry's id to its version and data |
//! | `expiring` | a hash of counts (`c:`), marks (`m:`), single-use tokens that were used (`once:`), requests for approval (`approval:`), approvals that are remembered (`cover:`), the calls that tasks came from (`task:`) and sessions with servers (`session:`). Beside them are `edition`, which moves on with every version, and `backlog`, the size of `calls` |
//! | `mail:<name>` | what one gateway has left for another, of a conversation that both serve |
//! | `lane:<id>` | a gateway's last batch and the answer it got |
//! | `holds:<id>`, `seen:<id>` | changed tools that gateways have held, and changes just reported |
//! | `asking:<grant>` | a grant's open requests for approval |
//! | `approvals` | the stream of those that were opened and used |
//! | `cancelled:<request>` | a request that its client has just cancelled |
//! | `troubles`, `troubled:<connection>` | the stream of upstream tokens that were refused, and those just reported |
//! | `events:<organization>`, `with_events` | the stream of definitions that gateways have met, and the organizations that have one |
//! | `calls`, `backlog` | the stream of records and, once it is long, its size for each organization |

mod access;
mod admit;
mod approvals;
mod connection;
mod connections;
mod conversations;
mod counters;
mod drain;
mod entries;
mod events;
pub mod header_lines;
mod health;
mod holds;
mod marks;
mod nodes;
mod organization;
mod packed;
mod records;
mod recovery;
mod scripts;
mod sentinel;
mod survey;

pub use access::{Claims, IssuerEntry, PassEntry};
pub use admit::{Admitter, Bounds, GrantAdmitter};
pub use approvals::{ApprovalEvent, Ruled, Waiting};
pub use connection::{Error, Ledger};
pub use connections::{ConnectionEntry, ConnectionMode, Trouble};
pub use drain::{Backlog, Batch, Position};
pub use entries::{
    Entry, Fetched, GrantEntry, MemberEntry, PolicyEntry, Publication, ServerEntry, ToolboxEntry,
    Unparsed,
};
pub use events::Event;
pub use health::ShardHealth;
pub use holds::Holds;
pub use marks::{Marked, short_label};
pub use nodes::Reach;
pub use organization::{BaselineEntry, CheckEntry, OrganizationEntry};
pub use records::{Fact, Record};
pub use recovery::{LoggedMark, Recovery, Reopened, Total};
pub use sentinel::Sentinel;
pub use survey::Chore;
