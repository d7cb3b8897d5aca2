//! Everything that an organization has stored, but for its secrets, as JSON Lines.

use serde::Serialize;
use serde_json::{Value, json};

use crate::change::Deed;
use crate::download::{Sink, json_line};
use crate::servers::without_path_keys;
use crate::{Action, Actor, ControlPlane, Download, Result};

/// Writes `{"type": kind, kind: item}`.
fn line<T: Serialize>(kind: &'static str) -> impl Fn(T, &mut Vec<u8>) -> Result<()> {
    move |item, text| {
        // Straight to text, so that no number passes through a float.
        text.extend(
            format!("{{\"type\":\"{kind}\",\"{kind}\":{}}}\n", serde_json::to_string(&item)?)
                .bytes(),
        );
        Ok(())
    }
}

impl ControlPlane {
    pub async fn export_organization(&self, actor: &Actor) -> Result<Download> {
        let deed = Deed::new("organization.exported", actor.org.0, "Exported the organization");
        self.change(actor, Action::ManageOrganization).await?.commit(deed, ()).await?;
        let plane = self.clone();
        let actor = actor.clone();
        Ok(Download::start("toolgate-organization.jsonl", |sink| async move {
            plane.write_export(&actor, &sink).await
        }))
    }

    async fn write_export(&self, actor: &Actor, sink: &Sink) -> Result<()> {
        let mut text = Vec::new();
        line("organization")(self.identity(actor).await?.organization, &mut text)?;
        sink.send(text).await?;
        sink.send_all(
            |page| async move { self.list_members(actor, &Default::default(), &page).await },
            line("member"),
        )
        .await?;
        let directory = sqlx::query!(
            "select user_id, user_name, external_id, attributes from directory where attributes is not null order by id"
        );
        let mut text = Vec::new();
        for row in directory
            .fetch_all(&mut *self.authorize(actor, Action::ManageOrganization).await?)
            .await?
        {
            let attributes =
                row.attributes.as_deref().map(serde_json::from_str::<Value>).transpose()?;
            let entry = json!({"user_id": row.user_id, "user_name": row.user_name, "external_id": row.external_id, "attributes": attributes});
            line("scim_user")(entry, &mut text)?;
        }
        sink.send(text).await?;
        sink.send_all(|page| async move { self.list_groups(actor, &page).await }, line("group"))
            .await?;
        sink.send_all(
            |page| async move { self.list_machines(actor, &page).await },
            line("machine"),
        )
        .await?;
        sink.send_all(|page| async move { self.list_domains(actor, &page).await }, line("domain"))
            .await?;
        sink.send_all(
            |page| async move { self.list_scim_tokens(actor, &page).await },
            line("scim_token"),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_streams(actor, &page).await },
            line("log_stream"),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_server_requests(actor, &page).await },
            |mut request, text| {
                request.url = request.url.as_deref().map(without_path_keys);
                line("server_request")(request, text)
            },
        )
        .await?;
        let mut text = Vec::new();
        self.own_provider(actor)
            .await?
            .into_iter()
            .try_for_each(|provider| line("sign_on")(provider, &mut text))?;
        self.pauses(actor)
            .await?
            .into_iter()
            .try_for_each(|pause| line("pause")(pause, &mut text))?;
        sink.send(text).await?;
        sink.send_all(
            |page| async move { self.list_invitations(actor, &page).await },
            line("invitation"),
        )
        .await?;
        sink.send_all(|page| async move { self.list_keys(actor, &page).await }, line("api_key"))
            .await?;

        let mut servers = Vec::new();
        sink.send_all(
            |page| async move { self.list_servers(actor, &page).await },
            |server, _| {
                servers.push(server.id);
                Ok(())
            },
        )
        .await?;
        for id in servers {
            let (mut text, mut server) = (Vec::new(), self.server(actor, id).await?);
            server.summary.url = without_path_keys(&server.summary.url);
            line("server")(server, &mut text)?;
            sink.send(text).await?;
            let listing = |page| async move { self.list_connections(actor, id, &page).await };
            sink.send_all(listing, |connection, text| {
                json_line(
                    &json!({"type": "connection", "server_id": id, "connection": connection}),
                    text,
                )
            })
            .await?;
        }

        let mut toolboxes = Vec::new();
        let listing = |page| async move { self.list_toolboxes(actor, &page).await };
        sink.send_all(listing, |toolbox, _| {
            toolboxes.push(toolbox.id);
            Ok(())
        })
        .await?;
        for id in toolboxes {
            let mut text = Vec::new();
            line("toolbox")(self.toolbox(actor, id).await?, &mut text)?;
            sink.send(text).await?;
        }

        let mut policies = Vec::new();
        let listing =
            |page| async move { self.list_policies(actor, &Default::default(), &page).await };
        sink.send_all(listing, |policy, text| {
            policies.push((policy.id, policy.version));
            line("policy")(policy, text)
        })
        .await?;
        for (id, version) in
            policies.into_iter().flat_map(|(id, last)| (1..=last).map(move |version| (id, version)))
        {
            let saved = crate::policies::load_version(
                &mut *self.authorize(actor, Action::ManageOrganization).await?,
                id,
                version,
            )
            .await?;
            let mut text = Vec::new();
            json_line(
                &json!({"type": "policy_version", "policy_id": id, "policy_version": saved}),
                &mut text,
            )?;
            sink.send(text).await?;
        }

        let versions = sqlx::query_scalar!(
            "select version from baseline_versions where text is not null order by version"
        );
        let versions = versions
            .fetch_all(&mut *self.authorize(actor, Action::ManageOrganization).await?)
            .await?;
        for version in versions {
            let mut text = Vec::new();
            line("baseline")(
                self.baseline(actor, &crate::policies::BaselineChoice { version: Some(version) })
                    .await?,
                &mut text,
            )?;
            sink.send(text).await?;
        }
        sink.send_all(|page| async move { self.list_checks(actor, &page).await }, line("check"))
            .await?;
        sink.send_all(
            |page| async move { self.list_grants(actor, &Default::default(), &page).await },
            line("grant"),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_tool_changes(actor, &Default::default(), &page).await },
            line("tool_change"),
        )
        .await?;
        sink.send_all(|page| async move { self.list_passes(actor, &page).await }, line("client"))
            .await?;
        sink.send_all(
            |page| async move { self.list_channels(actor, &page).await },
            line("channel"),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_approvals(actor, &Default::default(), &page).await },
            |approval, text| line("approval")(approval.masked()?, text),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_activity(actor, &Default::default(), &page).await },
            line("activity"),
        )
        .await?;
        sink.send_all(
            |page| async move { self.list_calls(actor, &Default::default(), &page).await },
            line("call"),
        )
        .await
    }
}
