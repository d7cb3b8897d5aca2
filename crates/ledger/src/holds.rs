//! Holds that gateways place on changed tools, until the control plane has them.

use toolgate_core::ids::{OrgId, ServerId};
use toolgate_core::pin::Pinned;
use uuid::Uuid;

use crate::connection::{Error, Ledger, QUICK};
use crate::entries::to_json;
use crate::events::{Event, Sighting};

/// How much one server's changed definitions may put into Redis in an hour.
const BYTES_PER_HOUR: usize = 64 << 20;

#[derive(Debug, Default)]
pub struct Holds {
    pub version: i64,
    pub names: Vec<(Pinned, String)>,
}

impl Sighting {
    fn field(&self) -> String {
        format!("{} {}", self.kind, self.tool.name())
    }
}

fn read_field(field: &str) -> Option<(Pinned, String)> {
    let (kind, name) = field.split_once(' ')?;
    Some((kind.parse().ok()?, name.to_owned()))
}

impl Holds {
    /// The id that a server's holds are versioned under. It is no v7 id, so it is nothing else's.
    pub fn id(server: ServerId) -> Uuid {
        uuid::Builder::from_custom_bytes(server.0.into_bytes()).into_uuid()
    }
}

impl Ledger {
    pub async fn holds(&self, org: OrgId, server: ServerId) -> Result<Holds, Error> {
        self.changes("read", org, server, |_| {}).await
    }

    /// False if a hold wasn't placed, because the server changes its tools faster than they are taken in.
    pub async fn report_sightings(
        &self,
        org: OrgId,
        server: ServerId,
        sightings: &[Sighting],
    ) -> Result<bool, Error> {
        let event = |sighting: &Sighting| {
            (
                sighting.tool.digest(),
                to_json(&Event::ToolSeen { org, server, sighting: sighting.clone() }),
            )
        };
        let events = Vec::from_iter(sightings.iter().map(event));
        let reporting = self.changes("report", org, server, |command| {
            command.arg(BYTES_PER_HOUR);
            for (sighting, (digest, event)) in sightings.iter().zip(&events) {
                command
                    .arg(sighting.field())
                    .arg(digest)
                    .arg(u8::from(sighting.is_held))
                    .arg(event);
            }
        });
        Ok(reporting.await?.version >= 0)
    }

    /// Call only once the server's published entry says what became of these.
    pub async fn lift_holds(
        &self,
        org: OrgId,
        server: ServerId,
        sightings: &[Sighting],
    ) -> Result<(), Error> {
        let lifting = self.changes("lift", org, server, |command| {
            for sighting in sightings.iter().filter(|sighting| sighting.is_held) {
                command.arg(sighting.field()).arg(sighting.tool.digest());
            }
        });
        lifting.await.map(drop)
    }

    async fn changes(
        &self,
        operation: &str,
        org: OrgId,
        server: ServerId,
        arguments: impl Fn(&mut redis::Cmd),
    ) -> Result<Holds, Error> {
        let id = Holds::id(server).to_string();
        let found: Option<(i64, Vec<String>)> = self
            .call(&self.scripts().changes, org.shard(), QUICK, |command| {
                arguments(command.arg(operation).arg(&id))
            })
            .await?;
        let (version, fields) = found.ok_or(Error::NotReady)?;
        Ok(Holds { version, names: fields.iter().filter_map(|field| read_field(field)).collect() })
    }
}
